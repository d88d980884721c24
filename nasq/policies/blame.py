"""Decide whether a failure belongs to a trial or to the worker that ran it.

A trial that fails is tried on another worker. If it succeeds there, the first worker is blamed, and is barred
from that stage of the job for a while. A success of its own clears a worker.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nasq.policies.retry import Cause, Retry

_MOST_WORKERS = 3
"""A trial that has failed on this many workers has failed everywhere."""
_BROKEN_CODE_FAILURES = 2
"""With this many failed trials and no success, an error that other workers also have is not in doubt."""
_SLOW_WORKER_FAILURES = 2
"""A timeout or a stall casts doubt on a worker only after this many other failures in a row."""
_SHORTEST_BAR_IN_LEASES, _LONGEST_BAR_IN_LEASES = 2, 20


class WorkerHistory(NamedTuple):
    """How one stage of a job has gone on one worker. Times are in seconds."""

    worker: str
    stage: str
    failures: int = 0
    """How many attempts have failed there since its last success."""
    excused: int = 0
    """How many failures were found to be its fault, in all."""
    reason: str = ""
    """The cause of its latest failure."""
    blamed_for: float | None = None
    """How long it had been blamed by the time of that failure, or None if it is not blamed."""
    failed_ago: float = 0

    def is_barred(self, lease_seconds: float) -> bool:
        """Whether the worker gets no trials of this stage now.

        After each failure it is barred for as long as it has been blamed so far, so the pauses double.
        """
        if self.blamed_for is None:
            return False
        shortest, longest = _SHORTEST_BAR_IN_LEASES * lease_seconds, _LONGEST_BAR_IN_LEASES * lease_seconds
        return 0 <= self.failed_ago < min(max(self.blamed_for, shortest), longest)


@dataclass(frozen=True)
class Evidence:
    """What is known when an attempt fails, before that failure is recorded. Workers are given by name."""

    reason: str
    """The cause of this failure."""
    failed_on: list[str]
    """The workers on which this trial has failed before."""
    alternatives: list[str]
    """The other workers that could run it. None of them is blamed, or has failed it."""
    histories: Mapping[str, WorkerHistory]
    """The stage's history on each worker that has ended an attempt of it."""
    succeeded: int
    failed: int
    """How many trials of the stage have succeeded, and how many have failed."""


class Blame(NamedTuple):
    """What follows from a failure, for the worker and for the trial."""

    worker: str
    at_fault: Literal["known", "if_it_succeeds", "no"]
    """Whether the worker is blamed: now, once the trial succeeds on another, or not for this failure."""
    retry: Retry | None = None
    """Whether the trial runs again, and whether that uses an attempt. With None, its cause alone decides."""


def assign_blame(cause: Cause, worker: str, evidence: Evidence) -> Blame:
    """Decide what follows when an attempt on `worker` has failed or stalled for `cause`."""
    history = evidence.histories.get(worker)
    if cause == "worker_broken":
        return Blame(worker, "known")
    if cause in ("timeout", "stalled") and (not history or history.failures < _SLOW_WORKER_FAILURES):
        return Blame(worker, "no")
    if evidence.alternatives and (cause == "worker_unfit" or _is_in_doubt(worker, evidence)):
        return Blame(worker, "if_it_succeeds", "free")
    is_blamed = history is not None and history.blamed_for is not None
    return Blame(worker, "if_it_succeeds", "charged" if is_blamed else None)


def _is_in_doubt(worker: str, evidence: Evidence) -> bool:
    """Whether a trial that has just failed on `worker` might succeed on one of the alternatives."""
    histories, tried = evidence.histories, {*evidence.failed_on, worker}
    history = histories.get(worker)
    if history and history.blamed_for is not None:
        return True
    others = {_error_type(histories[name].reason) for name in evidence.alternatives if name in histories}
    is_common = others == {_error_type(evidence.reason)}
    if is_common and not evidence.succeeded and evidence.failed >= _BROKEN_CODE_FAILURES:
        return False
    if len(tried) == 1:
        return True
    # Two workers can be broken in the same way, unless the second has just run another trial well.
    some_work = any(name not in histories or not histories[name].failures for name in evidence.alternatives)
    return len(tried) < _MOST_WORKERS and some_work and not (history and history.failures == 0)


def _error_type(reason: str) -> str:
    """Return the start of a failure's reason, such as an exception's name, which trials have in common."""
    return reason.partition(":")[0]
