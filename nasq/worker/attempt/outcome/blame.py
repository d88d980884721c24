"""After a failed attempt, check this machine and gather the evidence on whose fault the failure is."""

import os
import tempfile
import time
from dataclasses import replace

from nasq.errors import NasqError, UnreachableError
from nasq.model.fleet import FleetSnapshot
from nasq.model.lease import Lease
from nasq.model.progress import Outcome
from nasq.policies.blame import FAILURES_IN_DOUBT, Blame, assign_blame, fair_failures
from nasq.scheduling.allocation import allocate
from nasq.scheduling.bookings import Bookings
from nasq.scheduling.eligibility import alternatives
from nasq.worker.assets.job_assets import NotReady
from nasq.worker.attempt.outcome.outcomes import worker_broken
from nasq.worker.context import WorkerContext

_FAILURES = (*FAILURES_IN_DOUBT, "worker_unfit")


def with_blame(context: WorkerContext, lease: Lease, outcome: Outcome) -> Outcome:
    """Return an outcome that says whether its failure is held against this worker. Others are unchanged."""
    if outcome.bars_worker:
        return outcome.model_copy(update={"blame": Blame(context.member.name, "known")})
    if outcome.cause not in _FAILURES or outcome.would_harm_another_worker:
        return outcome
    name, read = context.member.name, context.ledger.read
    if outcome.cause in ("trial_error", "worker_error"):
        fault = _own_fault(context, lease, outcome)
        if fault:
            outcome = worker_broken(f"on worker {name}, {fault}")
    found = context.retry(read.failure_evidence, lease.job, lease.trial)
    if found.failed_on and outcome.cause != "worker_unfit":
        attempts = context.retry(read.attempts, lease.job, lease.trial)
        ends = [(each.workers, each.cause) for each in attempts]
        found = replace(found, failed_on=fair_failures(found.failed_on, ends))
    barred = [each.worker for each in found.tallies.values() if each.is_barred(context.member.lease_seconds)]
    avoided = {name, *found.failed_on, *barred}
    fleet = _fleet_after_heartbeats(context, lease, avoided)
    workers = fleet.available_workers(context.member.fleet)
    booked, one_replica = Bookings.of_fleet(fleet), lease.resources.model_copy(update={"replicas": 1})
    evidence = replace(
        found,
        reason=outcome.reason or "",
        alternatives=[w.name for w in alternatives(lease.resources, workers, avoided)],
        with_free_slots=[w.name for w in workers if allocate(one_replica, [w], booked)],
    )
    return outcome.model_copy(update={"blame": assign_blame(outcome.cause, name, evidence)})


def _fleet_after_heartbeats(context: WorkerContext, lease: Lease, avoided: set[str]) -> FleetSnapshot:
    """Read the fleet, to find workers for the trial other than those named in `avoided`.

    After an outage of Redis, healthy workers count as gone until their next heartbeats. So if only such
    workers could run the trial, wait up to a lease for them.
    """
    own, tries_left = context.member.fleet, context.member.lease_seconds / context.retry_seconds
    while True:
        fleet = context.retry(context.ledger.read.fleet)
        live, gone = fleet.available_workers(own), [each for each in fleet.gone if each.fleet == own]
        may_return = tries_left > 0 and alternatives(lease.resources, live + gone, avoided)
        if not may_return or alternatives(lease.resources, live, avoided) or context.is_stopping():
            return fleet
        tries_left -= 1
        time.sleep(context.retry_seconds)


def _own_fault(context: WorkerContext, lease: Lease, outcome: Outcome) -> str | None:
    """Return what keeps this worker from running any trial of the tool, or None if nothing is found."""
    try:
        python = context.tool_for(lease.resources).python
    except NotReady as error:
        return str(error)
    if not os.access(python, os.X_OK):
        return f"the interpreter {python} is gone or cannot be run"
    if outcome.cause == "worker_error":
        try:
            tempfile.TemporaryFile(dir=context.workspace.folder).close()
            context.artifacts.probe()
        except UnreachableError:
            return None
        except NasqError as error:
            return str(error)
        except OSError as error:
            return f"cannot write to {context.workspace.folder}: {error.strerror}"
    return None
