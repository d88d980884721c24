"""The environments in NASQ_HOME, which all workers of a machine share."""

import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nasq._util.files import remove_tree, try_remove_tree
from nasq._util.locks import FileLock
from nasq.job_code.bundle import Bundle
from nasq.job_code.requirements import Requirements, short_hash
from nasq.policies.environments import to_evict
from nasq.policies.packages import AgreedPins, Pins
from nasq.worker.environments.installer import Installer
from nasq.worker.environments.uv import BuildError, run_uv

log = logging.getLogger(__name__)

_READY = "nasq-ready"
"""Marks a finished build. Its users hold a shared lock on it, and its time is that of the last use."""
_LOW_DISK_BYTES = 5 * 10**9


class Built(NamedTuple):
    """An environment's interpreter, and the packages that it has."""

    python: str
    pins: Pins


class EnvironmentCache:
    """Builds each environment once, and deletes those that no job needs. `env` is for uv."""

    def __init__(self, home: Path, env: Mapping[str, str]) -> None:
        self._folder = home / "environments"
        # On the same disk, so that uv links files and copies none.
        self._downloads = self._folder / "uv-cache"
        self._env = {"UV_CACHE_DIR": str(self._downloads), **env}

    @contextmanager
    def using(
        self, job: str, code: Bundle, requirements: Requirements, base_python: str, agreed: AgreedPins
    ) -> Iterator[Built]:
        """Yield an environment that keeps to `agreed`, built if needed. It is not evicted meanwhile.

        Jobs share one if their requirements have the same content, and resolve to the same packages.

        Raises:
            BuildError: It cannot be built.
        """
        if requirements.mistakes:
            raise BuildError(requirements.mistakes[0])
        owner = None
        if requirements.uses_outside_files:
            owner = job

        def folder_for(pins: Pins) -> Path:
            return self._folder / short_hash(requirements.digest, owner, pins, os.path.realpath(base_python))

        self._folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as in_use:
            pins = agreed.pins
            if not (pins and self._hold(folder_for(pins), in_use, None)):
                with tempfile.TemporaryDirectory(prefix="nasq-code-", ignore_cleanup_errors=True) as scratch:
                    installer = Installer(Path(scratch), code, requirements, base_python, self._env)
                    resolution = installer.resolve(agreed)
                    pins = resolution.pins
                    self._hold(folder_for(pins), in_use, partial(installer.install, resolution=resolution))
            yield Built(str(_python_in(folder_for(pins))), pins)

    def evict(self) -> None:
        """Delete the unused environments that the policy chooses, and what is left of killed builds."""
        folders = [
            lock.with_suffix("") for lock in self._folder.glob("*.lock") if lock.with_suffix("").is_dir()
        ]
        unused_for = {}
        for folder in folders:
            with self._unless_needed(folder) as is_unused:
                if is_unused and (folder / _READY).exists():
                    unused_for[folder] = time.time() - (folder / _READY).stat().st_mtime
                elif is_unused:
                    try_remove_tree(folder)
        disk_is_low = bool(unused_for) and shutil.disk_usage(self._folder).free < _LOW_DISK_BYTES
        evicted = to_evict(unused_for, disk_is_low=disk_is_low)
        for folder in evicted:
            with self._unless_needed(folder) as is_unused:
                if is_unused:
                    log.info("Deleting the unused environment %s", folder)
                    (folder / _READY).unlink(missing_ok=True)
                    try_remove_tree(folder)
        if evicted and (disk_is_low or len(evicted) == len(folders)) and self._downloads.exists():
            run_uv(["cache", "clean", f"--cache-dir={self._downloads}"], self._folder, self._env)

    def _hold(self, folder: Path, in_use: ExitStack, install: Callable[[Path], None] | None) -> bool:
        """Keep an environment from eviction until `in_use` closes, and return whether there is one.

        With `install`, one that is missing is built.
        """
        with FileLock(folder.with_suffix(".lock")):
            if not ((folder / _READY).exists() and _python_in(folder).exists()):
                if not install:
                    return False
                remove_tree(folder)
                try:
                    install(folder)
                except BaseException:
                    try_remove_tree(folder)
                    raise
            lock = FileLock(folder / _READY)
            lock.acquire(shared=True)
        in_use.callback(lock.release)
        in_use.callback(_note_use, folder)
        _note_use(folder)
        return True

    @contextmanager
    def _unless_needed(self, folder: Path) -> Iterator[bool]:
        """Yield whether nobody builds or uses an environment. If so, nobody can start to meanwhile."""
        lock = FileLock(folder.with_suffix(".lock"))
        try:
            is_unused = lock.acquire(wait=False)
            if is_unused and (folder / _READY).exists():
                is_unused = FileLock(folder / _READY).is_free()
            yield is_unused
        finally:
            lock.release()


def _python_in(folder: Path) -> Path:
    return folder / "bin" / "python"


def _note_use(folder: Path) -> None:
    with suppress(OSError):
        os.utime(folder / _READY)
