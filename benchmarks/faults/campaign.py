"""One run: keeping three jobs at work, striking faults, and gathering the evidence."""

import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from random import Random
from typing import Any

import nasq
from benchmarks.faults.history import append_only_file, history
from benchmarks.faults.journal import journal
from benchmarks.faults.kinds import OF_A_WORKER, OF_THE_FLEET, Kind
from benchmarks.faults.rig import EVERY, LARGEST_SIZE, PARALLEL, SLOTS, TOP_N, WORKERS, Rig

_CALM_SECONDS = 120
"""A job that makes no progress for this long after the last fault is stuck."""
_SUSPENDING_TRIALS_TAKE = 4
"""The search trials of a job that suspends them take about so many times as long as those of the others."""


def episodes(rng: Random, together: float) -> Iterator[list[Kind]]:
    """Every kind in each pass. This share of the faults of the fleet comes together with one of a worker."""
    while True:
        of_workers = rng.sample(OF_A_WORKER, len(OF_A_WORKER))
        paired = [
            [kind, of_workers.pop()] if of_workers and rng.random() < together else [kind]
            for kind in rng.sample(OF_THE_FLEET, len(OF_THE_FLEET))
        ]
        this_pass = paired + [[kind] for kind in of_workers]
        yield from rng.sample(this_pass, len(this_pass))


class Campaign:
    def __init__(self, rig: Rig, budget: int) -> None:
        self._rig = rig
        self._budget = budget
        self._jobs: list[nasq.Job] = []
        self._trials = 0
        self._faults: list[dict[str, Any]] = []
        self._exits: list[str] = []

    def run(self, seed: int, faults: int, trials: int, together: float) -> dict[str, Any]:
        rng, started = Random(seed), time.monotonic()
        for episode in islice(episodes(rng, together), 10 * faults + trials // 10 + 100):
            every_kind = len({fault["kind"] for fault in self._faults}) == len(OF_A_WORKER + OF_THE_FLEET)
            has_every_job = len(self._jobs) >= 4
            if every_kind and has_every_job and len(self._faults) >= faults and self._trials >= trials:
                break
            self._keep_busy()
            strikes = [(kind, Random(rng.random()), rng.choice(WORKERS)) for kind in episode]
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda strike: self._strike(*strike), strikes))
            self._revive()
            print(f"\r{len(self._faults)} faults, {len(self._jobs)} jobs", end="", file=sys.stderr)
        print(file=sys.stderr)
        self._wait()
        return self._evidence() | {"seconds": time.monotonic() - started}

    def _keep_busy(self) -> None:
        while sum(job.state == "running" for job in self._jobs) < 3:
            turn, budget = len(self._jobs) % 4, self._budget
            if turn == 3:
                budget = max(budget // _SUSPENDING_TRIALS_TAKE, 2 * EVERY)
            replicas = 2 if turn == 1 else 1
            self._jobs.append(self._rig.submit(budget, replicas, measured=turn == 2, suspends=turn == 3))
            self._trials += budget

    def _strike(self, kind: Kind, rng: Random, worker: str) -> None:
        start = time.time()
        if (struck := kind(self._rig, rng, worker)) is not None:
            where = worker if kind in OF_A_WORKER else None
            self._faults.append(
                {"kind": kind.__name__, "worker": where, "start": start, "end": time.time(), **struck}
            )

    def _revive(self) -> None:
        for name, service in list(self._rig.services.items()):
            if service.poll() is not None:
                self._exits.append(f"{name}, with status {service.returncode}")
                self._rig.start(name)

    def _wait(self) -> None:
        last, deadline = None, 0.0
        while (now := [each.counts for job in self._jobs if (each := job.summary()).active]) and (
            now != last or time.monotonic() < deadline
        ):
            if now != last:
                last, deadline = now, time.monotonic() + _CALM_SECONDS
            self._revive()
            time.sleep(0.3)

    def _evidence(self) -> dict[str, Any]:
        rig, models = self._rig, {}
        shown = [json.loads(rig.fleet.nasq("show", job.id, "--json").out()) for job in self._jobs]
        for job, record in zip(self._jobs, shown, strict=True):
            for trial in (each[field] for each in record["train_trials"] for field in ("id", "search_trial")):
                with suppress(nasq.NasqError, FileNotFoundError):
                    folder = job.download(rig.folder / "models" / f"{job.id}-{trial}", trial)
                    models[f"{job.id}:{trial}"] = (folder / "model").read_text()
        return {
            "lease": rig.lease,
            "stall_timeout": rig.stall_timeout,
            "every": EVERY,
            "top_n": TOP_N,
            "parallel": PARALLEL,
            "slots": SLOTS,
            "largest_size": LARGEST_SIZE,
            "jobs": shown,
            "models": models,
            "suspending": [job.id for job in self._jobs if job.spec.search.curve_stopping],
            "with_files": rig.trials_with_checkpoints(),
            "faults": self._faults,
            "exits": self._exits,
            "strays": rig.strays(),
            "booked": [worker.decode() for worker in rig.fleet.redis.hkeys("nasq:busy")],
            "journal": journal(rig.journal),
            "history": history(append_only_file(rig.redis_folder)),
        }
