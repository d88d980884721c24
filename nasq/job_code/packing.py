"""Pack a job's code into a zip archive. The same files always give the same bytes."""

import hashlib
import io
import os
import subprocess
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from nasq.artifacts.downloads import STAGING, downloaded_paths
from nasq.errors import InputError
from nasq.job_code.bundle import CODE_MARKER, Bundle, plain_mode
from nasq.job_code.credentials import why_secret
from nasq.job_code.notify_urls import without_notify_urls

MAX_BYTES = 100_000_000
"""The limit on the total size of the files, before compression."""
MAX_FILES = 20_000

_NEVER_SENT = {".git", ".hg", ".svn", ".ipynb_checkpoints", "__pycache__", CODE_MARKER, STAGING}
_MAX_LEFT_OUT = 200
_IGNORED = "git ignores it; list it in `include`, or in the job's `data`"
_IS_DATA = "it is in the job's `data`; take its path from trial.data, or from {nasq.data.NAME} in a command"
_HOW_TO_SEND = "; if trials need it, list it in `include`"
_SIZE_ADVICE = "name data in the job's `data`, and list what trials do not need in .gitignore"


def pack(
    folder: Path,
    without: Collection[Path] = (),
    include: Collection[str] = (),
    notify: Iterable[str] = (),
    data: Collection[Path] = (),
) -> Bundle:
    """Archive a folder, or raise an InputError if it is too large or cannot be read.

    The archive omits the paths in `without` and `data`, files that git ignores, virtual environments,
    credentials and downloads. It has neither the URLs in `notify` nor those of any job file. The files in
    `include` are sent as they are in any case, and so are its folders, but for the credentials in them.
    """
    folder = folder.expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"code: {folder} is not a folder")
    for name in include:
        if not (folder / name).exists():
            raise InputError(f"include: {folder} has no {name}")
    walk = _Walk(set(without), {folder / name for name in include}, set(map(os.path.realpath, data)))
    buffer = io.BytesIO()
    try:
        files = _within_limits(folder, walk.files(folder, _ignored(folder)))
        contents = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
        cleaned = without_notify_urls(contents, notify)
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in contents.items():
                sent = content if name in include else cleaned.get(name)
                if sent is None:
                    walk.left_out[folder / name] = "it holds a `notify` URL" + _HOW_TO_SEND
                    continue
                entry = zipfile.ZipInfo(name)
                entry.external_attr = plain_mode((folder / name).stat().st_mode) << 16
                archive.writestr(entry, sent, zipfile.ZIP_DEFLATED)
    except OSError as error:
        raise InputError(f"code: cannot read {error.filename}: {error.strerror}") from None
    except UnicodeError as error:
        raise InputError(f"code: a file's name is not UTF-8: {getattr(error, 'object', error)!r}") from None
    nearest = sorted(walk.left_out, key=lambda path: (len(path.parts), not path.is_dir()))[:_MAX_LEFT_OUT]
    left_out = {}
    for path in nearest:
        name = path.relative_to(folder).as_posix()
        if path.is_dir():
            name += "/"
        left_out[name] = walk.left_out[path]
    return Bundle(
        hashlib.sha256(buffer.getbuffer()).hexdigest(),
        buffer.getvalue(),
        left_out,
        *_git_state(folder, set(files)),
        masked=tuple(name for name in cleaned if name not in include and cleaned[name] != contents[name]),
    )


def _within_limits(folder: Path, found: Iterator[Path]) -> list[Path]:
    """Return the files as a list, or raise an InputError if they are too many or too large."""
    sizes = {}
    for file in found:
        sizes[file] = file.stat().st_size
        if len(sizes) > MAX_FILES:
            raise InputError(f"code: {folder} has more than {MAX_FILES:,} files; {_SIZE_ADVICE}")
    total = sum(sizes.values())
    if total > MAX_BYTES:
        largest = sorted(sizes, key=lambda file: -sizes[file])[:3]
        names = ", ".join(f"{file.relative_to(folder)} ({sizes[file] / 1e6:.1f} MB)" for file in largest)
        raise InputError(
            f"code: {folder} holds {total / 1e6:.1f} MB, and the limit is {MAX_BYTES / 1e6:.0f} MB. "
            f"The largest files are {names}; {_SIZE_ADVICE}"
        )
    return list(sizes)


class _Walk:
    """Finds the files to pack, and notes why others are left out."""

    def __init__(self, without: set[Path], included: set[Path], data: set[str]) -> None:
        self._data = data
        self._without = without
        self._included = included
        self._on_the_way = {parent for path in included for parent in path.parents}
        self.left_out: dict[Path, str] = {}

    def files(
        self, folder: Path, skipped: dict[Path, str], ancestors: tuple[Path, ...] = ()
    ) -> Iterator[Path]:
        """Yield the files to pack, in sorted order. `skipped` has paths to leave out, with the causes.

        Links are followed, since their targets may not exist on a worker. `ancestors` stops link cycles.
        """
        real = folder.resolve()
        if real in ancestors:
            return
        if ancestors and (folder / ".git").exists():
            skipped = _ignored(folder) | skipped
        downloaded = downloaded_paths(folder)
        if downloaded:
            only_downloaded = _only_downloaded(folder, downloaded)
            skipped = dict.fromkeys(only_downloaded, "`nasq download` wrote it" + _HOW_TO_SEND) | skipped
        if ancestors and (folder / CODE_MARKER).exists():
            skipped = {folder: "`nasq download --code` wrote it" + _HOW_TO_SEND} | skipped
        is_included = not self._included.isdisjoint([folder, *folder.parents])
        if ancestors and folder in skipped and not is_included and folder not in self._on_the_way:
            self.left_out[folder] = skipped[folder]
            return
        for path in sorted(folder.iterdir()):
            if path not in self._included:
                if self._is_never_sent(path):
                    continue
                cause = None
                if self._data and os.path.realpath(path) in self._data:
                    cause = _IS_DATA
                elif not is_included:
                    cause = skipped.get(path)
                    if not cause and ancestors:
                        cause = skipped.get(folder)
                if not cause:
                    secret = why_secret(path)
                    if secret:
                        cause = secret + _HOW_TO_SEND
                if cause and path not in self._on_the_way:
                    self.left_out[path] = cause
                    continue
                if cause:
                    skipped = skipped | {path: cause}
            if path.is_file():
                yield path
            elif path.is_dir():
                yield from self.files(path, skipped, (*ancestors, real))

    def _is_never_sent(self, path: Path) -> bool:
        if path in self._on_the_way:
            return False
        if path in self._without or path.name in _NEVER_SENT or _is_report(path):
            return True
        return _is_virtual_environment(path) or not (path.is_file() or path.is_dir())


def _only_downloaded(folder: Path, downloaded: set[Path]) -> set[Path]:
    """Return a download's files, and those of its folders, `folder` included, that hold nothing else."""
    only = set()
    for path in sorted([folder, *downloaded], reverse=True):
        if not path.is_dir() or all(inner in only for inner in path.iterdir()):
            only.add(path)
    return only


def _is_report(path: Path) -> bool:
    """Whether a file is from `nasq report`, by the title that `web/templates/frame.html` gives it."""
    if path.suffix != ".html" or not path.is_file():
        return False
    with path.open("rb") as file:
        return "· nasq</title>".encode() in file.read(4096)


def _is_virtual_environment(path: Path) -> bool:
    # Unlike Path.exists, os.path.exists raises no error for a folder that cannot be read.
    return any(os.path.exists(path / name) for name in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110


def _git_state(folder: Path, sent: set[Path]) -> tuple[str | None, bool]:
    """Return a folder's commit, if it has one, and whether the files to send differ from it."""
    commit = _git(folder, "rev-parse", "--verify", "-q", "HEAD")
    if not commit or _git(folder, "check-ignore", "-q", ".") is not None:
        return None, False
    untracked = (_git(folder, "ls-files", "-z", "--others", "--exclude-standard") or "").split("\0")
    has_changes = _git(folder, "diff", "--quiet", "HEAD", "--", ".") is None
    return commit.strip(), has_changes or any(folder / name in sent for name in untracked)


def _ignored(folder: Path) -> dict[Path, str]:
    """Return the paths in a folder that git ignores, each with that cause. Without git, there are none."""
    listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    names = None
    if _git(folder, "check-ignore", "-q", ".") is None:
        names = _git(folder, *listing)
    if names is None:
        # The folder is in no repository, or in one that ignores it. Apply only its own .gitignore files.
        with tempfile.TemporaryDirectory() as empty:
            _git(folder, "init", "-q", "--bare", empty)
            names = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    return {folder / name: _IGNORED for name in (names or "").split("\0") if name}


def _git(folder: Path, *arguments: str) -> str | None:
    """Run git in a folder. Return its output, or None if it fails."""
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(done.stdout)
