"""What looks wrong with a job, and when it has looked so for long enough to repair. Pure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nasq.ledger.messages import JobHealth, Sent


@dataclass(frozen=True)
class Fault:
    """Equal from one survey to the next for as long as nothing moves."""

    kind: Literal["overdue", "expired", "undelivered", "stalled", "unclosed"]
    job: str
    number: int = 0
    """The trial or the round."""
    mark: str = ""
    """When the message was sent, the chord's id, or how far the job has come."""


_PATIENCE = {"overdue": 0, "expired": 0.25, "undelivered": 0.5, "stalled": 0.5, "unclosed": 1}
"""In leases. A message may be on its way, a chord is given its chance, and so is a healthy worker
whose lease ran out because the clock jumped, as when a laptop wakes."""


def diagnose(survey: JobHealth, is_in_queue: Callable[[Sent], bool], lease: float) -> list[Fault]:
    job = survey.job
    if survey.overdue:
        return [Fault("overdue", job)]
    faults = [Fault("expired", job, trial) for trial in survey.expired]
    for sent in survey.sent:
        # One worker's own queue is no place to wait: that worker may be busy or dead.
        if survey.now - sent.at > lease * 1000 / 4 and not (sent.shared and is_in_queue(sent)):
            faults.append(Fault("undelivered", job, sent.trial, str(sent.at)))
    if survey.stalled_at:
        faults.append(Fault("stalled", job, mark=survey.stalled_at))
    if survey.unclosed:
        faults.append(Fault("unclosed", job, survey.unclosed.round, survey.unclosed.chord))
    return faults


class FaultDebouncer:
    """Follows faults from pass to pass. Times are seconds on any steady clock."""

    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._since: dict[Fault, float] = {}
        self._last_pass: float | None = None
        self._steady_since = 0.0

    def due(self, faults: list[Fault], started: float, now: float) -> list[Fault]:
        """The faults to repair, of those that a pass from `started` to `now` found."""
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
            if now - since >= _PATIENCE[fault.kind] * self._lease
            and (fault.kind != "expired" or self.trusts_silence(now))
        ]

    def trusts_silence(self, now: float) -> bool:
        """False for one lease after a gap: Redis may have been down, and nobody could renew."""
        return now - self._steady_since >= self._lease
