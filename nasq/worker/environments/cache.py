"""The environments in NASQ_HOME, which all workers of a machine share."""

import hashlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from nasq._util.files import remove_tree, try_remove_tree
from nasq._util.locks import FileLock
from nasq.artifacts.bundle import unpack
from nasq.policies.environments import to_evict
from nasq.spec.trial import TrialJobSpec
from nasq.worker.environments.uv import build, run_uv

log = logging.getLogger(__name__)

_READY = "nasq-ready"
"""Marks a finished build. Its users hold a shared lock on it, and its time is that of the last use."""
_LOW_DISK_BYTES = 5 * 10**9


class EnvironmentCache:
    """Builds each environment once, and deletes those that no job needs. `env` is for uv."""

    def __init__(self, home: Path, env: Mapping[str, str]) -> None:
        self._folder = home / "environments"
        self._downloads = (
            self._folder / "uv-cache"
        )  # on the same disk, so that uv links files and copies none
        self._env = {"UV_CACHE_DIR": str(self._downloads), **env}

    @contextmanager
    def using(self, job: TrialJobSpec, base_python: str, fetch_code: Callable[[], bytes]) -> Iterator[str]:
        """Yield the interpreter of a job's environment, built if needed. It is not evicted meanwhile.

        Raises:
            BuildError: uv has failed.
        """
        base = hashlib.sha256(os.fsencode(os.path.realpath(base_python))).hexdigest()[:8]
        folder = self._folder / f"{job.requirements_digest}-{base}"
        python, in_use = folder / "bin" / "python", FileLock(folder / _READY)
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not ((folder / _READY).exists() and python.exists()):
                self._build(folder, base_python, str(job.requirements), fetch_code())
            in_use.acquire(shared=True)
        try:
            (folder / _READY).touch()
            yield str(python)
        finally:
            with suppress(OSError):
                os.utime(folder / _READY)
            in_use.release()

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
        for folder in (evicted := to_evict(unused_for, disk_is_low=disk_is_low)):
            with self._unless_needed(folder) as is_unused:
                if is_unused:
                    log.info("Deleting the unused environment %s", folder)
                    (folder / _READY).unlink(missing_ok=True)
                    try_remove_tree(folder)
        if evicted and (disk_is_low or len(evicted) == len(folders)) and self._downloads.exists():
            run_uv(["cache", "clean", f"--cache-dir={self._downloads}"], self._folder, self._env)

    def _build(self, folder: Path, base_python: str, requirements: str, code: bytes) -> None:
        log.info("Installing %s in %s", requirements, folder)
        remove_tree(folder)
        with tempfile.TemporaryDirectory(prefix="nasq-code-", ignore_cleanup_errors=True) as unpacked:
            unpack(code, Path(unpacked))
            try:
                build(folder, base_python, Path(unpacked), requirements, self._env)
            except BaseException:
                try_remove_tree(folder)
                raise

    @contextmanager
    def _unless_needed(self, folder: Path) -> Iterator[bool]:
        """Yield whether nobody builds or uses an environment. If so, nobody can start to meanwhile."""
        lock = FileLock(folder.with_suffix(".lock"))
        try:
            yield lock.acquire(wait=False) and (
                not (folder / _READY).exists() or FileLock(folder / _READY).is_free()
            )
        finally:
            lock.release()
