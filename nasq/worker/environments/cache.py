"""The environments in NASQ_HOME, which all workers of a machine share."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nasq._util.files import remove_tree, try_remove_tree
from nasq.job_code.bundle import Bundle
from nasq.job_code.requirements import Requirements, short_hash
from nasq.policies.packages import AgreedPins, Pins
from nasq.worker.assets.cache import AssetCache
from nasq.worker.environments.installer import Installer, Resolution
from nasq.worker.environments.interpreter import choose_python
from nasq.worker.environments.uv import BuildError, run_uv


class Built(NamedTuple):
    """An environment's interpreter, and the packages that it has."""

    python: str
    pins: Pins


class EnvironmentCache:
    """Builds each environment once, and deletes those that no job needs. `env` is for uv."""

    def __init__(self, home: Path, env: Mapping[str, str]) -> None:
        self._cache = AssetCache(home / "environments")
        # On the same disk, so that uv links files and copies none.
        self._downloads = self._cache.folder / "uv-cache"
        self._env = {"UV_CACHE_DIR": str(self._downloads), **env}

    @contextmanager
    def using(
        self,
        job: str,
        code: Bundle,
        requirements: Requirements,
        default_python: str,
        version: str | None,
        agreed: AgreedPins,
    ) -> Iterator[Built]:
        """Yield an environment that keeps to `agreed`, built if needed. It is not evicted meanwhile.

        Jobs share one if their requirements have the same content, and resolve to the same packages.
        `version` is the job's `python`.

        Raises:
            BuildError: It cannot be built.
        """
        if requirements.mistakes:
            raise BuildError(requirements.mistakes[0])
        base_python = choose_python(default_python, version, requirements, self._env)
        owner = None
        if requirements.uses_outside_files:
            owner = job

        def name_for(pins: Pins) -> str:
            return short_hash(requirements.digest, owner, pins, os.path.realpath(base_python))

        with ExitStack() as in_use:
            pins, folder = agreed.pins or {}, None
            if pins:
                folder = self._cache.hold(name_for(pins), in_use, None, _has_python)
            if not folder:
                with tempfile.TemporaryDirectory(prefix="nasq-code-", ignore_cleanup_errors=True) as scratch:
                    installer = Installer(Path(scratch), code, requirements, base_python, self._env)
                    resolution = installer.resolve(agreed)
                    pins = resolution.pins
                    self._cache.hold(
                        name_for(pins), in_use, partial(_install, installer, resolution), _has_python
                    )
            yield Built(str(_python_in(self._cache.folder / name_for(pins))), pins)

    def evict(self) -> None:
        """Delete unused environments. uv's downloads go with the last one, or if the disk is nearly full."""
        done = self._cache.evict()
        if done.deleted and (done.disk_is_low or not done.left) and self._downloads.exists():
            run_uv(["cache", "clean", f"--cache-dir={self._downloads}"], self._cache.folder, self._env)


def _install(installer: Installer, resolution: Resolution, folder: Path) -> None:
    remove_tree(folder)
    try:
        installer.install(folder, resolution)
    except BaseException:
        try_remove_tree(folder)
        raise


def _python_in(folder: Path) -> Path:
    return folder / "bin" / "python"


def _has_python(folder: Path) -> bool:
    return _python_in(folder).exists()
