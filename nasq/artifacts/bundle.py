"""Pack a job's code into a zip archive, and unpack it. The same files always give the same bytes."""

import hashlib
import io
import os
import re
import stat
import subprocess
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nasq.errors import InputError

MAX_BYTES = 100_000_000
"""The limit on the total size of the files, before compression."""
MAX_FILES = 20_000

_NEVER_SENT = re.compile(
    r"\.(git|hg|svn|env|env\..*|ipynb_checkpoints)|__pycache__|nasq-[0-9a-f]{10}\.html", re.DOTALL
)
_SIZE_ADVICE = "list what trials do not need in .gitignore, or set code to a smaller folder"


@dataclass(frozen=True)
class Bundle:
    """A job's code as a zip archive, with the archive's SHA-256 digest."""

    digest: str
    data: bytes = field(repr=False)

    def names(self) -> list[str]:
        """Return the names of the files in the archive, the largest first."""
        with zipfile.ZipFile(io.BytesIO(self.data)) as archive:
            return [entry.filename for entry in sorted(archive.infolist(), key=lambda each: -each.file_size)]


def pack(folder: Path, without: Collection[Path] = ()) -> Bundle:
    """Archive a folder, or raise an InputError if it is too large or cannot be read.

    The archive omits the paths in `without`, files that git ignores, virtual environments and `.env` files.
    """
    folder = folder.expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"code: {folder} is not a folder")
    buffer = io.BytesIO()
    try:
        files = _within_limits(folder, _walk(folder, {*without, *_ignored(folder)}, ()))
        with zipfile.ZipFile(buffer, "w") as archive:
            for file in files:
                entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
                entry.external_attr = (0o755 if file.stat().st_mode & stat.S_IXUSR else 0o644) << 16
                archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    except OSError as error:
        raise InputError(f"code: cannot read {error.filename}: {error.strerror}") from None
    except UnicodeError as error:
        raise InputError(f"code: a file's name is not UTF-8: {getattr(error, 'object', error)!r}") from None
    return Bundle(hashlib.sha256(buffer.getbuffer()).hexdigest(), buffer.getvalue())


def unpack(data: bytes, folder: Path) -> None:
    """Extract a zip archive of a job's code into a new folder.

    `ZipFile.extract` writes only inside the folder, and creates no links.
    """
    folder.mkdir(parents=True)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for entry in archive.infolist():
            Path(archive.extract(entry, folder)).chmod(0o755 if entry.external_attr >> 16 & 0o100 else 0o644)


def _within_limits(folder: Path, found: Iterator[Path]) -> list[Path]:
    """Return the files as a list, or raise an InputError if they are too many or too large."""
    sizes = {}
    for file in found:
        sizes[file] = file.stat().st_size
        if len(sizes) > MAX_FILES:
            raise InputError(f"code: {folder} has more than {MAX_FILES:,} files; {_SIZE_ADVICE}")
    if (total := sum(sizes.values())) > MAX_BYTES:
        largest = sorted(sizes, key=lambda file: -sizes[file])[:3]
        names = ", ".join(f"{file.relative_to(folder)} ({sizes[file] / 1e6:.1f} MB)" for file in largest)
        raise InputError(
            f"code: {folder} holds {total / 1e6:.1f} MB, and the limit is {MAX_BYTES / 1e6:.0f} MB. "
            f"The largest files are {names}; {_SIZE_ADVICE}"
        )
    return list(sizes)


def _walk(folder: Path, skipped: set[Path], ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files to pack, in sorted order.

    Symbolic links are followed, since their targets may not exist on a worker. `ancestors` stops link cycles.
    """
    real = folder.resolve()
    if real in ancestors:
        return
    if ancestors and (folder / ".git").exists():
        skipped = skipped | _ignored(folder)
    for path in sorted(folder.iterdir()):
        if _NEVER_SENT.fullmatch(path.name) or path in skipped:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not ((path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()):
            yield from _walk(path, skipped, (*ancestors, real))


def _ignored(folder: Path) -> set[Path]:
    """Return the paths in a folder that git ignores. The set is empty if git is not installed."""
    listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    names = _git(folder, *listing) if _git(folder, "check-ignore", "-q", ".") is None else None
    if names is None:
        # The folder is in no repository, or in one that ignores it. Apply only its own .gitignore files.
        with tempfile.TemporaryDirectory() as empty:
            _git(folder, "init", "-q", "--bare", empty)
            names = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    return {folder / name for name in (names or "").split("\0") if name}


def _git(folder: Path, *arguments: str) -> str | None:
    """Run git in a folder. Return its output, or None if it fails."""
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(done.stdout)
