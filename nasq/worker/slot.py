"""Handle a trial's message in a slot: claim the trial, run an attempt, and record the outcome."""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

from nasq._util.background import BackgroundExecutor
from nasq.errors import UnreachableError
from nasq.ledger.connection import NoSuchJob
from nasq.model.lease import Gathering, Lease, TrialStatus
from nasq.model.progress import Outcome, Progress
from nasq.queue.events import announce
from nasq.queue.outbox import OutboxRunner
from nasq.spec.job import NasJobSpec
from nasq.worker.artifact_gc import ArtifactCollector
from nasq.worker.attempt.attempt import Attempt
from nasq.worker.attempt.outcome.conclusion import fail_without_running
from nasq.worker.context import WorkerContext
from nasq.worker.gang.setup import POLL_SECONDS

log = logging.getLogger(__name__)

_STILL_QUEUED = TrialStatus(state="queued")


class Slot:
    """Runs one attempt at a time. Each of a worker's pool processes has its own copy."""

    def __init__(self, context: WorkerContext, outboxes: OutboxRunner) -> None:
        self._context = context
        self._retry = context.retry
        self._ledger = context.ledger
        self._member = context.member
        self._outboxes = outboxes
        self._sender = BackgroundExecutor()
        self._collector = ArtifactCollector(context.artifacts, context.member.store, context.ledger.worker)
        self._spec: Callable[[str, int], NasJobSpec] = lru_cache(maxsize=64)(
            lambda job, revision: context.ledger.read.spec(job)
        )

    def run(self, job: str, trial: int, rank: int) -> TrialStatus:
        """Handle a trial's Celery message: claim the trial and run it. Return the trial's status afterwards.

        A worker that is stopping or short of disk space passes the message on to other workers.
        """
        self._outboxes.dispatcher.batch_events()
        # Redis was unreachable until the worker stopped, or the job is gone: the reconciler does the rest.
        with suppress(UnreachableError, NoSuchJob):
            if not self._leave_if_stopping() and not self._context.disks.low_on_space():
                claimed = self._claim(job, trial, rank)
                if isinstance(claimed, TrialStatus):
                    if claimed.state == "stopped":  # while it was suspended, so that no slot got its files
                        self._collector.delete_due_later()
                    return claimed
                return self._run_and_finish(claimed)
            self._outboxes.apply(self._ledger.worker.pass_on(job, trial, self._member))
            while self._context.disks.low_on_space() and not self._context.is_stopping():
                time.sleep(self._context.retry_seconds)  # so that this slot takes no other message
        return _STILL_QUEUED

    def close(self) -> None:
        """Wait for the background threads to finish sending messages and deleting artifacts."""
        self._sender.join()
        self._outboxes.close()
        self._collector.close()

    def _claim(self, job: str, trial: int, rank: int) -> Lease | TrialStatus:
        token = secrets.token_hex(8)
        while True:
            answer = self._retry(self._outboxes.claim, job, trial, rank, self._member, token)
            if not isinstance(answer, Gathering):
                return answer
            self._leave_if_stopping()
            time.sleep(POLL_SECONDS)

    def _run_and_finish(self, lease: Lease) -> TrialStatus:
        """Run the attempt, record its outcome in the ledger, and send the messages that follow from it."""
        name = f"Job {lease.job}, {lease.stage} trial {lease.trial}"
        if lease.gang:
            name += f", rank {lease.rank}"
        log.info("%s: attempt %d starts", name, lease.attempt)
        attempt, outcome, progress = self._run_attempt(lease)
        self._leave_if_stopping()
        finish = (lease, progress, outcome, self._member.store)
        status, outbox, discards = self._retry(self._ledger.worker.finish, *finish)
        if attempt:
            attempt.remove_reports()
        if outbox.is_routine:
            self._sender.submit(partial(self._outboxes.apply, outbox))
        else:
            self._outboxes.apply(outbox, caller=self._member)
        if lease.rank:
            log.info("%s: ended", name)
        elif status.state == "queued":
            log.info("%s: queued again (%s)", name, outcome.cause)
        else:
            log.info("%s: %s", name, status.state)
        if discards:
            self._collector.delete_later(discards)
        return status

    def _run_attempt(self, lease: Lease) -> tuple[Attempt | None, Outcome, Progress]:
        to_flower = partial(announce, self._outboxes.dispatcher.app, self._member, lease.job, lease.trial)
        try:
            spec = self._retry(self._spec, lease.job, lease.revision)
            attempt = Attempt(self._context, lease, spec, to_flower)
        except Exception as error:
            return None, *fail_without_running(self._context, lease, error)
        return attempt, *attempt.run()

    def _leave_if_stopping(self) -> bool:
        """Return whether the worker is stopping. If it is, first remove it from the list of live workers.

        Call this before the slot becomes free, or the scheduler could give the slot to a distributed trial.
        """
        stopping = self._context.is_stopping()
        if stopping:
            self._outboxes.apply(self._ledger.scheduler.leave(self._member))
        return stopping
