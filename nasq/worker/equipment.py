"""What a worker on this machine can offer: its tools, their interpreters and its GPUs."""

import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nasq.errors import InputError, nearest
from nasq.launchers.registry import launchers
from nasq.ledger.members import Gpu
from nasq.spec.tools import ToolType
from nasq.worker.gpus import find_gpus

_FIND = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))"


@dataclass(frozen=True)
class Equipment:
    pythons: dict[ToolType, str]
    """The tools that are served, each with its interpreter."""
    unserved: dict[ToolType, str]
    """The other tools that have a launcher, each with the cause."""
    gpus: list[Gpu]
    accelerator: str | None
    """The name that the user gave to all the GPUs."""

    def options(self) -> list[str]:
        """The options that give `nasq worker` this equipment."""
        return [
            f"--tools={','.join(self.pythons)}",
            *(f"--python={tool}={python}" for tool, python in self.pythons.items()),
            f"--gpus={','.join(gpu.device for gpu in self.gpus)}",
            *([f"--accelerator={self.accelerator}"] if self.accelerator else []),
        ]


def find_equipment(
    tools: Sequence[str] | None = None,
    python: Mapping[str, str] | None = None,
    gpus: Sequence[str] | None = None,
    accelerator: str | None = None,
) -> Equipment:
    """Tools that are named are taken on trust. Otherwise, those are served whose modules can be found."""
    given = {_tool(name, "python"): _interpreter(path) for name, path in (python or {}).items()}
    wanted = None if tools is None else {_tool(name, "tools") for name in tools}
    served, unserved = {}, {}
    for tool, launcher in launchers().items():
        interpreter = given.get(tool, sys.executable)
        if wanted is not None and tool not in wanted:
            unserved[tool] = "it is not among --tools"
        elif wanted is None and not _finds(interpreter, launcher.modules):
            unserved[tool] = f"{interpreter} cannot import {', '.join(launcher.modules)}"
        else:
            served[tool] = interpreter
    cards = find_gpus(gpus, accelerator)
    if accelerator and not cards:
        raise InputError("accelerator: no GPU was found to carry this name; list them with --gpus")
    return Equipment(served, unserved, cards, accelerator)


def _tool(name: str, option: str) -> ToolType:
    if name.lower() not in launchers():
        raise InputError(f"{option}: no launcher for {name!r} is installed; {nearest(name, launchers())}")
    return ToolType(name)


def _interpreter(path: str) -> str:
    if not (found := shutil.which(Path(path).expanduser())):
        raise InputError(f"python: {path} is not a program")
    return str(Path(found).absolute())  # not resolved: a virtual environment's python is a link


def _finds(python: str, modules: Sequence[str]) -> bool:
    if not modules:
        return True
    try:  # from the root, since a folder here may have a module's name
        command = [python, "-c", _FIND, *modules]
        return subprocess.run(command, cwd="/", capture_output=True, timeout=60).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
