"""The last steps of an attempt, which also apply if it could not run at all."""

import logging
import time
from contextlib import suppress

from nasq._util.timer import RepeatingTimer
from nasq.errors import NasqError, UnreachableError
from nasq.model.lease import Lease
from nasq.model.progress import Outcome, Progress
from nasq.worker.assets.job_assets import NotReady
from nasq.worker.attempt.launch.processes import Interruption
from nasq.worker.attempt.outcome import outcomes
from nasq.worker.attempt.outcome.blame import with_blame
from nasq.worker.context import WorkerContext
from nasq.worker.gang.setup import POLL_SECONDS

log = logging.getLogger(__name__)


def fail_without_running(context: WorkerContext, lease: Lease, error: Exception) -> tuple[Outcome, Progress]:
    """Return the outcome for an `error` that kept an `Attempt` from being built, such as an unreadable spec.

    The result has the same form as that of `Attempt.run`.
    """
    seconds = context.member.lease_seconds

    def renew() -> None:
        with suppress(UnreachableError):  # the worker's heartbeat logs the outage
            context.ledger.worker.renew(lease, Progress(), seconds)

    with RepeatingTimer(context.retry_seconds, renew, at_once=False):
        return conclude(context, lease, outcome_of_error(error, context.member.name, "run it")), Progress()


def conclude(
    context: WorkerContext, lease: Lease, outcome: Outcome, *, has_diverged: bool = False
) -> Outcome:
    """Return the outcome to record once an attempt's programs have ended. Keep renewing its lease.

    `has_diverged` says that the trial's value is NaN or infinite, for which it may have been pruned.
    """
    if outcome.cause == "pruned" and has_diverged and lease.rank == 0:
        elsewhere = with_blame(context, lease, outcomes.diverged("its value was not finite at a rung"))
        if elsewhere.blame:
            outcome = elsewhere
    else:
        outcome = with_blame(context, lease, outcome)
    return _leave_gang(context, lease, outcome)


def _leave_gang(context: WorkerContext, lease: Lease, outcome: Outcome) -> Outcome:
    """End this rank's part in a gang, and return its outcome.

    Rank 0 first waits until the other ranks have ended, because its worker runs their rendezvous program and
    afterwards completes the trial's task in the Celery chord. For a trial with one replica, return `outcome`
    unchanged.
    """
    if not lease.gang:
        return outcome
    outcome = outcomes.of_rank(outcome, lease.rank, context.member.name)
    while lease.rank == 0 and context.retry(context.ledger.worker.report, lease, outcome):
        if context.is_stopping():
            return outcomes.WORKER_STOPPING
        time.sleep(POLL_SECONDS)
    return outcome


def outcome_of_error(error: Exception, worker: str, action: str) -> Outcome:
    """Convert an exception in the worker's own code to the attempt's outcome.

    An UnreachableError (Redis or S3 is unavailable) is raised again. The trial's lease then expires, and
    the trial is requeued.
    """
    if isinstance(error, Interruption):
        return error.outcome
    if isinstance(error, UnreachableError):
        raise error
    if isinstance(error, NotReady):
        return outcomes.asset_broken(f"on worker {worker}, {error}")
    reason = f"worker {worker} could not {action}: {error}"
    if isinstance(error, OSError | NasqError):
        log.error("%s", reason)
    else:
        log.error("%s", reason, exc_info=error)
    return outcomes.worker_error(reason)
