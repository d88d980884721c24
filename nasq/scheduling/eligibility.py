"""Keep a trial away from workers that are barred from its stage, and from those on which it has failed."""

from collections.abc import Collection, Iterable

from nasq.model.fleet import PendingTrial
from nasq.model.members import Member
from nasq.policies.blame import WorkerTally
from nasq.scheduling.allocation import builders, can_hold
from nasq.spec.resources import ResourceRequest
from nasq.spec.stages import Priority

_PATIENCE_IN_LEASES = 2
"""How long a trial that has failed waits for the workers on which it is most likely to succeed."""


def unbarred(workers: list[Member], tallies: Iterable[WorkerTally]) -> list[Member]:
    """Return the workers that are not barred, given the tallies of one stage of a job."""
    by_name = {tally.worker: tally for tally in tallies}
    return [w for w in workers if not (w.name in by_name and by_name[w.name].is_barred(w.lease_seconds))]


def alternatives(request: ResourceRequest, workers: list[Member], avoided: Collection[str]) -> list[Member]:
    """Return the workers, other than those named, that could run a trial. Empty if they cannot hold it.

    They include those that are still preparing its assets.
    """
    allowed = [
        worker for worker in workers if worker.name not in avoided and not worker.failed_asset(request)
    ]
    others = builders(request, allowed)
    if not can_hold(request, [worker.as_if_built(request) for worker in others]):
        return []
    return others


def eligible(request: ResourceRequest, workers: list[Member], trial: PendingTrial) -> list[Member]:
    """Return the workers that a waiting trial may go to, in the order in which to try them.

    A new search trial tries first the blamed workers whose bars have run out. Otherwise a job could stay on
    the slots that its own trials free, and a mended worker would never be cleared.

    A trial that has failed first waits for a worker whose latest attempt did not fail. Later it takes any
    other that is not blamed, including one that it failed on if that has had a success since. If no such
    workers can hold it, it may go to any that is not barred, and last to the one that it has just
    failed on.
    """
    if not trial.failed_on and not trial.tallies:
        return workers
    allowed = unbarred(workers, trial.tallies)
    blamed = {each.worker for each in trial.tallies if each.blamed_for is not None}
    if not trial.failed_on and trial.priority == Priority.NORMAL:
        return sorted(allowed, key=lambda worker: worker.name not in blamed)
    if not trial.failed_on or not allowed:
        return allowed
    failing = {each.worker for each in trial.tallies if each.failures}
    failed_on = set(trial.failed_on)
    if abs(trial.failed_ago) < _PATIENCE_IN_LEASES * allowed[0].lease_seconds:
        choices = [failed_on | failing, failed_on | blamed, failed_on]
    else:
        failed_on -= {each.worker for each in trial.tallies if each.cleared_ago < trial.failed_ago}
        choices = [failed_on | blamed, failed_on]
    for avoided in [*choices, {trial.failed_on[-1]}]:
        others = alternatives(request, allowed, avoided)
        if others:
            return others
    return allowed
