"""A fleet as `make up` configures it, and the trials' own record of when they ran."""

import compileall
import json
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tests.format_support.release import COMMITS, extract_release
from tests.harness import ROOT, Fleet

LAST_RELEASE = f"nasq at {COMMITS[2]}"
CODE = Path(__file__).with_name("code")
X = {"x": {"type": "float", "low": 0, "high": 1}}


@contextmanager
def redis_alone() -> Iterator[Fleet]:
    with tempfile.TemporaryDirectory(prefix="nasq-") as name, closing(Fleet(Path(name))) as fleet:
        fleet.env["STAMPS"] = str(fleet.folder / "stamps")
        del fleet.env["OMP_NUM_THREADS"]
        yield fleet


def use_last_release(fleet: Fleet) -> None:
    """Make the fleet's commands run the last release."""
    (source := fleet.folder / "release").mkdir()
    extract_release(ROOT, COMMITS[2], source)
    compileall.compile_dir(source / "nasq", quiet=1)
    fleet.env["PYTHONPATH"] = str(source)
    fleet.redis.flushdb()  # the fleet's own client has stamped it with today's format


def submit(fleet: Fleet, spec: dict[str, Any]) -> str:
    """Submit a job through the command line, which is the same in every release, and return its id."""
    (fleet.folder / "job.json").write_text(json.dumps(spec, default=str))
    return fleet.nasq("submit", "job.json").out().strip()


def job(body: str, trials: int, parallel: int, block: dict[str, Any], **more: Any) -> dict[str, Any]:
    search = {"max_trial_count": trials, "max_parallel_trial_count": parallel}
    return {
        "code": CODE,
        "metric": {"name": "score"},
        "algorithm": "random",
        "space": X,
        "search": {**search, "job": {"function": f"{body}:trial", **block}},
        **more,
    }


def stamps(fleet: Fleet) -> np.ndarray:
    """A row for each trial, in the order that they ended: its start and its end."""
    rows = np.loadtxt(fleet.env["STAMPS"])
    return rows[rows[:, 1].argsort()]


def rate(ends: np.ndarray) -> float:
    """Trials a second, after the first of these."""
    return float((len(ends) - 1) / (ends[-1] - ends[0]))
