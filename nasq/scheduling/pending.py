"""Choose workers and GPUs for the pending trials, which wait for GPUs or for several slots at once.

Each trial reserves its slots and GPUs before later ones are considered, even if it does not fit yet, so that
a stream of smaller trials cannot starve it. One that the live workers could never hold reserves nothing.
Reservations are not stored: each placement works them out again.
"""

from collections import Counter

from nasq.ledger.members import Allocation, FleetSnapshot, Gpu, Member
from nasq.ledger.messages import PendingTrial, Turn
from nasq.scheduling.allocation import Bookings, awaited_allocations, compatible_groups, free_allocations
from nasq.scheduling.eligibility import eligible
from nasq.scheduling.fair_share import in_turn
from nasq.spec.resources import ResourceRequest


def place_pending(fleet: FleetSnapshot) -> list[tuple[PendingTrial, list[Allocation]]]:
    """Return the waiting trials that can be sent to workers now, with a worker and GPUs for each replica."""
    reservations = _Reservations(fleet)
    own_queues = {member.own_queue for member in fleet.live}
    return [
        (trial, allocations)
        for trial in in_turn(fleet.pending)
        if (allocations := reservations.reserve(trial))
        and trial.sent_to not in {*own_queues, trial.request.queue}
    ]


def gpus_for_claim(
    turn: Turn, request: ResourceRequest, worker: Member, fleet: FleetSnapshot
) -> list[Gpu] | None:
    """Return the GPUs on which a worker may start the trial whose Celery message it has read.

    Slots and GPUs that are reserved for waiting trials ahead of it are not used. None means that the trial
    must wait in the pending queue, as a trial of several replicas always does, and as one does that must
    avoid this worker.
    """
    if request.replicas > 1:
        return None
    others = [each for each in fleet.available_workers(turn.fleet) if each.id != worker.id]
    if worker not in eligible(request, [worker, *others], turn):
        return None
    reservations = _Reservations(fleet)
    for ahead in in_turn(fleet.pending):
        if (ahead.job, ahead.trial) == (turn.job, turn.trial) or ahead.priority > turn.priority:
            break
        reservations.reserve(ahead)
    allocations = free_allocations(request, [worker], reservations.bookings)
    return allocations[0].gpus if allocations else None


class _Reservations:
    """The slots and GPUs that trials hold, plus those reserved for the waiting trials considered so far."""

    def __init__(self, fleet: FleetSnapshot) -> None:
        self.bookings = Bookings(Counter(fleet.busy), Counter(fleet.loads))
        self._fleet = fleet

    def reserve(self, trial: PendingTrial) -> list[Allocation] | None:
        """Reserve slots and GPUs for the next waiting trial. Return them if it can start now, else None."""
        request, bookings = trial.request, self.bookings
        workers = eligible(request, self._fleet.available_workers(trial.fleet), trial)
        if all(bookings.slots[worker.id] >= worker.slots for worker in workers):
            return None
        workers.sort(key=lambda worker: (worker.own_queue != trial.sent_to, worker.id))
        options = [
            (free_allocations(request, group, bookings), group)
            for group in compatible_groups(request, workers)
            if len(free_allocations(request, group, Bookings())) == request.replicas
        ]
        if not options:
            return None
        free, group = max(options, key=lambda option: len(option[0]))
        awaited = awaited_allocations(request, group, bookings, free)
        bookings.add(request, free)
        # A single trial is sent ahead of the queues when its GPUs come free, so no slot need idle for it.
        bookings.add(request, awaited, slots=request.replicas > 1)
        return None if awaited or len(free) < request.replicas else free
