"""Build a trial's environment variables. Does no I/O."""

import os
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path

from nasq.launchers.base import Launch, Request

_FLEET_PREFIXES = ("NASQ_", "CELERY_", "FLOWER_", "_MP_FORK_")
_THREAD_COUNTS = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
"""OpenBLAS, MKL and PyTorch read OMP_NUM_THREADS."""
_SYSTEM_FOLDERS = ("/bin", "/usr/bin", "/usr/local/bin")
_MAX_VARIABLE_BYTES = 131_072
"""Linux starts no program with a longer variable, counting its name, the `=` and a final zero byte."""
ALLOCATE_ON_DEMAND = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""Without these variables, TensorFlow takes all of a GPU's memory as it starts, and JAX takes 75%."""


def inheritance(
    worker_env: Mapping[str, str], withheld: Collection[str], cores: int, slots: int
) -> dict[str, str]:
    """Return the environment variables that trials inherit from their worker, with default thread counts.

    `slots` is how many trials divide the `cores` among them.
    """
    env = {
        name: value
        for name, value in worker_env.items()
        if name not in withheld and not name.upper().startswith(_FLEET_PREFIXES)
    }
    # Each library would otherwise start a thread for every core, in every slot.
    share = {}
    if slots > 1:
        share = thread_counts(max(cores // slots, 1))
    return share | env


def thread_counts(cores: int | None) -> dict[str, str]:
    """Return the variables that make libraries start a thread for each of so many cores, if that is given."""
    if not cores:
        return {}
    return dict.fromkeys(_THREAD_COUNTS, str(cores))


def environment(
    inherited: Mapping[str, str],
    launch: Launch,
    request: Request,
    variables: Mapping[str, str],
    runtime: Path,
) -> dict[str, str]:
    """Return the whole environment of one program.

    Later sources override earlier ones: the launcher's defaults, the worker's variables, the job's `env`,
    `variables`, and the launcher's own variables.
    """
    env = {"PYTHONUNBUFFERED": "1"}
    if request.job.shares_gpu:
        env |= ALLOCATE_ON_DEMAND
    env |= {**launch.defaults, **inherited}
    if not request.job.image:  # which has its own
        env["PATH"] = _search_path(request.python, env.get("PATH", os.defpath))
    env |= {**request.job.env, **variables, **launch.env}
    folders = [str(runtime), f"{runtime}/nasq/runtime/startup", env.get("PYTHONPATH")]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return env


@lru_cache
def _search_path(python: str, path: str) -> str:
    """Return a PATH on which a script finds the tool's programs, as in an activated environment."""
    programs, folders = str(Path(python).parent), path.split(os.pathsep)
    if programs in folders and programs in _SYSTEM_FOLDERS:
        return path
    return os.pathsep.join(dict.fromkeys([programs, *folders]))


def jax_limit(fraction: float | None, given: Collection[str]) -> dict[str, str]:
    """Return the variable that limits JAX to a part of each GPU, unless the user has `given` such a one."""
    if fraction is None or "XLA_PYTHON_CLIENT_MEM_FRACTION" in given or "XLA_CLIENT_MEM_FRACTION" in given:
        return {}
    return {"XLA_PYTHON_CLIENT_MEM_FRACTION": f"{fraction:.4f}"}


def move_to_files(variables: Mapping[str, str], folder: Path) -> tuple[dict[str, str], dict[Path, str]]:
    """Replace `NASQ_PARAMS` or `NASQ_ARGS`, if it is too long, by a `_FILE` variable with a path in `folder`.

    Return the new variables, and the text that the caller must write to each path.
    """
    short, files = dict(variables), {}
    for name, file in (("NASQ_PARAMS", "params.json"), ("NASQ_ARGS", "args.json")):
        if len(name) + len(variables[name]) + 2 > _MAX_VARIABLE_BYTES:  # the JSON is ASCII
            files[folder / file] = short.pop(name)
            short[f"{name}_FILE"] = str(folder / file)
    return short, files
