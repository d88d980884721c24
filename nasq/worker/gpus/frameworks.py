"""Check that each ML framework can use a worker's GPUs. Most would otherwise silently train on the CPU."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from nasq.errors import last_line
from nasq.launchers.registry import launchers
from nasq.ledger.members import Gpu
from nasq.spec.tools import ToolType
from nasq.worker.attempt.env_vars import ALLOCATE_ON_DEMAND
from nasq.worker.host.probe import Tool
from nasq.worker.host.subprocesses import run_briefly

_PROBE = (Path(__file__).parents[2] / "runtime" / "gpu_probe.py").read_text()
_SECONDS = 180
_COMMON_FRAMEWORKS = ("tensorflow", "torch", "jax")
_NAME_MISSING_LIBRARIES = {"TF_CPP_VMODULE": "dso_loader=1", "TF_CPP_MIN_LOG_LEVEL": "0"}
_GPU_IS_FULL = "CUDA_ERROR_OUT_OF_MEMORY"
"""On a GPU that another program has filled, JAX raises that it finds no device, and only logs this cause."""


class FrameworkReport(NamedTuple):
    """The frameworks that failed to compute on a worker's GPUs."""

    trouble: dict[str, str]
    """By tool, why its framework cannot use the GPUs."""
    warnings: dict[str, str]
    """For each tool that needs no particular framework, why the installed ones cannot use the GPUs."""


def check_frameworks(tools: Mapping[ToolType, Tool], gpus: list[Gpu]) -> FrameworkReport:
    """Run a test computation with each ML framework on one GPU of each model, and report the failures.

    Each test runs in a new process, so this takes seconds.
    """
    one_of_each = {(gpu.accelerator, gpu.memory): gpu for gpu in reversed(gpus)}.values()

    @cache
    def failure(python: str, module: str) -> str | None:
        return next(filter(None, (_probe(python, module, gpu) for gpu in one_of_each)), None)

    report = FrameworkReport({}, {})
    for name, tool in tools.items():
        own = [module.partition(".")[0] for module in launchers()[name].modules]
        if causes := list(filter(None, (failure(tool.python, each) for each in own or _COMMON_FRAMEWORKS))):
            (report.trouble if own else report.warnings)[name] = "; ".join(causes)
    return report


def _probe(python: str, module: str, gpu: Gpu) -> str | None:
    """Test one framework on one GPU. Return why it failed, with advice, or None."""
    env = os.environ | ALLOCATE_ON_DEMAND | _NAME_MISSING_LIBRARIES | {"CUDA_VISIBLE_DEVICES": gpu.id}
    done = run_briefly([python, "-c", _PROBE, module], _SECONDS, env)
    if done is None:
        cause = f"it did not start, or took over {_SECONDS} s"
    else:
        cause = _crash(done.stderr) or f"its test ended with status {done.returncode}"
        with suppress(ValueError):
            cause = json.loads(last_line(done.stdout))
        if cause is None or _GPU_IS_FULL in done.stderr:
            return None
        missing = re.findall(r"Could not load dynamic library '(libcu[^']+)'", done.stderr)
        cause += f", since it cannot load {', '.join(dict.fromkeys(missing))}" if missing else ""
    return f"{module} in {python} cannot use the {gpu.accelerator} GPU: {cause}; {_advice(python, module)}"


def _crash(errors: str) -> str:
    """Return the message of a process that aborted. Google's logging library prints a stack after it."""
    fatal = re.findall(r"^F\d{4} [^\]]*\] (.*)", errors, re.MULTILINE)
    return (fatal[-1] if fatal else last_line(errors))[:300]


def _advice(python: str, module: str) -> str:
    if module == "tensorflow":
        prefix = shlex.quote(str(Path(python).parents[1]))
        recipe = "TENSORFLOW='tensorflow[and-cuda]' sh workers/tools/tensorflow.sh"
        return f"in nasq's repository, run: {recipe} {prefix}"
    return "install a CUDA build that suits this GPU and its driver"
