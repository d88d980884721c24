"""How much a job's sampler, messages and waiting trials delay other jobs, beside the last release."""

import time
from collections.abc import Callable
from typing import Any

import psutil

from benchmarks.overhead.rig import LAST_RELEASE, job, redis_alone, submit, use_last_release
from tests.harness import Fleet, until

Figures = dict[str, float]

_WINDOW_SECONDS = 20


def _sleeping(seconds: float, **more: Any) -> dict[str, Any]:
    command = ["sh", "-c", f"sleep {seconds}; echo {{x}}"]
    return {"function": None, "command": command, "metric_patterns": {"score": "(.+)"}, **more}


def _start(fleet: Fleet, *arguments: object) -> psutil.Process:
    return psutil.Process(fleet.wait_until_ready(fleet.start(*arguments)).pid)


def _completions(fleet: Fleet, id: str) -> int:
    return int(fleet.redis.hget(f"nasq:job:{id}", "completions") or 0)


def _parked(fleet: Fleet, id: str) -> int:
    return int(fleet.redis.zcard(f"nasq:job:{id}:pending:search"))


def _rate(fleet: Fleet, *ids: str) -> float:
    before = sum(_completions(fleet, id) for id in ids)
    time.sleep(_WINDOW_SECONDS)
    return (sum(_completions(fleet, id) for id in ids) - before) / _WINDOW_SECONDS


def _neighbour(fleet: Fleet) -> Figures:
    """One-second trials on 2 slots of their own, first alone and then beside empty trials on 2 others."""
    _start(fleet, "coordinator")
    for tool in ("custom", "tensorflow"):
        _start(fleet, "worker", "--slots", 2, "--tools", tool)
    slow = submit(fleet, job("empty", 10**6, 2, _sleeping(1, tool="tensorflow"), algorithm="bayes"))
    until(lambda: _completions(fleet, slow) >= 4)
    alone = _rate(fleet, slow)
    space = {f"x{index or ''}": {"type": "float", "low": 0, "high": 1} for index in range(100)}
    quick = submit(fleet, job("empty", 10**6, 32, {}, algorithm="bayes", space=space))
    until(lambda: _completions(fleet, quick) >= 300, 600, pause=0.5)
    beside = _rate(fleet, slow)
    return {"rate beside the quick job over that alone": beside / alone}


def _two_jobs(fleet: Fleet) -> Figures:
    """Two jobs of empty trials share 2 slots, so that the scheduler chooses every trial."""
    _start(fleet, "coordinator")
    _start(fleet, "worker", "--slots", 2, "--tools", "custom")
    ids = [submit(fleet, job("empty", 10**6, 4, {})) for _ in range(2)]
    until(lambda: _completions(fleet, ids[1]) >= 10)
    return {"empty trials a second, of two jobs together": _rate(fleet, *ids)}


def _after_cancel(fleet: Fleet) -> Figures:
    """A job of one trial, behind 6,000 queued trials of jobs that were cancelled."""
    _start(fleet, "coordinator")
    for _ in range(12):
        id = submit(fleet, job("empty", 500, 500, {}))
        until(lambda: fleet.redis.llen("nasq.custom.cpu:9") >= 500)
        fleet.nasq("cancel", id)
    id = submit(fleet, job("empty", 1, 1, {}))
    _start(fleet, "worker", "--slots", 2, "--tools", "custom")
    began = time.monotonic()
    until(lambda: _completions(fleet, id), 600)
    return {"seconds until a job ends behind 6,000 cancelled trials": time.monotonic() - began}


def _parking(fleet: Fleet) -> Figures:
    """The CPU that a worker and Redis spend on reading trials that must wait for the worker's only GPU."""
    _start(fleet, "coordinator")
    worker = _start(fleet, "worker", "--slots", 2, "--tools", "custom", "--gpus", 0)
    processes = [psutil.Process(fleet.server.pid), worker, *worker.children()]
    figures = {}
    for count in (100, 400):
        before = sum(sum(each.cpu_times()[:2]) for each in processes)
        id = submit(fleet, job("empty", count, count, _sleeping(600, gpus=1)))
        until(lambda id=id, count=count: _parked(fleet, id) == count - 1, 600, pause=0.1)
        figures[f"CPU seconds to park {count} trials"] = (
            sum(sum(each.cpu_times()[:2]) for each in processes) - before
        )
        fleet.nasq("cancel", id)
        fleet.nasq("wait", id, status=1)
    return figures


def _beside_last_release(*scenarios: Callable[[Fleet], Figures]) -> Figures:
    figures = {}
    for scenario in scenarios:
        for system in ("nasq", LAST_RELEASE):
            with redis_alone() as fleet:
                if system == LAST_RELEASE:
                    use_last_release(fleet)
                figures |= {f"{system}, {name}": value for name, value in scenario(fleet).items()}
    return figures


def neighbour() -> Figures:
    return _beside_last_release(_neighbour)


def backlog() -> Figures:
    return _beside_last_release(_after_cancel, _parking, _two_jobs)
