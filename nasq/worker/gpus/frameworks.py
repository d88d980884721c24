"""Check that each ML framework can use a worker's GPUs. Most would otherwise silently train on the CPU."""

import json
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nasq.errors import last_line
from nasq.launchers.registry import launchers
from nasq.model.members import Gpu
from nasq.policies.out_of_memory import out_of_memory_error
from nasq.spec.tools import ToolType
from nasq.worker.attempt.launch.env_vars import ALLOCATE_ON_DEMAND
from nasq.worker.containers.container import Container, run_briefly_in
from nasq.worker.gpus.advice import advice
from nasq.worker.gpus.discovery import ask_driver
from nasq.worker.host.probe import Tool

_PROBE = (Path(__file__).parents[2] / "runtime" / "gpu_probe.py").read_text()
_SECONDS = 180
_TOO_SLOW = f"it did not start, or took over {_SECONDS} s"
_COMMON_FRAMEWORKS = ("tensorflow", "torch", "jax")
_NAME_MISSING_LIBRARIES = {"TF_CPP_VMODULE": "dso_loader=1", "TF_CPP_MIN_LOG_LEVEL": "0"}
_GPU_IS_TAKEN = re.compile(r"CUDA_ERROR_OUT_OF_MEMORY|busy or unavailable|DEVICE_UNAVAILABLE")
"""Another program fills the GPU, or has the only context that it allows. JAX only logs the first."""
_ROOM_FOR_A_TEST = 2 * 2**30
"""The free bytes that a test needs for CUDA, cuDNN and XLA, with some left for the GPU's other users."""
_IDLE_USE = 0.1
"""A GPU counts as idle with up to this share of its memory in use, as by a desktop."""


class FrameworkReport(NamedTuple):
    """The frameworks that failed to compute on a worker's GPUs."""

    trouble: dict[str, str]
    """By tool, why its framework cannot use the GPUs."""
    warnings: dict[str, str]
    """For each tool that needs no particular framework, why the installed ones cannot use the GPUs."""
    is_complete: bool = True
    """False if a GPU was too busy for a test, which should then be repeated later."""


class _TestResult(NamedTuple):
    cause: str | None
    is_known: bool = True


def check_frameworks(
    tools: Mapping[ToolType, Tool], gpus: list[Gpu], requirements: str | None = None
) -> FrameworkReport:
    """Run a test computation with each ML framework on the emptiest GPU of each model, and report failures.

    Each test runs in a new process, so this takes seconds. `requirements` is the job's file from which the
    tools' environment was built, if it was.
    """
    used = _memory_in_use(gpus)
    fullest_first = sorted(gpus, key=lambda gpu: used.get(gpu.id, 0), reverse=True)
    one_of_each = {(gpu.accelerator, gpu.memory): gpu for gpu in fullest_first}.values()
    unknown = []

    failures: dict[tuple[str, str], str | None] = {}

    def failure(tool: Tool, module: str) -> str | None:
        key = (tool.trials_python, module)
        if key not in failures:
            failures[key] = first_failure(*key, tool.container)
        return failures[key]

    def first_failure(python: str, module: str, container: Container | None) -> str | None:
        for gpu in one_of_each:
            cause, is_known = _test(python, module, gpu, used.get(gpu.id), container)
            if cause:
                mend = "use an image with a CUDA build that suits this GPU and its driver"
                if requirements or not container:
                    mend = advice(module, python, requirements, platform.machine())
                return f"{module} in {python} cannot use the {gpu.accelerator} GPU: {cause}; {mend}"
            if not is_known:
                unknown.append(gpu)
        return None

    trouble: dict[str, str] = {}
    warnings: dict[str, str] = {}
    for name, tool in tools.items():
        own = [module.partition(".")[0] for module in launchers()[name].modules]
        causes = list(filter(None, (failure(tool, each) for each in own or _COMMON_FRAMEWORKS)))
        if causes and own:
            trouble[name] = "; ".join(causes)
        elif causes:
            warnings[name] = "; ".join(causes)
    return FrameworkReport(trouble, warnings, is_complete=not unknown)


def _memory_in_use(gpus: list[Gpu]) -> dict[str, int]:
    """Return the bytes that processes hold, by the id of each GPU for which the driver tells."""
    if not any(gpu.real for gpu in gpus):
        return {}
    return {info.uuid: info.used for info in ask_driver().devices if info.used is not None}


def _test(python: str, module: str, gpu: Gpu, used: int | None, container: Container | None) -> _TestResult:
    """Test one framework on one GPU, of whose memory `used` bytes are in use.

    On a GPU that is nearly full, the framework only has to find it. That still shows one that would silently
    train on the CPU.
    """
    computes = _has_room(gpu, used)
    depth = "compute" if computes else "look"
    cause, errors = _probe(python, module, gpu, depth, container)
    if not cause:
        return _TestResult(None, is_known=computes)
    used_after = _memory_in_use([gpu]).get(gpu.id)  # a trial may have started meanwhile
    is_crowded = max(used or 0, used_after or 0) > _IDLE_USE * (gpu.memory or 0)
    was_busy = (
        _GPU_IS_TAKEN.search(errors)
        or out_of_memory_error(errors, is_crowded=is_crowded)
        or (is_crowded and cause == _TOO_SLOW)
        or (computes and not _has_room(gpu, used_after))
    )
    if was_busy:
        return _TestResult(None, is_known=False)
    return _TestResult(cause)


def _has_room(gpu: Gpu, used: int | None) -> bool:
    if used is None or not gpu.memory:
        return True
    return gpu.memory - gpu.reserved - used >= min(_ROOM_FOR_A_TEST, gpu.memory // 2)


def _probe(
    python: str, module: str, gpu: Gpu, depth: str, container: Container | None
) -> tuple[str | None, str]:
    """Run `runtime/gpu_probe.py`. Return why the framework failed, or None, and all that it has logged."""
    as_for_a_trial = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": gpu.device}
    env = ALLOCATE_ON_DEMAND | _NAME_MISSING_LIBRARIES | as_for_a_trial
    done = run_briefly_in(container, [python, "-c", _PROBE, module, depth], _SECONDS, env)
    if done is None:
        return _TOO_SLOW, ""
    cause = _crash(done.stderr) or f"its test ended with status {done.returncode}"
    with suppress(ValueError):
        cause = json.loads(last_line(done.stdout))
    missing = re.findall(r"Could not load dynamic library '(libcu[^']+)'", done.stderr)
    if cause and missing:
        cause += f", since it cannot load {', '.join(dict.fromkeys(missing))}"
    return cause, done.stderr


def _crash(errors: str) -> str:
    """Return the message of a process that aborted. Google's logging library prints a stack after it."""
    fatal = re.findall(r"^F\d{4} [^\]]*\] (.*)", errors, re.MULTILINE)
    message = fatal[-1] if fatal else last_line(errors)
    return message[:300]
