"""Find which tools this machine can run, and whether each uses MPI or Gloo between ranks."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nasq.errors import last_line
from nasq.launchers.base import Launcher, Transport
from nasq.launchers.mpi import MPI_NAMES, Mpi
from nasq.worker.host.subprocesses import run_briefly

ProbeLevel = Literal["trust", "find", "import"]
"""How a tool's modules are checked. Only importing proves that they work, and it can take seconds."""

_PROBE = (Path(__file__).parents[2] / "runtime" / "probe.py").read_text()
_LAUNCHERS = ("mpiexec", "mpirun", "mpiexec.mpich", "mpiexec.hydra", "mpiexec.openmpi")
_SECONDS = 120


@dataclass(frozen=True)
class Tool:
    """An ML framework that a worker can run: its interpreter, and what connects its ranks (MPI, Gloo)."""

    python: str
    transport: Transport | None = None
    alone: str | None = None
    """Why the tool can run only with one replica, if so."""
    gpu_warning: str | None = None
    """For a job's own environment, which of its frameworks cannot use the GPUs."""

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


def examine(launcher: Launcher, python: str, probe_level: ProbeLevel) -> Tool | Unserved:
    """Check whether the interpreter `python` can run the ML framework that `launcher` starts.

    Return a `Tool` that describes how to run it, or an `Unserved` with the reason why it cannot run.
    """
    modules = () if probe_level == "trust" else launcher.modules
    if not modules and not launcher.transports:
        return Tool(python)
    found = _probe(python, {"modules": modules, "how": probe_level, "transports": launcher.transports})
    if "error" in found and probe_level != "trust":
        return Unserved(f"{python} {found['error']}", broken=not found.get("missing"))
    if not launcher.transports:
        return Tool(python)
    if found.get("gloo"):
        return Tool(python, Transport("gloo"))
    library, first = found.get("mpi4py"), None
    for kind, mpiexec in _mpi_launchers(python):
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


def _probe(python: str, question: dict[str, object]) -> dict[str, Any]:
    """Run `runtime/probe.py` with the interpreter `python`, to learn which modules it has.

    Return the script's JSON answer, which has the key `error` after a failure.
    """
    done = run_briefly([python, "-c", _PROBE, json.dumps(question)], _SECONDS)
    if done is None:
        return {"error": "cannot be asked for its modules: it does not answer"}
    if done.returncode == 0 and done.stdout.strip():
        with suppress(ValueError, TypeError):
            return dict(json.loads(last_line(done.stdout)))
    cause = last_line(done.stderr) or f"status {done.returncode}"
    return {"error": f"cannot be asked for its modules: {cause}"}


def _mpi_launchers(python: str) -> Iterator[tuple[Literal["mpich", "openmpi"], str]]:
    """Yield each mpiexec beside the interpreter and then on PATH, with the kind of MPI that it belongs to."""
    for folder in (str(Path(python).parent), os.environ.get("PATH", os.defpath)):
        for mpiexec in filter(None, (shutil.which(name, path=folder) for name in _LAUNCHERS)):
            done = run_briefly([mpiexec, "--version"], _SECONDS)
            if done is None:
                continue
            if "HYDRA" in done.stdout:
                yield "mpich", mpiexec
            elif "Open MPI" in done.stdout or "OpenRTE" in done.stdout:
                yield "openmpi", mpiexec
