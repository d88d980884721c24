"""Early stopping by a model: what a decision costs the coordinator, and how busy 64 slots are kept."""

import base64
import json
import os
import random
import secrets
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil

import nasq
from benchmarks.overhead.code.curve import STEPS, value
from benchmarks.overhead.rig import X, job, redis_alone, stamps
from nasq.coordinator.proposer import Proposer
from nasq.ledger.commands.worker import Renewal
from nasq.model.history import HistoryCursor, StoredOutlook
from nasq.model.lease import Lease
from nasq.model.members import Member
from nasq.model.outbox import Outbox
from nasq.model.progress import Outcome, Progress
from nasq.model.stopping import SearchOrders, TrialOrder
from nasq.policies.result import Result
from nasq.policies.stopping.rungs import is_due, steps_to_keep
from nasq.policies.thinned_curve import CurveReport
from nasq.queue.app import lists_of
from tests.harness import Fleet

Figures = dict[str, float]

_SLOTS = 64
_WORKER = Member(id="w", name="w", host="w", fleet="", tools=["custom"], slots=_SLOTS, lease_seconds=3600)
_WARM_UP_SECONDS, _SECONDS = 30, 120
_DECISIONS = 400


def _spec() -> dict[str, Any]:
    widths = {"type": "repeat", "min": 1, "max": 4, "of": [16, 32, 48, 64, 96]}
    spec = job("curve", 10**6, _SLOTS, {}, algorithm="bayes", space=X | {"widths": widths})
    spec["search"]["early_stopping"] = True
    return spec


class _Attempt:
    """Makes a worker's calls to the ledger for one attempt, and runs nothing. A step counts as a second."""

    def __init__(self, fleet: Fleet, lease: Lease) -> None:
        self._ledger, self.lease = fleet.ledger.worker, lease
        self.step, self._judged_step = int(lease.curve_step or 0), lease.judged_step

    @property
    def is_due(self) -> bool:
        return 0 < self.step < STEPS and is_due(self.step, self._judged_step)

    def renew(self) -> Renewal:
        renewal = self._ledger.renew(self.lease, self._progress(), _WORKER.lease_seconds)
        self._judged_step = renewal.judged_step
        return renewal

    def finish(self) -> Outbox:
        outcome = Outcome(cause="suspended")  # the ledger knows if the trial is stopped instead
        if self.step == STEPS:
            outcome = Outcome(cause="succeeded", score=-value(self.lease.params, STEPS))
        return self._ledger.finish(self.lease, self._progress(), outcome, _WORKER.store)[1]

    def _progress(self) -> Progress:
        points = tuple(
            (step, value(self.lease.params, step)) for step in steps_to_keep(range(1, self.step + 1))
        )
        curve, last = CurveReport(points, self.step, True, self.is_due), points[-1][1]
        return Progress(curve=curve, result=Result({"score": last}), value=last, step=self.step)


def _claim(fleet: Fleet, job: str, trial: int) -> _Attempt | None:
    lease = fleet.connection.outboxes.claim(job, trial, 0, _WORKER, secrets.token_hex(8))
    if isinstance(lease, Lease):
        return _Attempt(fleet, lease)
    return None


def _claim_all(fleet: Fleet, submitted: nasq.Job) -> list[_Attempt]:
    due = fleet.redis.zrange(f"nasq:job:{submitted.id}:due:search", 0, -1)
    attempts = (_claim(fleet, submitted.id, int(trial)) for trial in due)
    return [attempt for attempt in attempts if attempt]


def _fill(fleet: Fleet, submitted: nasq.Job, trials: int) -> None:
    """Give a job a history quickly: random architectures, of which a tenth run to their ends."""
    rng, ledger, cursor = random.Random(0), fleet.ledger.coordinator, HistoryCursor()
    space = submitted.spec.space
    while cursor.results < trials:
        attempts, orders = _claim_all(fleet, submitted), []
        for attempt in attempts:
            attempt.step = rng.choice([2, 2, 3, 4, 4, 8, 16, 32, 64, STEPS])
            attempt.renew()
            final, rest = value(attempt.lease.params, STEPS), STEPS - attempt.step
            bounds = {"value": final, "low": final - 0.01, "high": final + 0.01, "score": -final}
            outlook = StoredOutlook(**bounds, final_step=STEPS, remaining_seconds=rest, seconds=STEPS)
            seen = {"trial": attempt.lease.trial, "state": "running", "attempts": 1}
            orders.append(TrialOrder.model_validate(seen | {"outlook": outlook, "stop": "stopped early"}))
        page = ledger.history(submitted.id, cursor)
        assert page.search
        next = [space.sample(rng) for _ in range(2 * _SLOTS)]
        ledger.decide(submitted.id, SearchOrders(trials=orders, next=[*next]), page, page.search)
        for attempt in attempts:
            attempt.finish()
        cursor = page.cursor
    # Steps count as seconds, but these attempts took none.
    for trial in fleet.redis.zrange(f"nasq:job:{submitted.id}:in:succeeded", 0, -1):
        fleet.redis.hset(f"nasq:job:{submitted.id}:trial:{int(trial)}", "seconds", STEPS)


def _decision_costs(trials: int) -> Figures:
    """A decision follows each arrival at a rung. Its cost includes reading and writing the ledger."""
    with redis_alone() as fleet:
        fleet.redis.config_set("appendfsync", "no")
        submitted = fleet.client.submit(_spec())
        _fill(fleet, submitted, trials)
        proposer, running, costs, of_redis = Proposer(fleet.ledger), list[_Attempt](), [], 0.0
        server = psutil.Process(fleet.server.pid)
        while len(costs) <= _DECISIONS:
            running += _claim_all(fleet, submitted)
            attempt = running.pop(0)
            attempt.step += 1
            while attempt.step < STEPS and not attempt.is_due:
                attempt.step += 1
            if attempt.step == STEPS:
                attempt.finish()
            else:
                attempt.renew()
            began, redis_began = time.process_time(), sum(server.cpu_times()[:2])
            proposer.propose(submitted.id)
            costs.append(1000 * (time.process_time() - began))
            if len(costs) > 1:
                of_redis += sum(server.cpu_times()[:2]) - redis_began
            if attempt.renew().status == "keep":
                running.append(attempt)
            else:
                attempt.finish()
        assert "sampler" not in submitted.summary().doubts
    first, *later = costs
    return {
        "mean CPU ms a decision": statistics.fmean(later),
        "median": statistics.median(later),
        "most": max(later),
        "Redis's mean": 1000 * of_redis / len(later),
        "the first, which reads the whole history": first,
    }


def decision() -> Figures:
    """Each size has a process of its own, whose BLAS has one thread, as a coordinator's does."""
    figures = {}
    for trials in (2000, 20_000):
        command = [sys.executable, "-m", __name__, str(trials)]
        costs = json.loads(subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}))
        figures |= {f"{trials} trials, {name}": cost for name, cost in costs.items()}
    return figures


def _train(fleet: Fleet, attempt: _Attempt, spans: list[tuple[float, float]], done: threading.Event) -> None:
    """Take steps until the trial ends or is told to stop. The step that is then under way is lost."""
    while attempt.step < STEPS and not done.is_set():
        began, pause = time.monotonic(), 0.025
        while attempt.is_due and time.monotonic() < began + 1:  # a worker asks ever less often
            renewal = attempt.renew()
            fleet.connection.send(renewal.outbox)
            if renewal.status != "keep":
                return
            time.sleep(min(pause, max(began + 1 - time.monotonic(), 0)))
            pause = max(pause, 0.3 * (time.monotonic() - began))
        time.sleep(max(began + 1 - time.monotonic(), 0))
        attempt.step += 1
        spans.append((began, began + 1))


def _simulated_slot(fleet: Fleet, spans: list[tuple[float, float]], done: threading.Event) -> None:
    lists = [key for queue in (_WORKER.own_queue, *_WORKER.queues) for key in lists_of(queue)]
    while not done.is_set():
        found = fleet.redis.brpop(lists, 1)
        if found:
            message = json.loads(base64.b64decode(json.loads(found[1])["body"]))[1]
            attempt = _claim(fleet, message["job"], message["trial"])
            if attempt:
                _train(fleet, attempt, spans, done)
                if not done.is_set():
                    fleet.connection.outboxes.apply(attempt.finish(), caller=_WORKER)


def _watch(fleet: Fleet, coordinator: int) -> tuple[float, float, Figures]:
    """Let a job run. Return when the measurement began and ended, and what the coordinator did."""
    submitted = fleet.client.submit(_spec())
    time.sleep(_WARM_UP_SECONDS)

    def so_far() -> np.ndarray:
        decisions = int(fleet.redis.hget(f"nasq:job:{submitted.id}", "batches") or 0)
        return np.array([time.monotonic(), sum(psutil.Process(coordinator).cpu_times()[:2]), decisions])

    before = so_far()
    time.sleep(_SECONDS)
    after = so_far()
    time.sleep(1.5)  # for the steps that are under way
    summary = submitted.summary()
    assert summary.state == "running" and "sampler" not in summary.doubts
    seconds, cpu_seconds, decisions = after - before
    return (
        before[0],
        after[0],
        {
            "decisions a second": decisions / seconds,
            "the coordinator's share of a core, %": 100 * cpu_seconds / seconds,
            "trials": sum(summary.counts["search"].values()),
            "stopped trials": summary.counts["search"].get("stopped", 0),
        },
    )


def _busy(spans: np.ndarray, first: float, last: float) -> Figures:
    """A slot is busy only during steps that are finished and saved."""
    return {"slots busy, %": 100 * np.diff(spans.clip(first, last)).sum() / (_SLOTS * (last - first))}


def simulated_slots() -> Figures:
    spans: list[tuple[float, float]] = []
    done = threading.Event()
    with redis_alone() as fleet, ThreadPoolExecutor(_SLOTS) as pool:
        coordinator = fleet.coordinator()
        fleet.ledger.scheduler.heartbeat(_WORKER)
        slots = [pool.submit(_simulated_slot, fleet, spans, done) for _ in range(_SLOTS)]
        try:
            first, last, figures = _watch(fleet, coordinator.pid)
        finally:
            done.set()
        for slot in slots:
            slot.result()
    return _busy(np.array(spans), first, last) | figures


def real_slots() -> Figures:
    with redis_alone() as fleet:
        coordinator = fleet.coordinator()
        fleet.worker("only", slots=_SLOTS)
        first, last, figures = _watch(fleet, coordinator.pid)
        return _busy(stamps(fleet), first, last) | figures


if __name__ == "__main__":
    print(json.dumps(_decision_costs(int(sys.argv[1]))))
