"""What a large fleet costs Redis, beside the last release. Only the workers are simulated."""

import json
import sys
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.overhead.rig import LAST_RELEASE, X, job, redis_alone, submit, use_last_release
from tests.harness import ROOT

Figures = dict[str, float]

_SIMULATED = Path("benchmarks", "overhead", "simulated")
_SYSTEMS = ("nasq", LAST_RELEASE)


def _simulate(system: str, spec: dict[str, Any], scenario: str, *numbers: int) -> Figures:
    with redis_alone() as fleet:
        tree = ROOT
        if system == LAST_RELEASE:
            use_last_release(fleet)
            tree = Path(fleet.env["PYTHONPATH"])
        fleet.wait_until_ready(fleet.start("coordinator"))
        submit(fleet, spec)
        program = [sys.executable, ROOT / _SIMULATED / "workers.py"]
        workers = fleet.start(tree / _SIMULATED, scenario, *numbers, program=program)
        assert workers.wait(600) == 0, workers.err()
        return json.loads(workers.out())


def renewal() -> Figures:
    figures = {}
    for log, printed in (("a new log", 0), ("a long log", 100_000)):
        costs = {
            system: sum(_simulate(system, job("empty", 200, 200, {}), "renewal", printed).values())
            for system in _SYSTEMS
        }
        figures |= {f"{system}, {log}, Redis's CPU ms a second": cost for system, cost in costs.items()}
        figures[f"nasq over the release, {log}"] = costs["nasq"] / costs[LAST_RELEASE]
    return figures


def start() -> Figures:
    figures = {}
    for gpus, waiting in product((8, 512), (20, 2000)):
        case, spec = f"{gpus} GPUs, {waiting} waiting", job("empty", 10**6, waiting + gpus, {"gpus": 1})
        costs = {system: _simulate(system, spec, "start", waiting, gpus) for system in _SYSTEMS}
        for system, parts in costs.items():
            figures |= {f"{system}, {case}, {name}": cost for name, cost in parts.items()}
        ratio = sum(costs["nasq"].values()) / sum(costs[LAST_RELEASE].values())
        figures[f"nasq over the release, {case}"] = ratio
    return figures


def busy(slots: int = 2000) -> Figures:
    space = X | {"widths": {"type": "repeat", "min": 1, "max": 4, "of": [16, 32, 48, 64, 96]}}
    spec = job("empty", 10**6, slots, {}, space=space)
    del spec["algorithm"]
    return {
        f"{system}, {name}": value
        for system in _SYSTEMS
        for name, value in _simulate(system, spec, "fleet", slots).items()
    }
