"""Keep a trial away from workers that are barred from its stage, and from those on which it has failed."""

from collections.abc import Collection, Iterable

from nasq.ledger.members import Member
from nasq.policies.blame import WorkerHistory
from nasq.scheduling.allocation import can_serve, most_replicas
from nasq.spec.resources import ResourceRequest


def unbarred(workers: list[Member], histories: Iterable[WorkerHistory]) -> list[Member]:
    """Return the workers that are not barred, given the histories of one stage of a job."""
    by_name = {history.worker: history for history in histories}
    return [w for w in workers if not (w.name in by_name and by_name[w.name].is_barred(w.lease_seconds))]


def alternatives(request: ResourceRequest, workers: list[Member], avoided: Collection[str]) -> list[Member]:
    """Return the workers, other than those named, that could run a trial. Empty if they cannot hold it."""
    others = [worker for worker in workers if worker.name not in avoided and can_serve(worker, request)]
    return others if most_replicas(request, others) >= request.replicas else []


def eligible(
    request: ResourceRequest, workers: list[Member], failed_on: list[str], blamed: list[WorkerHistory]
) -> list[Member]:
    """Return the workers that a trial may go to.

    It goes back to one on which it has failed only if no others can hold it. `blamed` has the histories of
    the workers that are blamed for failures of its stage.
    """
    if not failed_on and not blamed:
        return workers
    allowed = unbarred(workers, blamed)
    if not failed_on:
        return allowed
    suspects = {*failed_on, *(history.worker for history in blamed)}
    return alternatives(request, allowed, suspects) or alternatives(request, allowed, failed_on) or allowed
