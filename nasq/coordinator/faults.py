"""Detect a job's faults, such as lost messages, and decide when one has lasted long enough to repair.

Does no I/O.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nasq.model.health import JobHealth, SentMessage


@dataclass(frozen=True)
class Fault:
    """A problem with a job that may need repair, such as an expired lease or a lost message.

    If successive checks find the same unchanged problem, their `Fault` objects compare equal.
    """

    kind: Literal["overdue", "expired", "undelivered", "unadvanced", "unclosed"]
    job: str
    number: int = 0
    """The trial's id or the round's number."""
    mark: str = ""
    """Tells apart faults of one kind: the message's send time, the chord's id, or the job's progress."""


_DELAY_IN_LEASES = {"overdue": 0, "expired": 0.25, "undelivered": 0.5, "unadvanced": 0.5, "unclosed": 1}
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
        age = abs(health.now - sent.at)  # Redis's clock may have gone back
        is_lost = age > lease_seconds * 1000 / 4 and not is_in_queue(sent)
        if is_lost or sent.needs_scheduler:
            faults.append(Fault("undelivered", job, sent.trial, str(sent.at)))
    if health.unadvanced_at:
        faults.append(Fault("unadvanced", job, mark=health.unadvanced_at))
    if health.unclosed:
        faults.append(Fault("unclosed", job, health.unclosed.round, health.unclosed.chord))
    return faults


class FaultDebouncer:
    """Delays the repair of a job's fault until it has lasted a while, since many resolve by themselves.

    It remembers when each fault was first seen. Times are seconds on any monotonic clock.
    """

    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._since: dict[Fault, float] = {}
        self._last_pass: float | None = None
        self._steady_since = 0.0

    def due(self, faults: list[Fault], started: float, now: float) -> list[Fault]:
        """Record the faults that one check by the reconciler found, and return those old enough to repair.

        `started` and `now` are the times at which the check began and ended.
        """
        if self._last_pass is None or max(started - self._last_pass, now - started) > self._lease / 2:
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
        """Return whether a trial's expired lease can be taken as proof that its worker is lost.

        It cannot for one lease period after the reconciler's checks were interrupted: if Redis was down,
        healthy workers could not renew their leases either.
        """
        return now - self._steady_since >= self._lease
