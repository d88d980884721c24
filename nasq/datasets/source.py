"""List and read the folder or the file that a user sends."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from nasq.datasets.manifest import PIECE_BYTES
from nasq.errors import InputError

MAX_FILES = 50_000_000
"""Folders count too."""
MAX_BYTES = 10 * 10**12

_ODD_NAME = re.compile("[\n\r\ud800-\udfff]")
_START_BYTES = 8192

WhyLeftOut = Callable[[str, bytes], str | None]
"""Says why a file or a folder is not sent, given its path and, once a file is being read, its start."""


class Found(NamedTuple):
    """A file or a folder in the data. A link stands for its target."""

    path: str
    """Its path within the data."""
    local: str
    info: os.stat_result
    is_link: bool

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.info.st_mode)


class Source:
    """Data on this machine. Each problem with it is an InputError.

    `forbidden` has the folders that the data must not hold, by what a message calls them.
    """

    def __init__(self, root: Path, forbidden: Mapping[str, Path], why_left_out: WhyLeftOut) -> None:
        self.root, self._forbidden, self._why_left_out = root, forbidden, why_left_out
        self.left_out: dict[str, str] = {}
        """The reason for each path that has been skipped so far."""

    def measure(self) -> tuple[int, int]:
        """Check all that needs no reading, and return the number of files and their size in bytes."""
        files = size = 0
        for count, found in enumerate(self.walk(), 1):
            if not found.is_folder:
                files += 1
                size += found.info.st_size
                if not os.access(found.local, os.R_OK):
                    raise InputError(f"cannot read {found.local}: {os.strerror(errno.EACCES)}")
            if count > MAX_FILES or size > MAX_BYTES:
                raise InputError(
                    f"{self.root} has more than nasq sends, which is {MAX_FILES:,} files and folders and "
                    f"{MAX_BYTES / 10**12:g} TB; put it on the workers, and give {{from: worker}}"
                )
        self.require_files(files)
        return files, size

    def require_files(self, count: int) -> None:
        """Raise InputError if `count`, the number of files found, is 0."""
        if count:
            return
        if not self.left_out:
            raise InputError(f"{self.root} has no files")
        path, why = min(self.left_out.items())
        raise InputError(f"{self.root} has no files to send; {path} is left out, since {why}")

    def walk(self) -> Iterator[Found]:
        """Yield the files and the folders in the order of a manifest."""
        top = _found(self.root.name, str(self.root))
        if not top.is_folder:
            if self._is_sent(top):
                yield top
            return
        self._check_folder(top, [])
        parents, listings = [top], [_listing(top.local, "")]
        while listings:
            for found in listings[-1]:
                if not self._is_sent(found):
                    continue
                yield found
                if found.is_folder:
                    self._check_folder(found, parents)
                    parents.append(found)
                    listings.append(_listing(found.local, f"{found.path}/"))
                    break
            else:
                parents.pop()
                listings.pop()

    def pieces(self, found: Found) -> Iterator[bytes]:
        """Yield a file's content. If its start shows that it must be left out, note that and yield none."""
        size = found.info.st_size
        try:
            file = os.open(found.local, os.O_RDONLY | os.O_NONBLOCK)  # it may have become a FIFO
            try:
                for offset in range(0, size, PIECE_BYTES):
                    piece = _read(file, min(PIECE_BYTES, size - offset), found)
                    if offset == 0 and self._is_left_out(found, piece[:_START_BYTES]):
                        return
                    yield piece
                after = os.fstat(file)
            finally:
                os.close(file)
        except OSError as error:
            raise _unreadable(found.local, error) from None
        if (after.st_size, after.st_mtime_ns) != (size, found.info.st_mtime_ns):
            raise _changed(found)

    def _is_sent(self, found: Found) -> bool:
        if _ODD_NAME.search(found.path):
            raise InputError(f"the name of {found.local!r} has a line break, or is not UTF-8; rename it")
        if not found.is_folder and not stat.S_ISREG(found.info.st_mode):
            raise InputError(f"{found.local} is a socket, a FIFO or a device, which cannot be sent")
        return not self._is_left_out(found, b"")

    def _is_left_out(self, found: Found, start: bytes) -> bool:
        try:
            why = self._why_left_out(found.local, start)
            if found.is_link and not why and not start:
                why = self._why_left_out(os.path.realpath(found.local), start)
        except OSError as error:
            raise _unreadable(found.local, error) from None
        if why:
            self.left_out[found.path] = why
        return bool(why)

    def _check_folder(self, folder: Found, parents: list[Found]) -> None:
        for parent in parents:
            if os.path.samestat(parent.info, folder.info):
                raise InputError(f"{folder.local} leads back to {parent.local}, so its links form a loop")
        path = Path(folder.local)
        if not parents or folder.is_link:
            for name, forbidden in self._forbidden.items():
                if forbidden.is_relative_to(path.resolve()):
                    raise InputError(f"{path} holds {name} ({forbidden}); give a folder with only the data")


def _listing(folder: str, prefix: str) -> Iterator[Found]:
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208
    except OSError as error:
        raise _unreadable(folder, error) from None
    for name in names:
        yield _found(prefix + name, f"{folder}/{name}")


def _found(path: str, local: str) -> Found:
    is_link = False
    try:
        info = os.lstat(local)
        is_link = stat.S_ISLNK(info.st_mode)
        if is_link:
            info = Path(local).stat()
    except FileNotFoundError:
        if is_link:
            raise InputError(f"{local} is a link to {Path(local).readlink()}, which does not exist") from None
        raise InputError(f"{local} does not exist") from None
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise InputError(f"{local} is a link in a loop") from None
        raise _unreadable(local, error) from None
    return Found(path, local, info, is_link)


def _read(file: int, size: int, found: Found) -> bytes:
    content = b""
    while len(content) < size:
        more = os.read(file, size - len(content))
        if not more:
            raise _changed(found)
        content += more
    return content


def _unreadable(path: str, error: OSError) -> InputError:
    return InputError(f"cannot read {path}: {error.strerror}")


def _changed(found: Found) -> InputError:
    return InputError(f"{found.local} changed while it was read; submit again when nothing writes to it")
