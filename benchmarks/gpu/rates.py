"""Run the same trials in a plain loop and through nasq, and compute the rate of each."""

import json
import subprocess
import sys
import tempfile
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from benchmarks.gpu import utilization
from benchmarks.gpu.code.convnet import ARCHITECTURES
from tests.harness import Fleet, until

CODE = Path(__file__).with_name("code")
STEPS = {
    "started": "",
    "called": "Launch",
    "imported": "Import",
    "opened": "Open CUDA",
    "built": "Build",
    "stepped": "First step",
    "returned": "Train",
    "ended": "Exit",
}
"""The times in a trial's record, each with the name of the phase that ends then."""


class Result(NamedTuple):
    trials_a_minute: float
    trials: int
    accuracy: float
    busy: float
    """The GPU's mean utilization, in percent."""
    phases: list[float]
    """The mean seconds that a trial spent in each phase of `STEPS`."""


def counted(at_once: int) -> int:
    """Return how many trials are timed: a multiple of the architectures, and at least three a slot."""
    return len(ARCHITECTURES) * -(-3 * at_once // len(ARCHITECTURES))


def summarize(records: list[dict[str, float]], at_once: int, busy: dict[float, int]) -> Result:
    """Compute the steady rate. The clock starts when `at_once` trials, the warm-up, have ended."""
    start, *timed = sorted(records, key=lambda each: each["ended"])[at_once - 1 : at_once + counted(at_once)]
    return Result(
        60 * len(timed) / (timed[-1]["ended"] - start["ended"]),
        len(timed),
        mean(each["accuracy"] for each in timed),
        mean(percent for at, percent in busy.items() if start["ended"] < at <= timed[-1]["ended"]),
        [mean(each[end] - each[begin] for each in timed) for begin, end in pairwise(STEPS)],
    )


def plain_loop(python: str, gpu: str) -> Result:
    with utilization.sampled(gpu) as busy:
        printed = subprocess.check_output([python, CODE / "convnet.py", str(1 + counted(1))], text=True)
    records = map(json.loads, printed.splitlines())
    return summarize(
        [each | {"started": each["called"], "ended": each["returned"]} for each in records], 1, busy
    )


def through_nasq(python: str, gpu: str, at_once: int, preload: list[str] | bool) -> Result:
    """Run a job on a new fleet, `at_once` trials to the GPU. The GPU stays full until the clock stops."""
    needed = at_once + counted(at_once)
    block = {"tool": "pytorch", "function": "convnet:trial", "gpus": 1 / at_once, "preload": preload}
    spec = {
        "code": CODE,
        "metric": {"name": "accuracy"},
        "algorithm": "grid",
        "space": {"index": {"type": "int", "low": 0, "high": 2 * needed}},
        "search": {"max_trial_count": 2 * needed, "max_parallel_trial_count": at_once, "job": block},
    }
    with tempfile.TemporaryDirectory(prefix="nasq-") as name, closing(Fleet(Path(name))) as fleet:
        del fleet.env["OMP_NUM_THREADS"]
        fleet.env["CUDA_VISIBLE_DEVICES"] = gpu
        fleet.coordinator()
        fleet.worker("box", f"--python=pytorch={python}", slots=None, tools="pytorch")
        job = fleet.client.submit(spec)
        with utilization.sampled(gpu) as busy:
            until(lambda: len(job.trials(state="succeeded")) >= needed or job.state != "running", 3600, 0.5)
        if failed := job.trials(state="failed"):
            sys.exit(f"trial {failed[0].id} failed: {failed[0].reason}")
        if "cold start" in job.logs(1):
            sys.exit(job.logs(1))
        records = [
            each.metrics | {"started": each.started_at.timestamp(), "ended": each.ended_at.timestamp()}
            for each in job.trials(state="succeeded")
        ]
    return summarize(records, at_once, busy)
