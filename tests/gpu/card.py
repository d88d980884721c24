"""The GPU under test, as nvidia-smi and NVML report it, and the interpreter that has the frameworks."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pynvml
import pytest

from tests.harness import job_spec

CODE = Path(__file__).with_name("code")
_NAMED = os.environ.get("GPU_PYTHON") or sys.executable
PYTHON = str(Path(shutil.which(_NAMED) or sys.exit(f"GPU_PYTHON: {_NAMED} is not a program")).absolute())
MIB, GIB = 2**20, 2**30


class Card:
    """The first GPU in CUDA_VISIBLE_DEVICES, or else GPU 0."""

    def __init__(self):
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        query = ["--query-gpu=uuid,index,name,memory.total", "--format=csv,noheader,nounits"]
        listed = subprocess.check_output(["nvidia-smi", f"--id={first}", *query], text=True)
        self.uuid, self.index, self.name, mebibytes = listed.strip().split(", ")
        self.memory = int(mebibytes) * MIB
        pynvml.nvmlInit()
        self._handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
        self._used_when_idle = pynvml.nvmlDeviceGetMemoryInfo(self._handle).used

    def used(self):
        """The bytes in use, beyond those that were when the tests began."""
        return pynvml.nvmlDeviceGetMemoryInfo(self._handle).used - self._used_when_idle

    def processes(self):
        """The bytes that each process holds, by its id. In a container, the ids may be the host's."""
        found = pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
        return {process.pid: process.usedGpuMemory for process in found}

    def is_idle(self):
        return not self.processes() and self.used() < 100 * MIB


@cache
def has(framework):
    find = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({framework!r}))"
    return subprocess.run([PYTHON, "-c", find]).returncode == 0


def needs(framework):
    return pytest.mark.skipif(not has(framework), reason=f"{PYTHON} has no {framework}")


FRAMEWORKS = [pytest.param(name, marks=needs(name)) for name in ("torch", "jax")]


def gpu_job(framework, function, count=1, *, args=None, **block):
    """A job that runs `count` trials of a function in `code/`, at once if they fit."""
    tool = "pytorch" if framework == "torch" else "custom"
    job = {"tool": tool, "function": f"on_{framework}:{function}", "gpus": 1, **block}
    return job_spec(count, count, job=job, args=args, code=CODE)
