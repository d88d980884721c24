"""Handle the symbolic links in the output and checkpoint folders of an attempt.

Those two folders may be renamed when the trial restarts, and its working folder goes to the next trial.
So links between the two folders are made relative, and links that lead out of them are replaced by copies.
"""

import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from pathlib import Path

from nasq._util.files import grant_access, replacing, try_remove_tree
from nasq.artifacts.layout import CHECKPOINTS, COPIED_LINKS, FOLDERS, OUTPUT
from nasq.artifacts.walk import Item, Kind, is_within, walk

MAX_OLD_BYTES = 100_000_000
MAX_OLD_FILES = 10_000
"""Limits on the linked files that a trial did not write, and that are still copied. More is a data set."""

_WORKSPACE = re.compile(r"/slot-\d+/([0-9a-f]{16}|scratch|attempt-[0-9a-f]{8}|\w+\.jsonl?)(/|$)")


def is_in_workspace(path: Path) -> bool:
    """Return whether a path is in the scratch folders of any worker, which one trial after another uses."""
    return bool(_WORKSPACE.search(str(path)))


@dataclass
class CopyRule:
    """Decides which targets of an attempt's links are copied into its folders when it ends."""

    workspace: Path
    """The scratch folder of the attempt's slot, with its working folder. Anything in there is copied."""
    started: float
    """When the trial first started, by `time.time`. Files that have changed since count against no limit."""
    limits_output: bool = True
    """False if a download cannot follow a link that stays, so that links in the output must all be copied."""
    bytes_left: int = MAX_OLD_BYTES
    files_left: int = MAX_OLD_FILES
    too_large: list[Path] = field(default_factory=list)
    """The targets that were refused as data sets."""

    def is_in_own_workspace(self, target: Path) -> bool:
        return target.is_relative_to(self.workspace.resolve())

    def admits(self, target: Path, *, in_output: bool) -> bool:
        """Return whether to copy a file or a folder, and if so count its older files against the limits."""
        if self.is_in_own_workspace(target):
            grant_access(target)
            return True
        if is_in_workspace(target):
            return False
        if in_output and not self.limits_output:
            return True
        if target in self.too_large:
            return False
        size = count = 0
        for path in _paths_in(target):
            with suppress(FileNotFoundError):
                info = path.lstat()
                if info.st_ctime < self.started:
                    size, count = size + info.st_size, count + 1
            if size > self.bytes_left or count > self.files_left:
                self.too_large.append(target)
                return False
        self.bytes_left -= size
        self.files_left -= count
        return True


def _paths_in(target: Path) -> Iterator[Path]:
    """Yield everything below `target`, or `target` itself if it is no folder."""
    if not target.is_dir():
        yield target
        return
    for parent, folders, files in os.walk(target):
        for name in folders + files:
            yield Path(parent, name)


class AttemptLinks:
    """The links below `root`, a folder `JOB/TRIAL/attempt-N` that holds `output` and `checkpoints`."""

    def __init__(self, root: Path) -> None:
        self._given_root = root

    @property
    def root(self) -> Path:
        """The attempt's folder, with the links on the way to it resolved."""
        return self._given_root.resolve()

    def target(self, link: Path) -> Path:
        """Return where a link leads. A path in any attempt of this trial means the same path in this one."""
        return Path(os.path.realpath(self._own_path(link) or link))

    def is_own(self, path: Path) -> bool:
        """Return whether a path without links is in the attempt's output or checkpoint folder."""
        return any(path.is_relative_to(self.root / name) for name in FOLDERS)

    def walk(
        self, folder: Path, follows: Callable[[Path], bool], above: tuple[str, ...] = ()
    ) -> Iterator[tuple[str, Item]]:
        """Yield everything below a folder, through those links whose target `follows` accepts."""
        return walk(str(folder), partial(self._children, follows), above)

    def repair(self) -> None:
        """Prepare the folders of an earlier attempt for this one.

        Links between the folders become relative. A link that `settle` replaced by a copy is put back if its
        target exists, since the trial will write there. Links into a worker's scratch folder are removed,
        since another trial's files may be there by now. Only checkpoints that were copied from there stay
        copies.
        """
        grant_access(self.root / CHECKPOINTS)
        for record in (self.root / CHECKPOINTS).glob(f"{COPIED_LINKS}*"):
            with suppress(FileNotFoundError):  # another rank has done it
                for path, target in json.loads(record.read_bytes()).items():
                    self._undo_copy(self.root / path, Path(target))
                record.unlink()
        for link in self._outward_links():
            if is_in_workspace(self.target(link)):
                link.unlink(missing_ok=True)
        for name in FOLDERS:
            if not os.path.lexists(self.root / name):
                (self.root / name).mkdir(exist_ok=True)

    def settle(self, rule: CopyRule, *, only_workspace: bool) -> list[str]:
        """Replace the links that lead out of the folders by copies, and return notes on those that stay.

        With `only_workspace`, only links into the slot's own scratch folder are replaced.
        """
        notes, copied = [], {}
        for link in self._outward_links():
            target, shown = self.target(link), link.relative_to(self.root)
            if link.is_relative_to(target) or (only_workspace and not rule.is_in_own_workspace(target)):
                continue
            admits = partial(rule.admits, in_output=shown.is_relative_to(OUTPUT))
            try:
                if not (target.is_file() or target.is_dir()):
                    notes.append(f"{shown} is a link to {target}, which is no file or folder")
                elif admits(target):
                    self._replace_by_copy(link, target, partial(self._is_own_or, admits))
                    copied[str(shown)] = str(target)
            except (PermissionError, FileNotFoundError) as error:
                notes.append(f"{shown} stays a link: cannot copy {error.filename}: {error.strerror}")
        if copied:
            self._record_copies(copied)
        return notes + [
            f"the link to {target} is not copied: it has over {MAX_OLD_BYTES // 10**6} MB or "
            f"{MAX_OLD_FILES:,} files that this trial did not write"
            for target in rule.too_large
        ]

    def detach_checkpoints(self, copy: Path) -> None:
        """Make `copy`, a copy of this attempt's checkpoint folder, independent of this attempt's folders."""
        source = self.root / CHECKPOINTS
        for record in copy.glob(f"{COPIED_LINKS}*"):
            record.unlink()
        for link in grant_access(copy):
            original = source / link.relative_to(copy)
            target = self.target(original)
            if target.is_relative_to(source):
                _relink(link, copy / target.relative_to(source))
            elif self.is_own(target) and (target.is_file() or target.is_dir()):
                self._replace_by_copy(link, target, self.is_own)
            elif self.is_own(target) or is_in_workspace(target):
                link.unlink()

    def _record_copies(self, copied: dict[str, str]) -> None:
        """Write down the targets of the links that copies have replaced, for `repair`."""
        checkpoints = self.root / CHECKPOINTS
        if checkpoints.is_symlink():
            return
        checkpoints.mkdir(exist_ok=True)
        with replacing(checkpoints / f"{COPIED_LINKS}{secrets.token_hex(4)}") as draft:
            draft.write_text(json.dumps(copied))

    def _is_own_or(self, admits: Callable[[Path], bool], path: Path) -> bool:
        return self.is_own(path) or admits(path)

    def _undo_copy(self, copy: Path, target: Path) -> None:
        """Put back the link that a copy has replaced, unless the copy is all that is left of its target.

        An output's link into a scratch folder is always put back, so that `repair` removes it.
        """
        if is_in_workspace(target):
            puts_back = copy.is_relative_to(self.root / OUTPUT)
        else:
            puts_back = target.exists()
        if puts_back:
            try_remove_tree(copy)
            with suppress(FileExistsError):  # another rank has done it
                copy.symlink_to(target)

    def _outward_links(self) -> Iterator[Path]:
        """Make the folders accessible and the links between them relative. Yield the other links."""
        links = [link for name in FOLDERS for link in grant_access(self._given_root / name)]
        if not links:
            return
        links = sorted(self.root / link.relative_to(self._given_root) for link in links)
        for link in links:
            with suppress(FileNotFoundError):  # another rank has removed it
                own = self._own_path(link)
                if own:
                    _relink(link, own)
        for link in filter(Path.is_symlink, links):
            target = self.target(link)
            if not self.is_own(target):
                yield link
            elif link.is_symlink() and link.readlink().is_absolute():
                _relink(link, target)

    def _own_path(self, link: Path) -> Path | None:
        """If a link names a folder of any attempt of this trial, return the same path in this attempt."""
        job, trial, _ = self._given_root.parts[-3:]
        pattern = rf"/{re.escape(job)}/{trial}/attempt-\d+/(({'|'.join(FOLDERS)})(/.*)?)$"
        with suppress(OSError):  # it is no link, or no longer
            found = re.search(pattern, str(link.readlink()), re.DOTALL)
            if found:
                return self.root / found[1]
        return None

    def _children(self, follows: Callable[[Path], bool], folder: str) -> Iterator[Item]:
        entries = []
        with suppress(FileNotFoundError):
            entries = sorted(os.scandir(folder), key=attrgetter("name"))
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                yield Item(entry.name, entry.path, "file")
            elif entry.is_dir(follow_symlinks=False):
                yield Item(entry.name, entry.path, "folder")
            elif entry.is_symlink():
                real = self.target(Path(entry))
                if not is_within(folder, str(real)):
                    yield Item(entry.name, str(real), _kind_of_target(real, follows), is_link=True)

    def _replace_by_copy(self, link: Path, target: Path, follows: Callable[[Path], bool]) -> None:
        with replacing(link) as draft:
            if target.is_file():
                _copy_file(target, draft)
                return
            draft.mkdir()
            for path, item in self.walk(target, follows, above=(str(link.parent),)):
                if item.kind == "folder":
                    (draft / path).mkdir()
                elif item.kind == "file":
                    with suppress(FileNotFoundError):
                        _copy_file(Path(item.real), draft / path)
                elif not is_in_workspace(Path(item.real)):
                    (draft / path).symlink_to(item.real)
            link.unlink()  # a folder cannot replace a link


def _kind_of_target(target: Path, follows: Callable[[Path], bool]) -> Kind:
    # Unlike the methods of a Path, these functions raise no PermissionError.
    if os.path.isfile(target) and follows(target):  # noqa: PTH113
        return "file"
    if os.path.isdir(target) and follows(target):  # noqa: PTH112
        return "folder"
    return "unfollowed"


def _copy_file(source: Path, target: Path) -> None:
    """Copy a file with its times and permissions, except that its owner may read and write the copy."""
    info = source.stat()
    shutil.copyfile(source, target)
    target.chmod(info.st_mode & 0o777 | 0o600)
    os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))


def _relink(link: Path, target: Path) -> None:
    """Make a link point to `target` by a relative path."""
    with replacing(link) as draft:
        draft.symlink_to(os.path.relpath(target, link.parent))
