"""Noticing a full disk, and telling whether a trial filled it."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_LEAST_FREE_BYTES = 1_000_000


def full_disk(folders: Iterable[Path]) -> Path | None:
    """The first of these whose disk has run out of space or of inodes."""
    for folder in folders:
        with suppress(FileNotFoundError):
            disk = os.statvfs(folder)
            if disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES or (disk.f_files and not disk.f_favail):
                return folder
    return None


def fill_their_disk(folders: Iterable[Path], on_disk: Path) -> bool:
    """Whether these hold at least half of all that the disk does."""
    size, device = 0, on_disk.stat().st_dev
    for parent, _, names in (entry for folder in folders for entry in os.walk(folder)):
        for name in names:
            with suppress(OSError):
                info = Path(parent, name).lstat()
                size += info.st_blocks * 512 if info.st_dev == device else 0
    return 2 * size >= shutil.disk_usage(on_disk).used
