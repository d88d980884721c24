"""The images of Docker or Podman. The engine stores them, and a folder in NASQ_HOME stands for each."""

import json
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from nasq._util.files import try_remove_tree
from nasq.policies.packages import ImagePin
from nasq.worker.assets.cache import AssetCache
from nasq.worker.containers.choice import Containers
from nasq.worker.containers.client import ask, pull
from nasq.worker.containers.image import (
    ContainerError,
    Image,
    ImageConfig,
    full_name,
    only_elsewhere,
    split_reference,
)

log = logging.getLogger(__name__)

_PULLED = "pulled"
"""Marks an image that the engine lacked before nasq pulled it, and has the name that it was pulled by."""

_Inspected = dict[str, Any]


class EngineStore:
    """The `ImageStore` of Docker or Podman."""

    def __init__(self, containers: Containers, folder: Path) -> None:
        self._containers = containers
        self._cache = AssetCache(folder, self._remove)

    def hold(
        self, reference: str, pin: ImagePin | None, in_use: ExitStack, show: Callable[[str], None]
    ) -> Image:
        had = ask(self._containers, "images", "--all", "--quiet", "--no-trunc")
        if pin:
            found = self._pinned(reference, pin, show)
        else:
            found = self._current(reference, show)
        id = found["Id"].removeprefix("sha256:")
        pin = pin or ImagePin(_digest_of(found, reference), f"sha256:{id}")
        self._cache.hold(id, in_use, lambda folder: folder.mkdir(exist_ok=True), Path.is_dir)
        folder = self._cache.folder / id
        if id not in had:
            (folder / _PULLED).write_text(full_name(reference))
        return Image(id, pin, ImageConfig.from_oci(found.get("Config") or {}), str(folder))

    def evict(self) -> None:
        self._cache.evict()

    def _pinned(self, reference: str, pin: ImagePin, show: Callable[[str], None]) -> _Inspected:
        for name in filter(None, [pin.id, pin.digest]):
            with suppress(ContainerError):
                return self._inspect(name)
        if not pin.digest:
            raise only_elsewhere(reference, pin)
        return self._pull(pin.digest, show)

    def _current(self, reference: str, show: Callable[[str], None]) -> _Inspected:
        """Return the registry's image, unless this machine's was built here or no registry offers one."""
        try:
            local = self._inspect(reference)
        except ContainerError:
            return self._pull(full_name(reference), show)
        if "@" in reference or not _digest_of(local, reference):
            return local
        try:
            return self._pull(full_name(reference), show)
        except ContainerError as error:
            log.warning("Warning: using this machine's copy of %s, which may be old. %s", reference, error)
            return local

    def _pull(self, name: str, show: Callable[[str], None]) -> _Inspected:
        pull(self._containers, ["pull", name], {}, show)
        return self._inspect(name)

    def _inspect(self, name: str) -> _Inspected:
        return dict(json.loads(ask(self._containers, "image", "inspect", name))[0])

    def _remove(self, folder: Path) -> None:
        """Delete an image that nasq has pulled, unless somebody has given it a name or a container since."""
        with suppress(FileNotFoundError, ContainerError):
            pulled_as = (folder / _PULLED).read_text()
            tags = self._inspect(folder.name).get("RepoTags") or ()
            if all(full_name(tag) == pulled_as or "@" in tag for tag in tags):
                ask(self._containers, "rmi", folder.name)
        try_remove_tree(folder)


def _digest_of(image: _Inspected, reference: str) -> str | None:
    """Return the name by which other machines can pull an image from the repository of `reference`."""
    if "@" in reference:
        return full_name(reference)
    for name in image.get("RepoDigests") or ():
        if split_reference(name)[:2] == split_reference(reference)[:2]:
            return full_name(name)
    return None
