"""The images of Apptainer, as SIF files in NASQ_HOME."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from nasq._util.files import remove_tree, try_remove_tree
from nasq.policies.packages import ImagePin
from nasq.worker.assets.cache import AssetCache
from nasq.worker.containers.choice import Containers
from nasq.worker.containers.client import ask, pull
from nasq.worker.containers.image import ContainerError, Image, ImageConfig, only_elsewhere
from nasq.worker.containers.registry import current_digest

_LOCAL = "file://"
_SIF = "image.sif"


class ApptainerStore:
    """The `ImageStore` of Apptainer. A reference such as `file:///shared/train.sif` is used where it is."""

    def __init__(self, containers: Containers, folder: Path) -> None:
        self._containers = containers
        self._cache = AssetCache(folder)

    def hold(
        self, reference: str, pin: ImagePin | None, in_use: ExitStack, show: Callable[[str], None]
    ) -> Image:
        if reference.startswith(_LOCAL):
            return self._local(reference, pin, in_use)
        pin = pin or ImagePin(current_digest(reference), None)
        if not pin.digest:
            raise only_elsewhere(reference, pin)
        name = pin.digest.rpartition(":")[2]
        self._cache.hold(name, in_use, partial(self._build, pin.digest, show), _has_file)
        return self._image(self._cache.folder / name / _SIF, pin, name)

    def evict(self) -> None:
        self._cache.evict()

    def _local(self, reference: str, pin: ImagePin | None, in_use: ExitStack) -> Image:
        path = Path(reference.removeprefix(_LOCAL))
        try:
            with path.open("rb") as file:
                name = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise ContainerError(f"cannot read {path}: {error.strerror}") from None
        found = ImagePin(None, f"sha256:{name}")
        if pin and pin != found:
            raise only_elsewhere(reference, pin)
        self._cache.hold(name, in_use, lambda folder: folder.mkdir(exist_ok=True), Path.is_dir)
        return self._image(path, found, name)

    def _build(self, digest: str, show: Callable[[str], None], folder: Path) -> None:
        remove_tree(folder)
        unpacked = folder / "temporary"  # /tmp is often too small
        unpacked.mkdir(parents=True)
        arguments = ["pull", "--disable-cache", str(folder / _SIF), f"docker://{digest}"]
        try:
            pull(self._containers, arguments, {"APPTAINER_TMPDIR": str(unpacked)}, show)
        finally:
            try_remove_tree(unpacked)

    def _image(self, file: Path, pin: ImagePin, name: str) -> Image:
        return Image(str(file), pin, self._config(file), str(self._cache.folder / name))

    def _config(self, file: Path) -> ImageConfig:
        """Read the configuration of the image from which a file was made, if it was made from one."""
        listed = ask(self._containers, "sif", "list", str(file))
        for number in re.findall(r"^(\d+) .*JSON\.Generic", listed, re.MULTILINE):
            if "oci-config.json" in ask(self._containers, "sif", "info", number, str(file)):
                config = json.loads(ask(self._containers, "sif", "dump", number, str(file)))
                return ImageConfig.from_oci(config)
        return ImageConfig(["/.singularity.d/runscript"], "/", {})


def _has_file(folder: Path) -> bool:
    return (folder / _SIF).exists()
