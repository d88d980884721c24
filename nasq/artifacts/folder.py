"""The artifact store in a local or shared folder."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from nasq._util.files import grant_access, remove_tree, replacing, try_remove_tree
from nasq._util.locks import FileLock
from nasq.artifacts.base import (
    STORE_ID_FILE,
    ArtifactStore,
    Download,
    MissingError,
    Output,
    OutputSource,
    StoredFile,
    probe_key,
)
from nasq.artifacts.claim import stamp_of
from nasq.artifacts.destination import make_folders, write_file
from nasq.artifacts.layout import CHECKPOINTS, FOLDERS, OUTPUT, AttemptId, LogPart, is_foreign
from nasq.artifacts.links import AttemptLinks, is_in_workspace
from nasq.artifacts.reuse import files_folder, is_superseded, reuse_files
from nasq.artifacts.walk import Item
from nasq.errors import InputError, NasqError

_PIECE_BYTES = 120_000
"""A larger buffer would be mapped and unmapped for each read, which makes small files slow."""


class FolderStore(ArtifactStore):
    """An artifact store that is a folder, into which trials write directly."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.shown = str(root)

    def ensure_id(self) -> str:
        self.probe()
        id_file = self.root / STORE_ID_FILE
        try:
            with FileLock(id_file):
                if not id_file.read_text():
                    id_file.write_text(f"folder-{secrets.token_hex(4)}")
                return id_file.read_text()
        except OSError as error:
            raise self._write_error(error) from None

    def probe(self) -> str | None:
        id_file, key = self.root / STORE_ID_FILE, probe_key()
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            (self.root / key).touch()  # empty, so that a worker can start on a full disk and wait for space
            self.read(key)
            self.remove([key])
            if id_file not in self.root.iterdir():
                return None
            return id_file.read_text() or None
        except OSError as error:
            raise self._write_error(error) from None

    def _write_error(self, error: OSError) -> InputError:
        return InputError(f"cannot write to {self.root}: {error.strerror}; check NASQ_ARTIFACTS")

    def prepare(
        self,
        attempt: AttemptId,
        architecture: str,
        *,
        stray: bool,
        parent: tuple[AttemptId, str] | None,
        since: Mapping[str, int] = {},
    ) -> FileLock | None:
        """Give an attempt, which has claimed its folder, an output and a checkpoint folder.

        If the trial has run before, they have the files of the previous attempt. Otherwise they start with a
        copy of the checkpoints of `parent`, another trial's last attempt and its architecture, if that is
        given. Folders that belong to another architecture are never used. `since` may give, for the output or
        the checkpoint folder, the first attempt whose files count. Older ones are deleted.

        The previous attempt's folders stay where they are if it has ended, and the result is then a lock to
        hold while they are in use. Otherwise they are renamed, so that its processes can no longer reach them
        by path. `stray` means that those processes may have files open, so the folders are copied instead.
        """
        root = self.root / attempt.folder

        def newest(name: str) -> Path | None:
            previous = AttemptId(attempt.job, attempt.trial, attempt.number - 1)
            return self._newest(previous, architecture, name, since.get(name, 1))

        def find_earlier() -> Path | None:
            output, checkpoints = newest(OUTPUT), newest(CHECKPOINTS)
            if not output or not checkpoints or output.parent != checkpoints.parent:
                return None
            return output.parent

        if attempt.number > 1:
            if is_superseded(root):
                raise NasqError(f"a later attempt has the files of {root.parent}")
            in_use = reuse_files(root, find_earlier, stray=stray)
            if in_use:
                home = files_folder(root)
                grant_access(home)
                AttemptLinks(home).repair()
                return in_use
        inherited = None
        if parent:
            inherited = self._newest(*parent, CHECKPOINTS)
        for name in FOLDERS:
            folder = root / name
            for number in range(1, since.get(name, 1)):
                try_remove_tree(self.root / replace(attempt, number=number).folder / name)
            earlier = newest(name)
            if earlier:
                grant_access(earlier.parent)
                if not stray:
                    with suppress(FileNotFoundError):  # another rank has just moved it
                        earlier.rename(folder)
                elif not folder.is_dir():
                    _copy_atomically(earlier, folder)
                    try_remove_tree(earlier)
            elif inherited and name == CHECKPOINTS and not folder.is_dir():
                grant_access(inherited.parent)
                _copy_atomically(inherited, folder, AttemptLinks(inherited.parent).detach_checkpoints)
            if not folder.is_symlink():
                folder.mkdir(exist_ok=True)
        if attempt.number > 1:
            AttemptLinks(root).repair()
        return None

    def has_checkpoint_folder(self, attempt: AttemptId, architecture: str) -> bool:
        """Return whether an attempt, or an earlier one of its trial, has a checkpoint folder here."""
        # The second look finds a folder that another rank has moved to this attempt during the first.
        return any(self._newest(attempt, architecture, CHECKPOINTS) for _ in range(2))

    def logs(self, job: str, trial: int, architecture: str | None = None) -> list[LogPart]:
        parts = []
        for key, entry in self._entries(job, trial):
            with suppress(FileNotFoundError):
                part = LogPart.named(key, entry.stat().st_size)
                if part and not (architecture and is_foreign(stamp_of(Path(entry).parent), architecture)):
                    parts.append(part)
        return sorted(parts)

    def read(self, key: str, start: int = 0) -> bytes:
        return self._read(key, start, -1)

    def read_range(self, key: str, start: int, end: int) -> bytes:
        return self._read(key, start, end - start)

    def files_in(self, folder: str) -> Iterator[StoredFile]:
        with suppress(FileNotFoundError), os.scandir(self.root / folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    info = entry.stat()
                    yield StoredFile(entry.name, info.st_size, info.st_mtime)

    def write(self, key: str, data: bytes) -> None:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(data)

    def remove(self, keys: list[str]) -> None:
        for key in keys:
            (self.root / key).unlink(missing_ok=True)

    def download(self, source: OutputSource, target: Path) -> Download:
        items = dict(self._output_items(source))
        digests = make_folders(target, (path for path, item in items.items() if item.kind == "folder"))
        for path, item in items.items():
            if item.kind == "file":
                digest = _download_file(item.real, f"{target}/{path}")
                if digest:
                    digests[path] = digest
                elif not (files_folder(self.root / source.attempt.folder) / OUTPUT).is_dir():
                    raise MissingError(f"{item.real} is not there")
        return Download(
            digests, {path: item.real for path, item in items.items() if item.kind == "unfollowed"}
        )

    def outputs(self, source: OutputSource) -> Iterator[Output]:
        for path, item in self._output_items(source):
            if item.kind == "file":
                with suppress(FileNotFoundError):
                    file = Path(item.real)
                    yield Output(path, file.stat().st_size, partial(_open_and_read, file))

    def copy_checkpoints(self, source: OutputSource, target: Path) -> None:
        found = self._newest(source.attempt, source.architecture, CHECKPOINTS)
        if not found:
            raise MissingError(f"{self.root / source.attempt.folder / CHECKPOINTS} is not there")
        _copy_atomically(found, target / CHECKPOINTS, AttemptLinks(found.parent).detach_checkpoints)

    def delete(self, job: str) -> None:
        remove_tree(self.root / job)

    def discard(self, job: str, trial: int) -> None:
        try:
            super().discard(job, trial)
        except PermissionError:  # the trial has changed the permissions of the folder above its own
            grant_access(self.root / job / str(trial))
            super().discard(job, trial)

    def _read(self, key: str, start: int, size: int) -> bytes:
        try:
            with (self.root / key).open("rb") as file:
                file.seek(start)
                return file.read(size)
        except FileNotFoundError:
            raise MissingError(f"{self.root / key} is not there") from None

    def _remove_all_but_logs(self, job: str, trial: int) -> None:
        for _, entry in self._entries(job, trial):
            if entry.is_dir():
                try:
                    os.rmdir(entry)  # noqa: PTH106
                except OSError:
                    remove_tree(Path(entry))

    def _output_items(self, source: OutputSource) -> Iterator[tuple[str, Item]]:
        """Yield everything in a trial's output folder, with its path relative to that folder.

        A link that leads out of the attempt's folders is followed only if its target has not changed since
        the attempt started, since another trial may have written it. The first release recorded no start, so
        its links are all followed. A link into a worker's scratch folder never is.
        """
        own = self.root / source.attempt.folder

        def follows(path: Path) -> bool:
            is_unchanged = not stamp or path.stat().st_ctime * 1000 < stamp.started_at
            return links.is_own(path) or (is_unchanged and not is_in_workspace(path))

        try:
            stamp, root = stamp_of(own), files_folder(own)
            links = AttemptLinks(root)
            if is_foreign(stamp, source.architecture) or is_foreign(stamp_of(root), source.architecture):
                raise MissingError(f"{root} holds the files of another architecture")
            output = links.target(root / OUTPUT)
            if not output.is_dir():
                raise MissingError(f"{root / OUTPUT} is not there")
            if not follows(output):
                raise NasqError(f"{root / OUTPUT} is a link to {output}, which was not stored")
            yield from links.walk(output, follows)
        except PermissionError as error:
            raise _read_error(error.filename, error) from None

    def _entries(self, job: str, trial: int) -> list[tuple[str, os.DirEntry[str]]]:
        """List the files and folders directly inside each of a trial's `attempt-N` folders.

        Each comes with its key, which is its path relative to the store's root.

        This runs for every trial, so it avoids `glob`, which is slow.
        """

        def listed(folder: str) -> list[os.DirEntry[str]]:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
                return list(entries)
            return []

        attempts = [each for each in listed(f"{self.root}/{job}/{trial}") if each.name.startswith("attempt-")]
        return [(f"{job}/{trial}/{a.name}/{entry.name}", entry) for a in attempts for entry in listed(a.path)]

    def _newest(self, last: AttemptId, architecture: str, name: str, first: int = 1) -> Path | None:
        """Return the trial's most recent folder called `name` that has the trial's architecture, or None.

        The search goes backwards from the attempt `last`, to the attempt numbered `first`.
        """
        for number in range(last.number, first - 1, -1):
            folder = self.root / replace(last, number=number).folder / name
            is_scratch = folder.is_symlink() and is_in_workspace(folder.readlink())
            if folder.is_dir() and not is_scratch and not is_foreign(stamp_of(folder.parent), architecture):
                return folder
        return None


def _download_file(source: str, target: str) -> str | None:
    """Copy a file and return its digest, or None if it is gone. An OSError is the target's."""
    try:
        file = os.open(source, os.O_RDONLY)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _read_error(source, error) from None
    try:
        info = os.fstat(file)
        return write_file(target, _read_pieces(file, source), info.st_mode, info.st_mtime_ns)
    finally:
        os.close(file)


def _open_and_read(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from _read_pieces(file.fileno(), str(path))


def _read_pieces(file: int, path: str) -> Iterator[bytes]:
    try:
        yield from iter(partial(os.read, file, _PIECE_BYTES), b"")
    except OSError as error:
        raise _read_error(path, error) from None


def _read_error(path: str, error: OSError) -> NasqError:
    return NasqError(f"cannot read {path}: {error.strerror}")


def _copy_atomically(source: Path, target: Path, adjust: Callable[[Path], None] = lambda _: None) -> None:
    """Copy a folder atomically. If several ranks copy to the same target, the first to finish wins.

    `adjust` may change the copy before it gets its name.
    """

    def copy(file: str, to: str) -> None:
        with suppress(FileNotFoundError):
            if Path(file).is_file():
                shutil.copy2(file, to)

    temporary = target.with_name(f"draft-{secrets.token_hex(4)}")
    try:
        shutil.copytree(source, temporary, symlinks=True, copy_function=copy)
        adjust(temporary.resolve())
        temporary.rename(target)
    except OSError as error:
        if target.is_dir():
            return
        if "[Errno 28]" in str(error):  # copytree keeps only the text of its errors
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        raise error from None
    finally:
        try_remove_tree(temporary)
