"""A worker's `--containers` and `--mount` options."""

from collections.abc import Sequence
from dataclasses import dataclass

from nasq.errors import InputError, did_you_mean

RUNTIMES = ("docker", "podman", "apptainer")


@dataclass(frozen=True)
class Containers:
    """The runtime with which a worker runs images, and the folders that it adds to each container."""

    runtime: str
    mounts: tuple[str, ...] = ()

    def options(self) -> list[str]:
        """Return the options that give `nasq worker` the same."""
        return [f"--containers={self.runtime}", *(f"--mount={mount}" for mount in self.mounts)]


def find_containers(runtime: str | None, mounts: Sequence[str]) -> Containers | None:
    """Check the options, and return None if they name no runtime."""
    if runtime is None:
        if mounts:
            raise InputError("mount: is for containers; add --containers")
        return None
    if runtime not in RUNTIMES:
        raise InputError(f"containers: unknown runtime {runtime!r}; {did_you_mean(runtime, RUNTIMES)}")
    return Containers(runtime, tuple(mounts))
