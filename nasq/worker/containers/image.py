"""An image on this machine, and the interface of a runtime's store of them."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol, Self

from nasq.errors import NasqError
from nasq.policies.packages import ImagePin

DOCKER_HUB = "docker.io"


class ContainerError(NasqError):
    """A runtime has failed, or cannot get an image. The message has the runtime's own words."""


@dataclass(frozen=True)
class ImageConfig:
    """What an image says about how to run it."""

    entrypoint: list[str]
    workdir: str
    search_paths: dict[str, str]
    """Its PATH and PYTHONPATH, to which nasq adds."""

    @classmethod
    def from_oci(cls, config: Mapping[str, Any]) -> Self:
        pairs = (each.partition("=") for each in config.get("Env") or ())
        paths = {name: value for name, _, value in pairs if name in ("PATH", "PYTHONPATH")}
        return cls(config.get("Entrypoint") or [], config.get("WorkingDir") or "/", paths)


@dataclass(frozen=True)
class Image:
    """An image that a runtime on this machine can run."""

    handle: str
    """What the runtime is told to run: the image's id, or the path of its file."""
    pin: ImagePin
    config: ImageConfig
    folder: str
    """Its folder in NASQ_HOME."""


class ImageStore(Protocol):
    """Gets and evicts the images of one runtime."""

    def hold(
        self, reference: str, pin: ImagePin | None, in_use: ExitStack, show: Callable[[str], None]
    ) -> Image:
        """Return the image with `pin`, or else the one that `reference` names now. Pull it if needed.

        It is not evicted until `in_use` closes. `show` is told of a pull's progress, and may raise.

        Raises:
            ContainerError: The image cannot be had.
        """

    def evict(self) -> None:
        """Delete the images that nasq has pulled, and that no job has used for long."""


def split_reference(reference: str) -> tuple[str, str, str]:
    """Return an image's registry, its repository, and its digest or else its tag, with Docker's defaults."""
    name, _, digest = reference.partition("@")
    tag = "latest"
    if ":" in name.rpartition("/")[2]:
        name, _, tag = name.rpartition(":")
    registry, slash, repository = name.partition("/")
    if not slash or not (registry == "localhost" or "." in registry or ":" in registry):
        registry, repository = DOCKER_HUB, name
    if registry == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return registry, repository, digest or tag


def full_name(reference: str) -> str:
    """Return a reference with its registry and its tag, so that every runtime reads it alike."""
    registry, repository, version = split_reference(reference)
    return f"{registry}/{repository}{'@' if ':' in version else ':'}{version}"


def only_elsewhere(reference: str, pin: ImagePin) -> ContainerError:
    return ContainerError(
        f"the job runs {reference} as its first worker had it ({pin.id}), which came from no registry; "
        "copy that image to this machine, or push it and submit the job again"
    )
