"""Keep each job within its deadline and GPU hours, and estimate when it will end."""

import logging
import math
import time
from contextlib import suppress
from functools import lru_cache

from nasq.errors import UnreachableError
from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.members import FleetSnapshot
from nasq.ledger.messages import BudgetFacts
from nasq.policies import budget
from nasq.queue.scheduler import Scheduler
from nasq.scheduling.allocation import capacity
from nasq.scheduling.eligibility import unbarred
from nasq.spec.job import NasJobSpec
from nasq.spec.stages import stages_of

log = logging.getLogger(__name__)

_ESTIMATE_EVERY_SECONDS = 3
_LONGEST_ESTIMATE_SECONDS = 10**9


class Planner:
    """Gives the budget policy (`policies/budget.py`) the facts about each job, and carries out its plans."""

    def __init__(self, ledger: Ledger, scheduler: Scheduler, fleet: str) -> None:
        self._ledger = ledger
        self._scheduler = scheduler
        self._fleet = fleet
        self._spec = lru_cache(maxsize=256)(lambda job, started_at: ledger.read.spec(job))
        self._estimated_at = -math.inf

    def plan_all(self) -> None:
        """Plan every job that has a budget. Every few seconds, also estimate the end of every job."""
        estimate = time.monotonic() - self._estimated_at >= _ESTIMATE_EVERY_SECONDS
        active = [each for each in self._ledger.read.active() if each.fleet == self._fleet]
        if not (jobs := [each.job for each in active if estimate or each.has_budget]):
            return
        if estimate:
            self._estimated_at = time.monotonic()
        fleet = self._ledger.read.fleet()
        for job in jobs:
            try:
                with suppress(NoSuchJob):
                    self._plan(job, fleet, estimate)
            except UnreachableError:
                raise
            except Exception:  # one job's trouble must not cost the others their deadlines
                log.exception("Job %s cannot be planned", job)

    def _plan(self, job: str, fleet: FleetSnapshot, estimate: bool) -> None:
        stored = self._ledger.budget.facts(job)
        spec = self._spec(job, stored.started_at)
        facts = _facts(stored, spec, fleet, self._fleet)
        plan = budget.plan(facts) if spec.deadline or spec.max_gpu_hours else budget.Plan()
        if plan != budget.Plan() and (stored.is_running or (stored.has_spared and plan.limit_reached)):
            if reason := plan.limit_reached or plan.stop_sampling:
                log.info(
                    "Job %s %s its %s",
                    job,
                    "reached" if plan.limit_reached else "ends its search for",
                    reason,
                )
            self._scheduler.apply(self._ledger.budget.apply(job, plan, stored))
        if estimate and stored.is_running:
            seconds = budget.eta(facts)
            self._ledger.budget.expect_end(
                job, None if (seconds or 0) > _LONGEST_ESTIMATE_SECONDS else seconds
            )


def _facts(stored: BudgetFacts, spec: NasJobSpec, fleet: FleetSnapshot, fleet_id: str) -> budget.Facts:
    """Add what the job's spec and the workers say to the facts from the ledger."""
    workers, stages = fleet.available_workers(fleet_id), stages_of(spec)
    by_name = {
        name: budget.StageFacts(
            parallel=stage.parallel,
            gpus=stage.job.gpus * stage.job.replicas,
            capacity=capacity(stage.job, unbarred(workers, stored.blamed.get(name, []))),
        )
        for name, stage in stages.items()
    }
    replicas = {str(name): stage.job.replicas for name, stage in stages.items()}
    own_slots = sum(replicas[trial.stage] for trial in stored.open_trials if trial.running)
    return budget.Facts(
        seconds_elapsed=max(stored.seconds_elapsed, 0),
        seconds_left=stored.seconds_left,
        gpu_hours=stored.gpu_hours,
        max_gpu_hours=spec.max_gpu_hours,
        sampling_stopped=stored.sampling_stopped,
        trials_left=stored.trials_left,
        completions=stored.completions,
        search=by_name["search"],
        train=by_name.get("train"),
        frequency=spec.train.frequency if spec.train else None,
        fleet_slots=sum(worker.slots for worker in workers),
        slots_of_others=max(sum(fleet.busy.get(worker.id, 0) for worker in workers) - own_slots, 0),
        open_trials=stored.open_trials,
        top=stored.top,
        search_seconds=stored.search_seconds,
        trainings=stored.trainings,
    )
