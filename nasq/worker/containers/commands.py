"""Build each runtime's command line for one container. Does no I/O."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nasq.worker.containers.choice import Mount


@dataclass(frozen=True, kw_only=True)
class Run:
    """One container: what it runs, and what it sees of the host."""

    name: str
    image: str
    command: Sequence[str]
    cwd: str
    mounts: Sequence[Mount]
    """Of two at the same place, the later one counts."""
    gpus: Sequence[str] = ()
    shared_memory: int | None = None
    """The bytes of its own /dev/shm, or None for the host's, through which the ranks of a gang talk."""
    has_hosts_process_ids: bool = False
    """MPI's ranks on one machine find each other's memory by process id."""
    user: tuple[int, int] = (0, 0)
    groups: Sequence[int] = ()
    is_interactive: bool = False


def engine_arguments(runtime: str, run: Run, by_name: Iterable[str]) -> list[str]:
    """Return the arguments with which Docker or Podman creates a container.

    It reads variables from its standard input, and takes those in `by_name` from its own environment.
    """
    words = ["create"]
    if run.is_interactive:
        words.append("--interactive")  # the keeper looks for it in this place
    words += [f"--name={run.name}", "--pull=never", "--network=host", f"--workdir={run.cwd}"]
    if run.has_hosts_process_ids:
        words.append("--pid=host")
    else:
        words.append("--init")  # as process 1, the command would ignore signals that it does not handle
    words += ["--entrypoint=", "--no-healthcheck", "--log-driver=none", "--stop-timeout=0", "--pids-limit=-1"]
    words.append("--security-opt=label=disable")  # or SELinux keeps it from the mounts
    words.append(f"--user={run.user[0]}:{run.user[1]}")
    words += [f"--group-add={group}" for group in run.groups]
    if run.shared_memory:
        words.append(f"--shm-size={run.shared_memory}")
    else:
        words.append("--ipc=host")
    if runtime == "podman":
        words += [f"--device=nvidia.com/gpu={gpu}" for gpu in run.gpus]
    elif run.gpus:
        words.append(f'--gpus="device={",".join(run.gpus)}"')
    words += ["--env-file=/dev/stdin", *(f"--env={name}" for name in by_name)]
    return [*words, *_mount_options(run.mounts), run.image, *run.command]


def apptainer_arguments(run: Run, workdir: str) -> list[str]:
    """Return the arguments with which Apptainer runs a container. `workdir` will hold its /tmp and HOME."""
    words = ["--silent", "exec", "--contain", "--cleanenv", "--no-eval", "--writable-tmpfs"]
    words += ["--no-mount=hostfs,cwd", f"--workdir={workdir}", f"--pwd={run.cwd}"]
    if not run.has_hosts_process_ids:
        words.append("--pid")
    if run.user[0] == 0:
        words.append("--no-privs")
    mounts = list(run.mounts)
    if run.shared_memory:
        words.append("--ipc")
    else:
        mounts.append(Mount.at_same_path("/dev"))  # it refuses to mount /dev/shm alone
    if run.gpus:
        words.append("--nv")
    return [*words, *_mount_options(mounts), run.image, *run.command]


def _mount_options(mounts: Sequence[Mount]) -> list[str]:
    """Return a `--mount` for each place, parents first. All three runtimes read its value as CSV."""
    options = []
    for inside, mount in sorted({each.inside: each for each in mounts}.items()):
        fields = ["type=bind", f"source={mount.source}", f"destination={inside}"]
        if mount.is_read_only:
            fields.append("readonly")
        line = io.StringIO()
        csv.writer(line).writerow(fields)
        options.append("--mount=" + line.getvalue().removesuffix("\r\n"))
    return options
