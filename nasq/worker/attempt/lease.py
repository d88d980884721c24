"""Renew an attempt's lease.

Each renewal also sends the trial's progress to Redis, and the reply says whether the trial must stop.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Self

from nasq._util.timer import RepeatingTimer, check_interval
from nasq.errors import UnreachableError
from nasq.ledger.commands.worker import WorkerOps
from nasq.model.lease import Lease, LeaseStatus
from nasq.model.outbox import Outbox
from nasq.model.progress import GpuPeak, Outcome, Progress
from nasq.policies.pruning import Pruner
from nasq.policies.restarts import Restart
from nasq.policies.thinned_curve import CurveReport
from nasq.spec.objective import Points
from nasq.worker.attempt.capture.capture import Capture
from nasq.worker.attempt.launch.processes import Interruption
from nasq.worker.attempt.observers.silence import SilenceTracker
from nasq.worker.attempt.outcome.outcomes import (
    CANCELLED,
    LEASE_LOST,
    PREEMPTED,
    PRUNED,
    SUSPENDED,
    WORKER_STOPPING,
)

LIVE_TAIL_BYTES = 32_000
"""How much of a running attempt's log is in the ledger."""
_MOST_BYTES_AFTER_TAIL = 4_000
"""Until the log has grown by this much, a renewal sends only what came after the last whole tail."""
_MOST_STEPS_IN_A_CALL = 2000
"""Redis serves nobody else while it stores them, so more wait for the next call."""


def final_tail_bytes(outcome: Outcome) -> int:
    """Return how many bytes from the end of the log to keep in Redis, once an attempt has ended."""
    if outcome.cause in ("succeeded", "pruned"):
        return 1_000
    return 16_000


def _state_in(progress: Progress) -> object:
    """Return the parts of an attempt's progress that replace what the ledger has."""
    reported = (progress.result, progress.attributes, progress.suggested, progress.warnings, progress.drops)
    return reported, progress.gpu_peak, progress.prune, progress.curve


@dataclass
class Trouble:
    """A shared text that tells the user what is delaying an attempt. It is empty while nothing does.

    The text is shown in the trial's `reason` field. The GPU check and the S3 sync write it. The lease renewer
    reads it.
    """

    text: str = ""


class LeaseRenewer:
    """Renews a lease while its `with` block runs. Each renewal carries the attempt's new progress.

    Renewals run on their own thread, so that a Redis outage never blocks the trial's output. The thread
    starts when the first renewal is due, so a short trial starts none. `apply` does the work that a
    renewal leaves to its caller.
    """

    def __init__(
        self,
        ledger: WorkerOps,
        lease: Lease,
        capture: Capture,
        *,
        lease_seconds: float,
        is_stopping: Callable[[], bool],
        trouble: Trouble,
        pruner: Pruner | None = None,
        silence: SilenceTracker | None = None,
        gpu_peak: Callable[[], GpuPeak | None] = lambda: None,
        apply: Callable[[Outbox], None] = lambda outbox: None,
    ) -> None:
        self._ledger = ledger
        self._lease = lease
        self._capture = capture
        self._lease_seconds = lease_seconds
        self._is_stopping = is_stopping
        self._trouble = trouble
        self._pruner = pruner
        self._silence = silence
        self._gpu_peak = gpu_peak
        self._apply = apply
        max_interval = 0.25 if lease.gang else 2  # a renewal also tells a rank that another has failed
        self._timer = RepeatingTimer(check_interval(lease_seconds, max_interval), self._renew, at_once=False)
        self._status: LeaseStatus = "keep"
        self._unsent_steps: Points = {}
        self._drops = 0
        self._sent_trouble = ""
        self._sent_wrote_at: float | None = None
        self._last_outage = -math.inf
        self._sent_log_end: int | None = None
        self._log_base: int | None = None
        self._saved: object = None
        self._saved_at = -math.inf
        self._seen_news = (False, 0)
        self._seen_at = 0.0
        self._values_stored = 0
        self._sent_restart = Restart()
        self._stops_other_ranks = False
        self.curve: CurveReport | None = None
        self.restart = Restart()
        """With `curve`, what the renewals carry for early stopping by a model. Its observer sets both."""
        self.judged_step = lease.judged_step
        self.shortest_length: float | None = None
        """With `judged_step`, as in the last `Renewal`."""
        self.values_judged = 0
        """How many of the attempt's reported values the pruner has had the chance to judge."""

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._timer.stop()

    @property
    def status(self) -> LeaseStatus:
        """The reply to the last renewal: whether the attempt may go on (`keep`) or why it may not."""
        return self._status

    @property
    def trouble(self) -> str:
        """What is delaying the attempt, or an empty string."""
        if self._silence and self._silence.warning:
            return self._silence.warning
        return self._trouble.text

    def renew_now(self) -> None:
        """Wake the thread for a renewal, without waiting for the reply."""
        self._timer.tick_now()

    def stop_other_ranks(self) -> None:
        """In a gang, have the other ranks stopped, since this one is signalled for the stopping policy."""
        if self._lease.gang and not self._stops_other_ranks:
            self._stops_other_ranks = True
            self.renew_now()

    def send_reports(self) -> None:
        """Wait until the ledger has what the trial has reported so far, or raise UnreachableError."""
        if not self._capture.log.was_opened:
            return
        self._capture.read_reports()
        values, give_up_at = self._capture.metrics.count, time.monotonic() + self._lease_seconds / 4
        if self._values_stored < values:
            self.renew_now()
        while self._values_stored < values:
            if time.monotonic() > give_up_at:
                raise UnreachableError("Redis has not taken the trial's reports")
            time.sleep(0.005)

    def renew_if_trial_reported(self) -> None:
        """Renew early after the trial's first output and after new metrics, but at most once a second."""
        capture = self._capture
        if capture.news() != self._seen_news and time.monotonic() - self._seen_at >= 1:
            self._seen_news, self._seen_at = capture.news(), time.monotonic()
            self.renew_now()

    def interruption(self, status: LeaseStatus | None = None) -> Interruption | None:
        """Return an `Interruption` if the attempt must stop, and otherwise None.

        `status` is the lease's status, if the caller has just read it from Redis. It defaults to the reply to
        the last renewal.
        """
        status = status or self._status
        if status == "lost":
            return Interruption(LEASE_LOST, at_once=True)
        if status == "cancelled":  # in a gang, perhaps because this rank's failure made another rank fail
            return Interruption(CANCELLED, unless_failed=True)
        if status == "stopped":
            return Interruption(PRUNED)
        if status == "suspended":
            return Interruption(SUSPENDED, unless_ended=not self._lease.gang)
        if status == "preempted":
            return Interruption(PREEMPTED)
        if self._is_stopping():
            return Interruption(WORKER_STOPPING)
        return None

    def check(self, status: LeaseStatus | None = None) -> None:
        """Raise `Interruption` if the attempt must stop."""
        interruption = self.interruption(status)
        if interruption:
            raise interruption

    def unsent_progress(self, tail_bytes: int) -> Progress:
        """Return the metrics not yet known to be stored in Redis, and the last `tail_bytes` of the log.

        Of very many steps, only the oldest are returned. At an attempt's end, `pack_curves` stores them all.

        From outside this class, call this only after the `with` block has ended.
        """
        progress = self._capture.progress(tail_bytes, self._pruner)
        if progress.drops != self._drops:
            self._drops, self._unsent_steps = progress.drops, {}
        self._unsent_steps.update(progress.steps)
        steps = dict(islice(self._unsent_steps.items(), _MOST_STEPS_IN_A_CALL))
        update: dict[str, object] = {"steps": steps, "gpu_peak": self._gpu_peak(), "curve": self.curve}
        restart = self.restart
        if restart != self._sent_restart:
            update["restart"] = restart
        silence = self._silence
        if silence:
            wrote_at = None
            if silence.wrote_at != self._sent_wrote_at:
                wrote_at = silence.wrote_at
            update |= {"wrote_at": wrote_at, "longest_silence": silence.longest}
        return progress.model_copy(update=update)

    def _renew(self) -> None:
        values = self._capture.metrics.count
        progress = self.unsent_progress(LIVE_TAIL_BYTES)
        log_end = progress.log_end
        progress = self._without_stored_log(progress)
        try:
            # After an outage, the other ranks need time to tell the ledger that they have written.
            if self._silence and time.monotonic() - self._last_outage > self._lease_seconds:
                self._silence.check(self._ledger.silence, rank_0_has_succeeded=self._status == "done")
            trouble = self.trouble
            if trouble != self._sent_trouble:
                stalled = bool(self._silence and self._silence.warning)
                progress = progress.model_copy(update={"trouble": trouble, "stalled": stalled})
            if self._lease.gang and self._is_stopping():  # so that every rank gets its grace period
                self._ledger.report(self._lease, WORKER_STOPPING)
            elif self._stops_other_ranks:  # the ledger still ends a trial that it has stopped as `stopped`
                self._ledger.report(self._lease, SUSPENDED)
            if self._pruner and progress.rungs:
                rungs = self._pruner.judge(progress.rungs, partial(self._ledger.rung_peers, self._lease))
                prune = self._pruner.reason or progress.prune
                progress = progress.model_copy(update={"rungs": rungs, "prune": prune})
            renewed = (self._lease, progress, self._lease_seconds)
            if self._can_wait(progress) and self._ledger.extend(*renewed, self.judged_step):
                self._values_stored = values
                return
            renewal = self._ledger.renew(*renewed)
            # The status is set before the step, since it is a part of the decision that the step announces.
            self.shortest_length, self._status = renewal.shortest_length, renewal.status
            self.judged_step = renewal.judged_step
            if progress.curve and progress.curve.is_due:
                self._apply(renewal.outbox)
        except UnreachableError:  # the trial goes on; the worker's heartbeat logs the outage
            self._last_outage = time.monotonic()
            return
        finally:
            self.values_judged = values
        self._saved, self._saved_at = _state_in(progress), time.monotonic()
        self._values_stored = values
        if self._pruner and progress.rungs:
            self._pruner.note_stored(progress.rungs)
        for point in progress.steps:
            del self._unsent_steps[point]
        if self._unsent_steps:
            self.renew_now()
        self._sent_wrote_at = progress.wrote_at or self._sent_wrote_at
        self._sent_log_end, self._sent_trouble = log_end, trouble
        self._sent_restart = progress.restart or self._sent_restart
        if not renewal.has_log:
            self._sent_log_end = self._log_base = None
        elif progress.log_end and not progress.log_base:
            self._log_base = log_end

    def _can_wait(self, progress: Progress) -> bool:
        """Whether a renewal need not reach Redis's disk. New lines of the log can wait for half a lease."""
        has_whole_tail = progress.log_end and not progress.log_base
        if self._lease.gang or progress.steps or progress.trouble is not None or has_whole_tail:
            return False
        if progress.restart:
            return False
        is_recent = time.monotonic() - self._saved_at < self._lease_seconds / 2
        return is_recent and self._saved == _state_in(progress)

    def _without_stored_log(self, progress: Progress) -> Progress:
        """Return `progress` without the part of the log's tail that the ledger has already."""
        end, base = progress.log_end, self._log_base
        if end == self._sent_log_end:
            return progress.model_copy(update={"log_tail": b"", "log_end": None})
        if end and base and end - base <= _MOST_BYTES_AFTER_TAIL:
            return progress.model_copy(update={"log_tail": progress.log_tail[base - end :], "log_base": base})
        return progress
