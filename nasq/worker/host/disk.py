"""Noticing a full disk, and telling whether a trial filled it."""

import mmap
import os
import shutil
import struct
import time
from contextlib import suppress
from pathlib import Path

_LEAST_FREE_BYTES = 1_000_000
_WAIT = struct.Struct("qqd")
"""Which disk, how many bytes must be free on it, and until when."""


class Disks:
    """Those that a worker writes to. What one of its slots learns, the others and the worker know."""

    def __init__(self, folders: list[Path], patience: float) -> None:
        self._folders = folders
        self._patience = patience
        self._wait = mmap.mmap(-1, _WAIT.size)

    def full(self) -> Path | None:
        """The first that has run out of space or of inodes."""
        for folder in self._folders:
            with suppress(FileNotFoundError):
                disk = os.statvfs(folder)
                if disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES or (disk.f_files and not disk.f_favail):
                    return folder
        return None

    def without_room(self) -> Path | None:
        """One that is full, or that has no more room than an attempt which ran out of it had."""
        index, needed, until = _WAIT.unpack(self._wait)
        folder = self._folders[int(index)]
        with suppress(FileNotFoundError):
            if time.monotonic() < until and shutil.disk_usage(folder).free < needed:
                return folder
        return self.full()

    def record_full(self, to_be_freed: int) -> Path:
        """Note that an attempt did. Removing its files frees room that would not do for the next either."""
        folder = self.full() or self._folders[0]
        needed = shutil.disk_usage(folder).free + to_be_freed + _LEAST_FREE_BYTES
        _WAIT.pack_into(self._wait, 0, self._folders.index(folder), needed, time.monotonic() + self._patience)
        return folder


def size_of(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                size += Path(parent, name).lstat().st_blocks * 512
    return size


def fills(folder: Path, disk: Path) -> bool:
    """Whether a folder holds at least half of all that is on a disk."""
    if not folder.exists() or folder.stat().st_dev != disk.stat().st_dev:
        return False
    return 2 * size_of(folder) >= shutil.disk_usage(disk).used
