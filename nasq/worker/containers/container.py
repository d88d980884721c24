"""Turn a program into one that runs in a container."""

import os
import pwd
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from nasq.guard.container import ENV_FILE
from nasq.guard.container_processes import NAME_VARIABLE
from nasq.guard.container_records import remove
from nasq.guard.own_processes import KEEPER
from nasq.launchers.custom import ENTRYPOINT
from nasq.worker.containers.choice import Containers, Mount
from nasq.worker.containers.commands import Run, apptainer_arguments, engine_arguments
from nasq.worker.containers.image import ContainerError, Image
from nasq.worker.containers.variables import WITHOUT_CMA, for_apptainer, for_engine, gpu_variables
from nasq.worker.host.subprocesses import run_briefly


@dataclass(frozen=True)
class Kept:
    """The command of the keeper (`nasq.guard.container`) that runs one program in a container."""

    command: list[str]
    env: dict[str, str] = field(repr=False)
    container: "Container"
    record: Path
    fault_file: Path

    def remove(self) -> None:
        """Remove the container, if its keeper was killed before it could."""
        remove(self.record, self.container.containers.client, wait=True)

    def raise_if_failed(self) -> None:
        """Raise ContainerError if the runtime has failed, and not the program."""
        with suppress(FileNotFoundError):
            words = self.fault_file.read_text("utf-8")
            self.container.failure_mark.touch()
            raise ContainerError(words)


@dataclass(frozen=True, kw_only=True)
class Container:
    """All that a worker needs to run programs in one image."""

    containers: Containers
    image: Image
    records: str
    """The folder of `nasq.guard.container_records`."""
    is_rootless: bool
    """Whether the engine runs without root, so that root in a container is this user outside."""
    python: str | None = None
    """The interpreter inside: the image's own, or that of the job's environment."""
    search_paths: dict[str, str] = field(default_factory=dict)
    """The image's PATH and PYTHONPATH. The job's environment, if it has one, is first on the PATH."""
    mounts: tuple[Mount, ...] = ()
    """The job's environment, if it has one."""

    @property
    def failure_mark(self) -> Path:
        """A file that is touched whenever the runtime fails with this image."""
        return Path(self.image.folder, "failed")

    def keep(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        scratch: Path,
        mounts: Sequence[Mount] = (),
        *,
        in_gang: bool = False,
        uses_mpi: bool = False,
        is_interactive: bool = False,
    ) -> Kept:
        """Return how to run a program inside, with the GPUs in its CUDA_VISIBLE_DEVICES.

        `env` is added to the image's variables. It sees `mounts`, and `scratch`, which has its HOME.

        Raises:
            UnsendableError: The runtime cannot be given one of the variables.
        """
        runtime, name = self.containers.runtime, f"nasq-{secrets.token_hex(8)}"
        workdir, home = str(cwd), scratch / "home"
        home.mkdir(parents=True, exist_ok=True)
        if command[0] == ENTRYPOINT:
            command, workdir = [*self.image.config.entrypoint, *command[1:]], self.image.config.workdir
        user, login = (os.getuid(), os.getgid()), _login_name()
        groups = sorted(set(os.getgroups()) - {os.getgid()})
        if self.is_rootless:
            user, login, groups = (0, 0), "root", []
        mounts = [*self.containers.mounts, *self.mounts, *mounts, Mount.at_same_path(scratch)]
        if runtime == "docker" and user[0]:  # the others add the user themselves
            mounts.append(_passwd(scratch / f"{name}.passwd", login, user, home))
        gpus = list(filter(None, env.get("CUDA_VISIBLE_DEVICES", "").split(",")))
        variables = {**self.search_paths, "HOME": str(home), "USER": login, "LOGNAME": login}
        if in_gang and uses_mpi:
            variables |= WITHOUT_CMA
        variables |= {**env, **gpu_variables(runtime, gpus), NAME_VARIABLE: name}
        run = Run(
            name=name,
            image=self.image.handle,
            command=command,
            cwd=workdir,
            mounts=mounts,
            gpus=gpus,
            shared_memory=None if in_gang else psutil.virtual_memory().total // 2,  # as on the host
            has_hosts_process_ids=in_gang and uses_mpi,
            user=user,
            groups=groups,
            is_interactive=is_interactive,
        )
        if runtime == "apptainer":
            arguments, outside = apptainer_arguments(run, str(scratch)), for_apptainer(variables, os.environ)
        else:
            text, by_name = for_engine(variables)
            arguments, outside = engine_arguments(runtime, run, by_name), {**os.environ, **by_name}
            outside[ENV_FILE] = text
        record, fault_file = Path(self.records, name), scratch / f"{name}.fault"
        keeper = [sys.executable, "-P", "-m", KEEPER, runtime, str(record), str(fault_file)]
        return Kept([*keeper, self.containers.client, *arguments], outside, self, record, fault_file)


def run_briefly_in(
    container: Container | None, command: Sequence[str], seconds: float, variables: Mapping[str, str]
) -> subprocess.CompletedProcess[str] | None:
    """Do as `run_briefly`, in a container or on the host. `variables` are added to those of that place.

    Raises:
        ContainerError: The runtime has failed.
    """
    if not container:
        return run_briefly(command, seconds, {**os.environ, **variables})
    with tempfile.TemporaryDirectory(prefix="nasq-", ignore_cleanup_errors=True) as scratch:
        kept = container.keep(command, variables, Path("/"), Path(scratch))
        done = run_briefly(kept.command, seconds, kept.env)
        kept.raise_if_failed()
    return done


def _login_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "nasq"


def _passwd(file: Path, login: str, user: tuple[int, int], home: Path) -> Mount:
    """Write an /etc/passwd that has the user, whom many libraries look up."""
    file.write_text(f"root:x:0:0::/root:/bin/sh\n{login}:x:{user[0]}:{user[1]}::{home}:/bin/sh\n")
    return Mount(str(file), "/etc/passwd", is_read_only=True)
