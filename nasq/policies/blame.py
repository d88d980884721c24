"""Decide whether a failure belongs to a trial or to the worker that ran it.

A trial that fails is tried on another worker. If it succeeds there, the first worker is blamed, and is barred
from that stage of the job for a while. A success of its own clears a worker.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nasq.policies.retry import Cause, Retry

_MOST_WORKERS = 10
"""A trial that has failed on this many workers has failed everywhere."""
_BROKEN_CODE_FAILURES = 2
"""With this many failed trials and no success, an error that other workers also have is not in doubt."""
_SLOW_WORKER_FAILURES = 2
"""A timeout or a stall casts doubt on a worker only after this many other failures in a row."""
FAILURES_IN_DOUBT = ("trial_error", "timeout", "stalled", "worker_error", "diverged")
"""The causes that may be a trial's own doing, or else its worker's."""
_MOST_DEFERRED, _MOST_DEFERRED_WITHOUT_SUCCESS = 8, 2
_SHORTEST_BAR_IN_LEASES, _LONGEST_BAR_IN_LEASES = 2, 20


class WorkerTally(NamedTuple):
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
    """The time from when it was first blamed to its latest failure. None if it is not blamed."""
    failed_ago: float = 0
    cleared_ago: float = math.inf
    """The time since its first success after a failure."""

    def is_barred(self, lease_seconds: float) -> bool:
        """Whether the worker gets no trials of this stage now.

        After each failure it is barred for as long as it has been blamed so far, so the pauses double.
        """
        if self.blamed_for is None:
            return False
        shortest, longest = _SHORTEST_BAR_IN_LEASES * lease_seconds, _LONGEST_BAR_IN_LEASES * lease_seconds
        return 0 <= self.failed_ago < min(max(self.blamed_for, shortest), longest)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What is known when an attempt fails, before that failure is recorded. Workers are given by name."""

    reason: str = ""
    """The cause of this failure."""
    seconds: float
    """How long this attempt ran."""
    failed_on: list[str]
    """The workers on which this trial has failed before."""
    alternatives: Sequence[str] = ()
    """The other workers that could run it. None of them is barred now, or has failed it."""
    tallies: Mapping[str, WorkerTally]
    """The stage's tally on each worker that has ended an attempt of it."""
    running: Mapping[str, float]
    """For each worker that runs other trials of the stage, the seconds that the oldest has run."""
    with_free_slots: Sequence[str] = ()
    succeeded: int
    failed: int
    """How many trials of the stage have succeeded, and how many have failed."""
    deferred: int
    """How many trials of the job are deferred; see `Blame.defer`."""

    def works_on(self, worker: str) -> bool:
        """Whether a worker's latest attempt succeeded, or one there has far outlasted the failed one."""
        has_succeeded = worker in self.tallies and not self.tallies[worker].failures
        return has_succeeded or self.running.get(worker, 0) > 2 * self.seconds + 1


class Blame(NamedTuple):
    """What follows from a failure, for the worker and for the trial."""

    worker: str
    at_fault: Literal["known", "if_it_succeeds", "no"]
    """Whether the worker is blamed: now, once the trial succeeds on another, or not for this failure."""
    retry: Retry | None = None
    """Whether the trial runs again, and whether that uses an attempt. With None, its cause alone decides."""
    defer: bool = False
    """Whether a new search trial takes this one's place until the job's next completion.

    That keeps the search going while the alternatives are busy with other work, and tests the worker.
    """


def assign_blame(cause: Cause, worker: str, evidence: Evidence) -> Blame | None:
    """Decide what follows when an attempt on `worker` has failed, stalled or diverged for `cause`.

    None means that it has diverged, and that this is taken to be the architecture's doing.
    """
    tally = evidence.tallies.get(worker)
    is_blamed = tally is not None and tally.blamed_for is not None
    if cause == "diverged":  # many architectures do, so one other worker's word is enough
        is_in_doubt = evidence.alternatives and (is_blamed or not evidence.failed_on)
        if not is_in_doubt:
            return None
        return _try_elsewhere(worker, evidence)
    if cause == "worker_broken":
        return Blame(worker, "known")
    if cause in ("timeout", "stalled") and (not tally or tally.failures < _SLOW_WORKER_FAILURES):
        return Blame(worker, "no")
    if evidence.alternatives and (cause == "worker_unfit" or _is_in_doubt(worker, evidence)):
        return _try_elsewhere(worker, evidence)
    if is_blamed:
        return Blame(worker, "if_it_succeeds", "charged")
    return Blame(worker, "if_it_succeeds")


def fair_failures(failed_on: list[str], attempts: Sequence[tuple[Sequence[str], str | None]]) -> list[str]:
    """Leave out of a trial's `failed_on` the workers that were only unfit for it, as with a full disk.

    `attempts` has the workers and the cause of each of its attempts.
    """
    unfit = {worker for workers, cause in attempts if cause == "worker_unfit" for worker in workers}
    fair = {worker for workers, cause in attempts if cause in FAILURES_IN_DOUBT for worker in workers}
    return [worker for worker in failed_on if worker in fair or worker not in unfit]


def _try_elsewhere(worker: str, evidence: Evidence) -> Blame:
    has_slot_soon = not {*evidence.running, *evidence.with_free_slots}.isdisjoint(evidence.alternatives)
    if evidence.succeeded:
        most = _MOST_DEFERRED
    else:
        most = _MOST_DEFERRED_WITHOUT_SUCCESS
    return Blame(worker, "if_it_succeeds", "free", defer=not has_slot_soon and evidence.deferred < most)


def _is_in_doubt(worker: str, evidence: Evidence) -> bool:
    """Whether a trial that has just failed on `worker` might succeed on one of the alternatives."""
    tallies = evidence.tallies
    if worker in tallies and tallies[worker].blamed_for is not None:
        return True
    if worker in evidence.failed_on or len(evidence.failed_on) + 1 >= _MOST_WORKERS:
        return False
    some_work = any(map(evidence.works_on, evidence.alternatives))
    if not evidence.failed_on:
        return some_work or not _has_broken_code(evidence)
    # Several workers can be broken in the same way, as when they are on one machine.
    some_are_untried = len(tallies) < _MOST_WORKERS and not set(evidence.alternatives) <= set(tallies)
    if not _has_failed_alike(evidence):
        return True
    return (some_work or some_are_untried) and not evidence.works_on(worker)


def _has_failed_alike(evidence: Evidence) -> bool:
    """Whether the trial has failed before on two workers that are not blamed, or on one with a like error.

    Errors are alike if their reasons start the same, as with an exception's name.
    """
    earlier, kind = map(evidence.tallies.get, evidence.failed_on), evidence.reason.partition(":")[0]
    unblamed = [each for each in earlier if not each or each.blamed_for is None]
    return len(unblamed) > 1 or any(not each or each.reason.partition(":")[0] == kind for each in unblamed)


def _has_broken_code(evidence: Evidence) -> bool:
    """Whether a stage has no success, and the other workers last failed with this error, numbers aside."""
    others = [evidence.tallies[name].reason for name in evidence.alternatives if name in evidence.tallies]
    is_common = {re.sub(r"\d+", "", reason) for reason in others} == {re.sub(r"\d+", "", evidence.reason)}
    return is_common and not evidence.succeeded and evidence.failed >= _BROKEN_CODE_FAILURES
