"""Fail the jobs with an asset that no worker can prepare."""

from contextlib import suppress

from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.model.members import Member
from nasq.queue.outbox import OutboxRunner
from nasq.scheduling.allocation import builders
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.resources import Asset, data_asset


def fail_jobs_without_assets(ledger: Ledger, outboxes: OutboxRunner, fleet: str) -> None:
    """Look at each active job of a fleet once."""
    jobs = [job for job in ledger.read.active(fleet) if job.has_assets]
    if not jobs:
        return
    snapshot = ledger.read.fleet()
    # After an outage of Redis, healthy workers count as gone until their next heartbeats.
    workers = snapshot.workers(fleet) + [each for each in snapshot.gone if each.fleet == fleet]
    if not any(status.failure for worker in workers for status in worker.preparing.values()):
        return
    for job in jobs:
        with suppress(NoSuchJob):
            spec = ledger.read.spec(job.job)
            for stage in spec.stages():
                reason = common_failure(spec, stage, workers, job.started_at)
                if reason:
                    outboxes.apply(ledger.coordinator.fail_for_asset(job.job, stage, job.started_at, reason))


def common_failure(spec: NasJobSpec, stage: StageName, workers: list[Member], started_at: int) -> str | None:
    """Say why a stage's assets cannot be prepared, if every worker that could run the stage has failed."""
    block = spec.stages()[stage]
    tried = builders(block, workers)
    failed = [worker.failed_asset(block, started_at) for worker in tried]
    if not failed or not failed[0] or None in failed:
        return None
    if len(tried) == 1:
        who = f"worker {tried[0].name} cannot"
    else:
        who = f"none of {len(tried)} workers can"
    asset = failed[0]
    field, value = _as_written(spec, stage, asset)
    return f"{field}: {who} {asset.verb} {value}: {tried[0].preparing[asset.name].failure}"


def _as_written(spec: NasJobSpec, stage: StageName, asset: Asset) -> tuple[str, str]:
    """Return the place in the job file that asks for an asset, and what a message calls it."""
    for name, data in spec.data.items():
        if data.stored and data_asset(data.stored.digest) == asset:
            return f"data.{name}", "it"
    return f"{stage}.job.{asset.kind}", getattr(spec.stages()[stage], asset.kind)
