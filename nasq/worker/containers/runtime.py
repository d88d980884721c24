"""This machine's container runtime: its images, and what each of them has for running a job."""

import json
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from nasq.errors import UnreachableError, last_line
from nasq.guard.container_records import start_reaper
from nasq.job_code.requirements import short_hash
from nasq.launchers.custom import ENTRYPOINT
from nasq.policies.packages import ImagePin
from nasq.spec.trial import TrialJobSpec
from nasq.worker.containers.apptainer_store import ApptainerStore
from nasq.worker.containers.choice import Containers
from nasq.worker.containers.client import ask
from nasq.worker.containers.container import Container, run_briefly_in
from nasq.worker.containers.engine_store import EngineStore
from nasq.worker.containers.image import ContainerError, ImageStore

_SECONDS = 300
_CHOOSE_THE_ENGINE = ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINERS_STORAGE_CONF")
_DESCRIBE_PYTHON = (
    "import json, os, sys; paths = {k: v for k, v in os.environ.items() if k in ('PATH', 'PYTHONPATH')}; "
    "print(json.dumps([sys.executable, sys.version_info[:2], paths]))"
)
_OLDEST_FOR_FUNCTIONS = [3, 8]


class Runtime:
    """Prepares images for jobs. Until `close`, a reaper removes containers that have lost their keepers.

    Raises:
        ContainerError: The runtime does not answer.
    """

    def __init__(self, containers: Containers, home: Path) -> None:
        describe_runtime(containers)
        self._containers = containers
        engine = short_hash(
            socket.gethostname(), containers.runtime, *map(os.environ.get, _CHOOSE_THE_ENGINE)
        )
        self._records = home / "containers" / engine
        self._reaper = None
        self._store: ImageStore
        if containers.runtime == "apptainer":  # its containers are descendants of the worker
            self._store = ApptainerStore(containers, home / "images" / "apptainer")
        else:
            self._store = EngineStore(containers, home / "images" / engine)
            self._reaper = start_reaper(containers.client, self._records)

    def prepare(
        self,
        block: TrialJobSpec,
        pin: ImagePin | None,
        gpus: Sequence[str],
        in_use: ExitStack,
        show: Callable[[str], None],
    ) -> Container:
        """Get a stage's image, and start it once with `gpus` to find its Python. See `ImageStore.hold`.

        Raises:
            ContainerError: The image cannot be had, or cannot run the stage.
        """
        reference = str(block.image)
        image = self._store.hold(reference, pin, in_use, lambda step: show(f"{reference}, {step}"))
        if block.command and block.command[0] == ENTRYPOINT and not image.config.entrypoint:
            raise ContainerError(f"{reference} has no ENTRYPOINT; begin `command` with the program to run")
        container = Container(
            containers=self._containers,
            image=image,
            records=str(self._records),
            is_rootless=self._is_rootless(),
            search_paths=image.config.search_paths,
        )
        container, version = _with_python(container, gpus)
        if block.function and not block.requirements and version < _OLDEST_FOR_FUNCTIONS:
            raise ContainerError(
                f"a function needs Python 3.8 or newer, and {reference} has none on its PATH; "
                "use another image, or add `requirements` with `python`"
            )
        return container

    def raise_if_down(self) -> None:
        """Raise UnreachableError if the runtime does not answer, as while its daemon restarts."""
        try:
            describe_runtime(self._containers)
        except ContainerError as error:
            raise UnreachableError(str(error)) from None

    def evict(self) -> None:
        self._store.evict()

    def close(self) -> None:
        if self._reaper is not None:
            os.close(self._reaper)
            self._reaper = None

    def _is_rootless(self) -> bool:
        if self._containers.runtime == "docker":
            return "rootless" in ask(self._containers, "info", "--format={{.SecurityOptions}}")
        return self._containers.runtime == "podman" and os.getuid() != 0


def describe_runtime(containers: Containers) -> str:
    """Return a runtime's name and version, if it answers this user. Otherwise raise ContainerError."""
    question = {
        "docker": ["version", "--format={{.Server.Version}}"],
        "podman": ["info", "--format={{.Version.Version}}"],
        "apptainer": ["version"],
    }
    return f"{containers.runtime} {last_line(ask(containers, *question[containers.runtime]))}"


def _with_python(container: Container, gpus: Sequence[str]) -> tuple[Container, list[int]]:
    """Find an image's Python 3. Return a container that has it, and its version, which is empty if none."""
    for name in ("python", "python3"):
        command = [name, "-c", _DESCRIBE_PYTHON]
        done = run_briefly_in(container, command, _SECONDS, {"CUDA_VISIBLE_DEVICES": ",".join(gpus)})
        if done is None:
            raise ContainerError(f"{container.containers.runtime} did not start the image in {_SECONDS} s")
        if "exec format error" in done.stderr.lower():
            raise ContainerError(f"the image is for another kind of processor: {last_line(done.stderr)}")
        with suppress(ValueError):
            python, version, paths = json.loads(last_line(done.stdout))
            if version[0] >= 3:
                return replace(container, python=python, search_paths=paths), version
    return container, []


def is_unfailed(container: Container) -> Callable[[], bool]:
    """Return a quick check that the runtime has not failed with this image since now."""

    def last_failure() -> int | None:
        with suppress(FileNotFoundError):
            return container.failure_mark.stat().st_mtime_ns
        return None

    before = last_failure()
    return lambda: last_failure() == before and container.failure_mark.parent.exists()
