"""Keeping a lease while its attempt runs, and hearing when the attempt must stop."""

import time

from nasq._util.timer import RepeatingTimer
from nasq.errors import UnreachableError
from nasq.ledger.messages import Lease, Outcome, Progress
from nasq.ledger.worker_ops import LeaseStatus
from nasq.worker.attempt.capture import Capture
from nasq.worker.attempt.monitor import Interruption
from nasq.worker.attempt.outcome import DISMISSED, HANDED_BACK, STOPPED
from nasq.worker.attempt.rungs import RungTracker
from nasq.worker.context import WorkerContext

LIVE_TAIL_BYTES = 32_000


def tail_kept(outcome: Outcome) -> int:
    """How many bytes of an ended attempt's log stay in the ledger."""
    return 1_000 if outcome.state in ("succeeded", "stopped") else 16_000


class Holding(RepeatingTimer):
    """Renews on a thread of its own, so that a Redis outage never blocks the trial's output."""

    def __init__(self, context: WorkerContext, lease: Lease) -> None:
        # A rank also hears this way that another has failed.
        longest = 0.25 if lease.gang else 2
        super().__init__(min(context.member.lease_seconds / 8, longest), self._renew, at_once=False)
        self.context = context
        self.lease = lease
        self.verdict: LeaseStatus = "keep"
        self.capture: Capture | None = None
        self.climber: RungTracker | None = None
        self.trouble = ""
        """What holds the attempt up, to be shown as the trial's reason."""
        self._trouble_sent = ""
        self._unsent: dict[tuple[int, str], float] = {}
        self._log_sent: int | None = None
        self._told = (0, 0)
        self._told_at = 0.0

    def pass_on_news(self) -> None:
        """Renew sooner if the trial has written anything, but at most once a second."""
        if self.capture and self.capture.extent() != self._told and time.monotonic() - self._told_at >= 1:
            self._told, self._told_at = self.capture.extent(), time.monotonic()
            self.tick_now()

    def interruption(self, verdict: LeaseStatus | None = None) -> Interruption | None:
        verdict = verdict or self.verdict
        if verdict == "lost":
            return Interruption(DISMISSED, at_once=True)
        if verdict == "cancelled":  # in a gang, perhaps by a failure that this rank's own has caused
            return Interruption(DISMISSED, unless_failed=True)
        if verdict == "stopped":
            return Interruption(STOPPED)
        return Interruption(HANDED_BACK) if self.context.is_leaving() else None

    def check(self, verdict: LeaseStatus | None = None) -> None:
        if interruption := self.interruption(verdict):
            raise interruption

    def unsent(self, tail_bytes: int) -> Progress:
        """Everything that the ledger has not confirmed."""
        progress = self.capture.progress(tail_bytes) if self.capture else Progress()
        self._unsent.update(progress.steps)
        climb = self.climber and self.climber.climb(self._unsent, progress.metrics or {})
        return progress.model_copy(update={"steps": dict(self._unsent), "climb": climb})

    def _renew(self) -> None:
        progress = self.unsent(LIVE_TAIL_BYTES)
        log_end = progress.log_end
        if log_end == self._log_sent:
            progress = progress.model_copy(update={"log_tail": b"", "log_end": None})
        if (trouble := self.trouble) != self._trouble_sent:
            progress = progress.model_copy(update={"trouble": trouble})
        try:
            if self.lease.gang and self.context.is_leaving():  # so that every rank gets its grace period
                self.context.ledger.worker.report(self.lease, HANDED_BACK)
            self.verdict = self.context.ledger.worker.renew(
                self.lease, progress, self.context.member.lease_seconds
            )
        except UnreachableError:  # the trial goes on; the worker's heartbeat logs the outage
            return
        self._unsent.clear()
        self._log_sent, self._trouble_sent = log_end, trouble
