"""Detect a full disk, and tell whether a trial filled it."""

import mmap
import os
import shutil
import struct
import time
from contextlib import suppress
from pathlib import Path

_MIN_FREE_BYTES = 1_000_000
_PAUSE = struct.Struct("qqd")
"""The pause in taking trials after a disk filled up: folder index, free bytes needed, and deadline."""


class Disks:
    """Tracks free space on the disks that a worker writes to. Each disk is identified by a folder on it.

    After an attempt runs out of space, the worker takes no trials until more space is free than that attempt
    had, or until `pause_seconds` have passed. The state is in shared memory, so the main process and all pool
    processes see it.
    """

    def __init__(self, folders: list[Path], pause_seconds: float) -> None:
        self._folders = folders
        self._pause_seconds = pause_seconds
        self._pause = mmap.mmap(-1, _PAUSE.size)

    def full(self) -> Path | None:
        """Return the first folder whose disk has run out of space or of inodes, if any."""
        for folder in self._folders:
            with suppress(FileNotFoundError):
                disk = os.statvfs(folder)
                if disk.f_bavail * disk.f_frsize < _MIN_FREE_BYTES or (disk.f_files and not disk.f_favail):
                    return folder
        return None

    def low_on_space(self) -> Path | None:
        """Return a folder whose disk has too little space to start a trial, or None.

        That is a disk that is full, or on which an attempt recently ran out of space and no more has been
        freed than that attempt had.
        """
        index, needed, until = _PAUSE.unpack(self._pause)
        folder = self._folders[int(index)]
        with suppress(FileNotFoundError):
            if time.monotonic() < until and shutil.disk_usage(folder).free < needed:
                return folder
        return self.full()

    def record_full(self, to_be_freed: int) -> Path:
        """Record that an attempt ran out of space, and return the folder of that disk.

        `to_be_freed` is the bytes that deleting the attempt's files will free. That space was too little for
        this attempt, so the worker pauses until more is free.
        """
        folder = self.full() or self._folders[0]
        needed = shutil.disk_usage(folder).free + to_be_freed + _MIN_FREE_BYTES
        _PAUSE.pack_into(
            self._pause, 0, self._folders.index(folder), needed, time.monotonic() + self._pause_seconds
        )
        return folder


def size_of(folder: Path) -> int:
    """Return the bytes of disk space that the files under a folder take."""
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                size += Path(parent, name).lstat().st_blocks * 512
    return size


def fills(folder: Path, disk: Path) -> bool:
    """Return whether a folder takes at least half of the used space on a disk."""
    if not folder.exists() or folder.stat().st_dev != disk.stat().st_dev:
        return False
    return 2 * size_of(folder) >= shutil.disk_usage(disk).used
