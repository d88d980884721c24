"""One search by one tuner, through its real processes, until they have used a given CPU time."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.cost.real.code.space import EPOCHS, SPACE
from benchmarks.cost.real.cpu_clock import CpuClock
from benchmarks.cost.real.results import Model, Result

SLOTS = 2
_CODE = Path(__file__).with_name("code")
_ROOT = Path(__file__).parents[3]
_POLL_SECONDS = 0.1
_ISOLATED = [
    *("unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"),
]
"""Ray looks for a route to the outside when it starts. Killing this command ends every process below it."""


def _job(seed: int) -> dict[str, Any]:
    """Like the other tuners, nasq is told the trials' length and not the budget."""
    return {
        "code": str(_CODE),
        "metric": {"name": "accuracy", "goal": "maximize"},
        "seed": seed,
        "space": SPACE,
        "search": {
            "max_trial_count": 100_000,
            "max_parallel_trial_count": SLOTS,
            "early_stopping": {"max_step": EPOCHS},
            "job": {"tool": "pytorch", "function": "training:on_nasq", "preload": ["training"]},
        },
    }


def _prepare(tuner: str, seed: int, folder: Path) -> tuple[list[str], dict[str, str]]:
    """Return a search's command and environment."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("NASQ_")}
    env |= {"EPOCH_LOG": str(folder / "epochs.jsonl"), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    Path(env["EPOCH_LOG"]).touch()
    if tuner == "nasq":
        (folder / "job.json").write_text(json.dumps(_job(seed)))
        env |= {"PYTHONPATH": str(_ROOT), "NASQ_HOME": str(folder / "home")}
        return [sys.executable, "-m", "nasq", "run", "job.json", "--slots", str(SLOTS)], env
    env |= {"PYTHONPATH": f"{_CODE}{os.pathsep}{_ROOT}", "TMPDIR": str(folder)}
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(folder), "HOME": str(folder)}
    return [sys.executable, str(_CODE / "peer.py"), tuner, str(SLOTS), str(seed)], env


def _run(command: list[str], env: dict[str, str], folder: Path, budget: float) -> np.ndarray:
    """Run a command until it has used the budget. Return rows of the time of day and the CPU time by then."""
    readings = [(time.time(), 0.0)]
    with closing(CpuClock()) as clock, (folder / "output.log").open("wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen([*_ISOLATED, *command], cwd=folder, env=env, **streams)
        try:
            while readings[-1][1] < budget:
                if process.poll() is not None:
                    raise click.ClickException(f"the search has ended early; see {log.name}")
                time.sleep(_POLL_SECONDS)
                readings.append((time.time(), clock.seconds()))
        finally:
            process.kill()
            process.wait()
    return np.array(readings)


def search(tuner: str, seed: int, budget: float, folder: Path) -> Result:
    """Search in an empty folder, whose path must be short enough for Ray's sockets."""
    times, used = _run(*_prepare(tuner, seed, folder), folder, budget).T
    epochs, models = [], []
    for entry in map(json.loads, (folder / "epochs.jsonl").read_text().splitlines()):
        seconds = float(np.interp(entry["time"], times, used))
        if seconds >= budget:
            continue
        epochs.append(entry)
        if "test" in entry:
            models.append(Model(round(seconds, 1), round(entry["validation"], 3), round(entry["test"], 2)))
    return Result(
        library=f"{tuner} {version(tuner)}, torch {version('torch')}",
        budget=budget,
        wall_seconds=round(float(times[-1] - times[0])),
        training_seconds=round(sum(entry["seconds"] for entry in epochs), 1),
        trials=sum(entry["epoch"] == 1 for entry in epochs),
        epochs=len(epochs),
        models=sorted(models),
    )
