"""What a large fleet costs Redis, beside the last release. Only the workers are simulated."""

import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.overhead.rig import LAST_RELEASE, X, job, redis_alone, submit, use_last_release

Figures = dict[str, float]

_WORKERS = Path(__file__).with_name("simulated") / "workers.py"
_SYSTEMS = {"nasq": "today", LAST_RELEASE: "release"}


def _simulate(system: str, scenario: str, number: int, spec: dict[str, Any]) -> Figures:
    with redis_alone() as fleet:
        if system == LAST_RELEASE:
            use_last_release(fleet)
        fleet.wait_until_ready(fleet.start("coordinator"))
        submit(fleet, spec)
        workers = fleet.start(_WORKERS, _SYSTEMS[system], scenario, number, program=[sys.executable])
        assert workers.wait(600) == 0, workers.err()
        return json.loads(workers.out())


def renewal() -> Figures:
    figures = {}
    for log, printed in (("a new log", 0), ("a long log", 100_000)):
        costs = {
            system: sum(_simulate(system, "renewal", printed, job("empty", 200, 200, {})).values())
            for system in _SYSTEMS
        }
        figures |= {f"{system}, {log}, Redis's CPU ms a second": cost for system, cost in costs.items()}
        figures[f"nasq over the release, {log}"] = costs["nasq"] / costs[LAST_RELEASE]
    return figures


def start() -> Figures:
    figures = {}
    for system in _SYSTEMS:
        costs = {
            waiting: _simulate(system, "start", waiting, job("empty", 10**6, waiting + 8, {"gpus": 1}))
            for waiting in (20, 2000)
        }
        for waiting, parts in costs.items():
            figures |= {f"{system}, {waiting} waiting, {name}": cost for name, cost in parts.items()}
        figures[f"{system}, 2000 over 20"] = sum(costs[2000].values()) / sum(costs[20].values())
    return figures


def busy(slots: int = 2000) -> Figures:
    space = X | {"widths": {"type": "repeat", "min": 1, "max": 4, "of": [16, 32, 48, 64, 96]}}
    spec = job("empty", 10**6, slots, {}, space=space)
    del spec["algorithm"]
    return {
        f"{system}, {name}": value
        for system in _SYSTEMS
        for name, value in _simulate(system, "fleet", slots, spec).items()
    }
