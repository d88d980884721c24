"""Find what looks wrong with a job, and decide when it has looked so for long enough to repair. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nasq.ledger.messages import JobHealth, SentMessage


@dataclass(frozen=True)
class Fault:
    """Something that may need a repair. It compares equal from pass to pass while nothing changes."""

    kind: Literal["overdue", "expired", "undelivered", "stalled", "unclosed"]
    job: str
    number: int = 0
    """The trial's id or the round's number."""
    mark: str = ""
    """When the message was sent, the chord's id, or how far the job has come."""


_DELAY_IN_LEASES = {"overdue": 0, "expired": 0.25, "undelivered": 0.5, "stalled": 0.5, "unclosed": 1}
"""How long a fault must last before it is repaired. A message may be on its way, a chord may yet close its
round, and a healthy worker's lease may have expired because the clock jumped, as when a laptop wakes."""


def diagnose(
    health: JobHealth, is_in_queue: Callable[[SentMessage], bool], lease_seconds: float
) -> list[Fault]:
    """List a job's faults. `is_in_queue` says whether a trial's message still waits in its queue."""
    job = health.job
    if health.overdue:
        return [Fault("overdue", job)]
    faults = [Fault("expired", job, trial) for trial in health.expired]
    for sent in health.sent:
        # A message may not stay in one worker's own queue, since that worker may be busy or dead.
        if health.now - sent.at > lease_seconds * 1000 / 4 and not (sent.shared and is_in_queue(sent)):
            faults.append(Fault("undelivered", job, sent.trial, str(sent.at)))
    if health.stalled_at:
        faults.append(Fault("stalled", job, mark=health.stalled_at))
    if health.unclosed:
        faults.append(Fault("unclosed", job, health.unclosed.round, health.unclosed.chord))
    return faults


class FaultDebouncer:
    """Remembers since when each fault has been seen. Times are seconds on any steady clock."""

    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._since: dict[Fault, float] = {}
        self._last_pass: float | None = None
        self._steady_since = 0.0

    def due(self, faults: list[Fault], started: float, now: float) -> list[Fault]:
        """Record the faults that one check by the reconciler found, and return those old enough to repair.

        `started` and `now` are the times at which the check began and ended.
        """
        if (
            self._last_pass is None
            or started - self._last_pass > self._lease / 2
            or now - started > self._lease / 2
        ):
            self._steady_since = now
        self._last_pass = now
        self._since = {fault: self._since.get(fault, now) for fault in faults}
        return [
            fault
            for fault, since in self._since.items()
            if now - since >= _DELAY_IN_LEASES[fault.kind] * self._lease
            and (fault.kind != "expired" or self.trusts_expiry(now))
        ]

    def trusts_expiry(self, now: float) -> bool:
        """Whether an expired lease means a lost worker.

        It does not for one lease after a gap between passes: if Redis was down, nobody could renew.
        """
        return now - self._steady_since >= self._lease
