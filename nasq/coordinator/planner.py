"""Keep each job within its deadline and GPU hours, and estimate when it will end."""

import logging
import math
import time
from dataclasses import replace
from functools import lru_cache

from nasq.errors import UnreachableError
from nasq.ledger import Ledger
from nasq.ledger.commands.budget import BudgetFacts
from nasq.ledger.connection import NoSuchJob
from nasq.model.fleet import FleetSnapshot
from nasq.model.members import WHOLE_GPU, Member
from nasq.policies import budget
from nasq.policies.promotion import top_of
from nasq.queue.outbox import OutboxRunner
from nasq.scheduling.allocation import capacity, gpus_booked
from nasq.scheduling.eligibility import unbarred
from nasq.spec.job import NasJobSpec
from nasq.spec.stages import stages_of

log = logging.getLogger(__name__)

_ESTIMATE_EVERY_SECONDS = 3
_LONGEST_ESTIMATE_SECONDS = 10**9


class Planner:
    """Gives the budget policy (`policies/budget.py`) the facts about each job, and carries out its plans."""

    def __init__(self, ledger: Ledger, outboxes: OutboxRunner, fleet: str) -> None:
        self._ledger = ledger
        self._outboxes = outboxes
        self._fleet = fleet
        self._spec = lru_cache(maxsize=256)(lambda job, revision: ledger.read.spec(job))
        self._estimated_at = -math.inf

    def plan_all(self) -> None:
        """Plan every job that has a budget. Every few seconds, also estimate the end of every job."""
        estimate = time.monotonic() - self._estimated_at >= _ESTIMATE_EVERY_SECONDS
        jobs = [each.job for each in self._ledger.read.active(self._fleet) if estimate or each.has_budget]
        if not jobs:
            return
        if estimate:
            self._estimated_at = time.monotonic()
        fleet = self._ledger.read.fleet()
        for job in jobs:
            try:
                self._plan(job, fleet, estimate)
            except NoSuchJob:
                continue
            except UnreachableError:
                raise
            except Exception:  # one job's trouble must not cost the others their deadlines
                log.exception("Job %s cannot be planned", job)

    def _plan(self, job: str, fleet: FleetSnapshot, estimate: bool) -> None:
        stored = self._ledger.budget.facts(job)
        spec = self._spec(job, stored.revision)
        facts = _facts(stored, spec, fleet, self._fleet)
        if spec.deadline or spec.max_gpu_hours:
            plan = budget.plan(facts)
        else:
            plan = budget.Plan()
        if plan != budget.Plan() and (stored.is_running or (stored.has_spared and plan.limit_reached)):
            if plan.limit_reached:
                log.info("Job %s reached its %s", job, plan.limit_reached)
            elif plan.stop_sampling:
                log.info("Job %s ends its search for its %s", job, plan.stop_sampling)
            if plan.restart_sampling:
                log.info("Job %s has room to search again", job)
            self._outboxes.apply(self._ledger.budget.apply(job, plan, stored))
        if stored.stops_by_model and stored.is_running:
            search_seconds = budget.search_seconds_left(facts)
            if search_seconds is not None:
                self._ledger.budget.limit_search(job, min(search_seconds, _LONGEST_ESTIMATE_SECONDS), stored)
        if estimate and stored.is_running and not stored.is_paused:
            seconds = budget.eta(facts)
            if seconds is not None and seconds > _LONGEST_ESTIMATE_SECONDS:
                seconds = None
            self._ledger.budget.expect_end(job, seconds)


def _facts(stored: BudgetFacts, spec: NasJobSpec, fleet: FleetSnapshot, fleet_id: str) -> budget.Facts:
    """Add what the job's spec and the workers say to the facts from the ledger."""
    workers, stages = fleet.available_workers(fleet_id), stages_of(spec)
    by_name = {
        name: budget.StageFacts(
            parallel=stage.parallel,
            gpus=gpus_booked(stage.job, workers),
            capacity=capacity(stage.job, unbarred(workers, stored.blamed.get(name, [])), fleet.foreign),
        )
        for name, stage in stages.items()
    }
    leaders = {each.id: each for each in stored.leaders}
    frequency, top_size = None, 0
    if spec.train:
        frequency, top_size = spec.train.frequency, spec.train.max_parallel_trial_count
    return replace(
        stored,
        max_gpu_hours=spec.max_gpu_hours,
        measure=by_name.get("measure"),
        search=by_name["search"],
        train=by_name.get("train"),
        frequency=frequency,
        share_of_others=_share_of_others(stored, spec, fleet, workers),
        top=[leaders[id] for id in top_of(stored.candidates, top_size)],
    )


def _share_of_others(
    stored: BudgetFacts, spec: NasJobSpec, fleet: FleetSnapshot, workers: list[Member]
) -> float:
    """Return other jobs' share of the slots, or of the GPUs if this job needs any and that is more."""
    jobs = {str(name): job for name, job in spec.stages().items()}
    own_slots = sum(jobs[trial.stage].replicas for trial in stored.open_trials if trial.running)
    if any(job.gpu_count for job in jobs.values()):
        slots = [(fleet.busy.get(worker.id, 0), worker.slots) for worker in workers]
        loads = {gpu.id: fleet.loads.get(gpu.id, 0) / WHOLE_GPU for worker in workers for gpu in worker.gpus}
        of_gpus = (sum(loads.values()) - stored.gpus_held) / max(len(loads), 1)
    else:
        held = fleet.busy | {w.id: fleet.busy_without_gpus.get(w.id, 0) for w in workers if w.cpu_slots}
        slots, of_gpus = [(held.get(w.id, 0), w.cpu_slots or w.slots) for w in workers], 0
    of_slots = (sum(taken for taken, _ in slots) - own_slots) / max(sum(total for _, total in slots), 1)
    return max(of_slots, of_gpus, 0)
