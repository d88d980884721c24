"""Find which tools this machine can run, and whether each uses MPI or Gloo between ranks."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from nasq.errors import last_line
from nasq.launchers.base import Launcher, Transport
from nasq.launchers.mpi import MPI_NAMES, Mpi
from nasq.worker.containers.container import Container, run_briefly_in
from nasq.worker.containers.mpiexec import write_script

ProbeLevel = Literal["trust", "find", "import"]
"""How a tool's modules are checked. Only importing proves that they work, and it can take seconds."""

_PROBE = (Path(__file__).parents[2] / "runtime" / "probe.py").read_text()
_LAUNCHERS = ("mpiexec", "mpirun", "mpiexec.mpich", "mpiexec.hydra", "mpiexec.openmpi")
_SECONDS = 120


@dataclass(frozen=True)
class Tool:
    """An ML framework that a worker can run: its interpreter, and what connects its ranks (MPI, Gloo)."""

    python: str
    """The interpreter that the worker starts. With a `container`, it only runs that container's keeper."""
    transport: Transport | None = None
    alone: str | None = None
    """Why the tool can run only with one replica, if so."""
    gpu_warning: str | None = None
    """For a job's own environment, which of its frameworks cannot use the GPUs."""
    container: Container | None = None

    @property
    def trials_python(self) -> str:
        """The interpreter of the trial's code. For an image without one, it is just the word `python`."""
        if self.container:
            return self.container.python or "python"
        return self.python

    def describe(self) -> str:
        if self.transport:
            through = "Gloo"
            if self.transport.mpiexec:
                through = f"{MPI_NAMES[self.transport.kind]} ({self.transport.mpiexec})"
            if self.transport.kind == "openmpi":
                through += ", on this machine only"
            return f"{self.python}; ranks meet through {through}"
        if self.alone:
            return f"{self.python}, with one replica only: {self.alone}"
        return self.python


@dataclass(frozen=True)
class Unserved:
    """The reason why a worker does not run trials for a tool."""

    cause: str
    broken: bool = False
    """Whether the tool is installed and does not work."""


def examine_image(launcher: Launcher, container: Container) -> Tool | Unserved:
    """Do as `examine`, in a container. One without Python is trusted to have the framework's programs."""
    probe_level: ProbeLevel = "find" if container.python else "trust"
    found = examine(launcher, container.python or "python", probe_level, container)
    if isinstance(found, Unserved):
        return found
    transport = found.transport
    if transport and transport.mpiexec:
        transport = replace(transport, mpiexec=write_script(container, transport.mpiexec))
    return replace(found, python=sys.executable, transport=transport, container=container)


def examine(
    launcher: Launcher, python: str, probe_level: ProbeLevel, container: Container | None = None
) -> Tool | Unserved:
    """Check whether the interpreter `python` can run the ML framework that `launcher` starts.

    Return a `Tool` that describes how to run it, or an `Unserved` with the reason why it cannot run.
    """
    modules = () if probe_level == "trust" else launcher.modules
    if not modules and not launcher.transports:
        return Tool(python)
    question = {"modules": modules, "how": probe_level, "transports": launcher.transports}
    found = _probe(python, question, container)
    if "error" in found and probe_level != "trust":
        return Unserved(f"{python} {found['error']}", broken=not found.get("missing"))
    if not launcher.transports:
        return Tool(python)
    if found.get("gloo"):
        return Tool(python, Transport("gloo"))
    library, first = found.get("mpi4py"), None
    for kind, mpiexec in _mpi_launchers(python, container):
        transport = Transport(kind, mpiexec)
        if library not in MPI_NAMES or library == kind:
            return Tool(python, transport)
        first = first or transport
    if first and probe_level == "trust":  # the program may not be one that uses mpi4py
        return Tool(python, first)
    if first:
        cause = f"mpi4py uses {MPI_NAMES[str(library)]}, but {first.mpiexec} is {MPI_NAMES[first.kind]}'s"
    else:
        cause = f"no mpiexec of MPICH or Open MPI is beside {python} or on PATH"
    if type(launcher) is Mpi and probe_level != "trust":
        return Unserved(cause, broken=bool(first))
    return Tool(python, alone=cause)


def _probe(python: str, question: Mapping[str, object], container: Container | None) -> dict[str, Any]:
    """Run `runtime/probe.py` with the interpreter `python`, to learn which modules it has.

    Return the script's JSON answer, which has the key `error` after a failure.
    """
    done = run_briefly_in(container, [python, "-c", _PROBE, json.dumps(question)], _SECONDS, {})
    if done is None:
        return {"error": "cannot be asked for its modules: it does not answer"}
    if done.returncode == 0 and done.stdout.strip():
        with suppress(ValueError, TypeError):
            return dict(json.loads(last_line(done.stdout)))
    cause = last_line(done.stderr) or f"status {done.returncode}"
    return {"error": f"cannot be asked for its modules: {cause}"}


def _mpi_launchers(
    python: str, container: Container | None
) -> Iterator[tuple[Literal["mpich", "openmpi"], str]]:
    """Yield each mpiexec beside the interpreter and then on PATH, with the kind of MPI that it belongs to."""
    candidates: list[str | None] = list(_LAUNCHERS)  # in an image, PATH begins with the interpreter's folder
    if not container:
        folders = (str(Path(python).parent), os.environ.get("PATH", os.defpath))
        candidates = [shutil.which(name, path=folder) for folder in folders for name in _LAUNCHERS]
    for mpiexec in filter(None, candidates):
        done = run_briefly_in(container, [mpiexec, "--version"], _SECONDS, {})
        if done is None:
            continue
        if "HYDRA" in done.stdout:
            yield "mpich", mpiexec
        elif "Open MPI" in done.stdout or "OpenRTE" in done.stdout:
            yield "openmpi", mpiexec
