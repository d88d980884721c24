"""Fail the jobs whose `requirements` no worker can install."""

from contextlib import suppress

from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.model.members import Member
from nasq.queue.outbox import OutboxRunner
from nasq.scheduling.allocation import builders
from nasq.spec.trial import TrialJobSpec


def fail_unbuildable_jobs(ledger: Ledger, outboxes: OutboxRunner, fleet: str) -> None:
    """Look at each active job of a fleet once."""
    jobs = [job for job in ledger.read.active(fleet) if job.has_requirements]
    if not jobs:
        return
    snapshot = ledger.read.fleet()
    # After an outage of Redis, healthy workers count as gone until their next heartbeats.
    workers = snapshot.workers(fleet) + [each for each in snapshot.gone if each.fleet == fleet]
    if not any(worker.build_failures for worker in workers):
        return
    for job in jobs:
        with suppress(NoSuchJob):
            for name, stage in ledger.read.spec(job.job).stages().items():
                cause = common_failure(stage, workers, job.started_at)
                if cause:
                    reason = f"{name}.job.requirements: {cause}"
                    outboxes.apply(
                        ledger.coordinator.fail_for_environment(job.job, name, job.started_at, reason)
                    )


def common_failure(stage: TrialJobSpec, workers: list[Member], started_at: int) -> str | None:
    """Say why a stage's environment cannot be built, if every worker that could run the stage has tried."""
    tried = builders(stage, workers)
    if not tried:
        return None
    for worker in tried:
        failure = worker.build_failures.get(stage.environment)
        if not failure or failure.jobs_until < started_at:
            return None
    if len(tried) == 1:
        who = f"worker {tried[0].name} cannot"
    else:
        who = f"none of {len(tried)} workers can"
    return f"{who} install {stage.requirements}: {tried[0].build_failures[stage.environment].cause}"
