"""The environments in NASQ_HOME, which all workers of a machine share."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nasq._util.files import remove_tree, try_remove_tree
from nasq.job_code.bundle import Bundle
from nasq.job_code.requirements import Requirements, short_hash
from nasq.policies.packages import AgreedPins, Pins
from nasq.worker.assets.cache import AssetCache
from nasq.worker.containers.choice import Mount
from nasq.worker.containers.container import Container
from nasq.worker.environments.image_installer import ImageInstaller
from nasq.worker.environments.installer import Installer, Resolution
from nasq.worker.environments.interpreter import choose_python
from nasq.worker.environments.site import Site, site_in
from nasq.worker.environments.uv import BuildError, run_uv

_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Built(NamedTuple):
    """An environment's interpreter, and the packages that it has."""

    python: str
    pins: Pins
    is_intact: Callable[[], bool]
    container: Container | None
    """For an environment that was built in an image, a container that has it."""


class EnvironmentCache:
    """Builds each environment once, and deletes those that no job needs. `env` is for uv."""

    def __init__(self, home: Path, env: Mapping[str, str]) -> None:
        self._cache = AssetCache(home / "environments")
        # On the same disk, so that uv links files and copies none.
        self._downloads = self._cache.folder / "uv-cache"
        self._pythons = self._cache.folder / "pythons"  # those that uv downloads for images
        self._env = {"UV_CACHE_DIR": str(self._downloads), **env}

    @contextmanager
    def using(
        self,
        job: str,
        code: Bundle,
        requirements: Requirements,
        base: str | Container,
        version: str | None,
        agreed: AgreedPins,
    ) -> Iterator[Built]:
        """Yield an environment that keeps to `agreed`, built if needed. It is not evicted meanwhile.

        Jobs share one if their requirements have the same content, and resolve to the same packages.
        `base` is the default interpreter, or the job's image. `version` is the job's `python`.

        Raises:
            BuildError: It cannot be built.
        """
        if requirements.mistakes:
            raise BuildError(requirements.mistakes[0])
        owner = None
        if requirements.uses_outside_files:
            owner = job
        container, default_python = (None, base) if isinstance(base, str) else (base, base.python)
        with ExitStack() as in_use:
            with tempfile.TemporaryDirectory(prefix="nasq-code-", ignore_cleanup_errors=True) as scratch:
                site = self._site(container, requirements, Path(scratch))
                base_python = choose_python(default_python, version, requirements, site)
                made_from: object = os.path.realpath(base_python)
                installer_type, is_intact = Installer, _has_python
                if container:
                    made_from = [container.containers.runtime, container.image.folder, base_python]
                    installer_type, is_intact = ImageInstaller, _has_link_to_python

                def name_for(pins: Pins) -> str:
                    return short_hash(requirements.digest, owner, pins, made_from)

                pins = agreed.pins or {}
                if not (pins and self._cache.hold(name_for(pins), in_use, None, is_intact)):
                    installer = installer_type(Path(scratch), code, requirements, base_python, site)
                    resolution = installer.resolve(agreed)
                    pins = resolution.pins
                    self._cache.hold(
                        name_for(pins), in_use, partial(_install, installer, resolution), is_intact
                    )
            folder = self._cache.folder / name_for(pins)
            if container:
                container = self._with_environment(container, folder)
            yield Built(str(_python_in(folder)), pins, partial(is_intact, folder), container)

    def evict(self) -> None:
        """Delete unused environments. uv's downloads go with the last one, or if the disk is nearly full."""
        done = self._cache.evict()
        if done.deleted and (done.disk_is_low or not done.left) and self._downloads.exists():
            run_uv(["cache", "clean", f"--cache-dir={self._downloads}"], self._cache.folder, Site(self._env))

    def _site(self, container: Container | None, requirements: Requirements, scratch: Path) -> Site:
        if not container:
            return Site(self._env)
        self._pythons.mkdir(parents=True, exist_ok=True)
        site = site_in(container, self._env, requirements.texts.values(), scratch, self._cache.folder)
        # What uv has compiled in one image may not run in another.
        downloads = self._downloads / f"image-{short_hash(container.image.folder)}"
        folders = {"UV_CACHE_DIR": str(downloads), "UV_PYTHON_INSTALL_DIR": str(self._pythons)}
        return site.with_env({**site.env, **folders})

    def _with_environment(self, container: Container, folder: Path) -> Container:
        path = os.pathsep.join([str(folder / "bin"), container.search_paths.get("PATH", _USUAL_PATH)])
        return replace(
            container,
            python=str(_python_in(folder)),
            search_paths=container.search_paths | {"PATH": path},
            mounts=tuple(Mount.at_same_path(each, is_read_only=True) for each in (folder, self._pythons)),
        )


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


def _has_link_to_python(folder: Path) -> bool:
    """Do as `_has_python` for an environment whose interpreter is in an image."""
    return _python_in(folder).is_symlink()
