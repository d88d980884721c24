"""A folder of assets in NASQ_HOME, which all workers of a machine share."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from nasq._util.files import try_remove_tree
from nasq._util.locks import FileLock
from nasq.policies.eviction import to_evict

log = logging.getLogger(__name__)

_READY = "nasq-ready"
"""Marks a finished asset. Its users hold a shared lock on it, and its time is that of the last use."""
_LOW_DISK_BYTES = 5 * 10**9


class Eviction(NamedTuple):
    """What one call of `AssetCache.evict` has done."""

    deleted: int
    left: int
    disk_is_low: bool


class AssetCache:
    """Prepares each asset once, in a subfolder of `folder`, and deletes those that no job needs.

    `remove` deletes an asset's folder, and whatever else belongs to it. A preparation that was killed leaves
    its folder, which is kept for `unfinished_seconds` so that the next one can go on with it.
    """

    def __init__(
        self, folder: Path, remove: Callable[[Path], object] = try_remove_tree, unfinished_seconds: float = 0
    ) -> None:
        self.folder = folder
        self._remove = remove
        self._unfinished_seconds = unfinished_seconds

    def hold(
        self,
        name: str,
        in_use: ExitStack,
        prepare: Callable[[Path], None] | None,
        is_intact: Callable[[Path], bool],
    ) -> Path | None:
        """Keep an asset from eviction until `in_use` closes, and return its folder.

        If it is missing or damaged, call `prepare` with the folder, which may hold what an earlier call has
        left. Only one process does that at a time. Without `prepare`, return None instead.
        """
        folder = self.folder / name
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not ((folder / _READY).exists() and is_intact(folder)):
                if not prepare:
                    return None
                prepare(folder)
            lock = FileLock(folder / _READY)
            lock.acquire(shared=True)
        in_use.callback(lock.release)
        in_use.callback(_note_use, folder)
        _note_use(folder)
        return folder

    def evict(self, needed_bytes: int = 0) -> Eviction:
        """Delete the unused assets that the policy chooses, and what is left of killed preparations.

        `needed_bytes` are about to be written.
        """
        folders = [
            lock.with_suffix("") for lock in self.folder.glob("*.lock") if lock.with_suffix("").is_dir()
        ]
        disk_is_low = bool(folders) and shutil.disk_usage(self.folder).free < _LOW_DISK_BYTES + needed_bytes
        unused_for = {}
        for folder in folders:
            with _unless_needed(folder) as is_unused, suppress(FileNotFoundError):
                if is_unused and (folder / _READY).exists():
                    unused_for[folder] = _age(folder / _READY)
                elif is_unused and (disk_is_low or _age(folder) >= self._unfinished_seconds):
                    self._remove(folder)
        evicted = to_evict(unused_for, disk_is_low=disk_is_low)
        for folder in evicted:
            with _unless_needed(folder) as is_unused:
                if is_unused:
                    log.info("Deleting %s, which no job uses", folder)
                    (folder / _READY).unlink(missing_ok=True)
                    self._remove(folder)
        return Eviction(len(evicted), len(folders) - len(evicted), disk_is_low)


@contextmanager
def _unless_needed(folder: Path) -> Iterator[bool]:
    """Yield whether nobody prepares or uses an asset. If so, nobody can start to meanwhile."""
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        is_unused = lock.acquire(wait=False)
        if is_unused and (folder / _READY).exists():
            is_unused = FileLock(folder / _READY).is_free()
        yield is_unused
    finally:
        lock.release()


def _age(path: Path) -> float:
    return max(time.time() - path.stat().st_mtime, 0)


def _note_use(folder: Path) -> None:
    with suppress(OSError):
        os.utime(folder / _READY)
