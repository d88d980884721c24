"""A worker's `--containers` and `--mount` options."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nasq.errors import InputError, did_you_mean

RUNTIMES = ("docker", "podman", "apptainer")


@dataclass(frozen=True)
class Mount:
    """A file or folder of the host that a container sees at the path `inside`."""

    source: str
    inside: str
    is_read_only: bool = False

    @classmethod
    def at_same_path(cls, path: str | Path, *, is_read_only: bool = False) -> Self:
        return cls(str(path), str(path), is_read_only)

    def __str__(self) -> str:
        return f"{self.source}:{self.inside}:{'ro' if self.is_read_only else 'rw'}"


@dataclass(frozen=True)
class Containers:
    """The runtime with which a worker runs images, and the folders that it adds to each container."""

    runtime: str
    client: str
    """The path of the runtime's program."""
    mounts: tuple[Mount, ...] = ()

    def options(self) -> list[str]:
        """Return the options that give `nasq worker` the same."""
        return [f"--containers={self.runtime}", *(f"--mount={mount}" for mount in self.mounts)]


def find_containers(runtime: str | None, mounts: Sequence[str]) -> Containers | None:
    """Check the options, and return None if they name no runtime."""
    if isinstance(mounts, str | Path):
        raise InputError(f"mount: give a list, as in [{str(mounts)!r}]")
    if runtime is None:
        if mounts:
            raise InputError("mount: is for containers; add --containers")
        return None
    if runtime not in RUNTIMES:
        raise InputError(f"containers: unknown runtime {runtime!r}; {did_you_mean(runtime, RUNTIMES)}")
    by_place: dict[str, Mount] = {}
    for mount in (_mount(str(each)) for each in mounts):
        if by_place.setdefault(mount.inside, mount) != mount:
            raise InputError(f"mount: {mount.inside} is given twice")
    client = shutil.which(runtime)
    if not client:
        raise InputError(f"containers: {runtime} is not on PATH")
    return Containers(runtime, str(Path(client).absolute()), tuple(by_place.values()))


def _mount(given: str) -> Mount:
    path, *rest = given.split(":")
    mode = "rw"
    if rest and rest[-1] in ("ro", "rw"):
        mode = rest.pop()
    if not path or len(rest) > 1:
        raise InputError(f"mount: expected PATH[:INSIDE][:ro], not {given!r}")
    source = os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111, as links keep their names
    if not os.access(source, os.R_OK):
        raise InputError(f"mount: {path!r} does not exist, or cannot be read")
    inside = os.path.normpath(rest[0] if rest else source)
    if not inside.startswith("/") or not inside.strip("/"):
        raise InputError(f"mount: {given}: the place inside must be an absolute path other than /")
    return Mount(source, inside, mode == "ro")
