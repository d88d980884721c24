"""Choose workers and GPUs for the pending trials.

Each trial reserves its slots and GPUs before later ones are considered, even if it does not fit yet, so that
a stream of smaller trials cannot starve it. One that the live workers could never hold reserves nothing.
Reservations are not stored: each placement works them out again.
"""

from collections.abc import Hashable
from typing import NamedTuple

from nasq.model.fleet import FleetSnapshot, PendingTrial
from nasq.model.members import Allocation, Member
from nasq.scheduling.allocation import (
    allocate,
    awaited_allocations,
    compatible_groups,
    free_allocations,
    on_largest_gpus,
)
from nasq.scheduling.bookings import Bookings
from nasq.scheduling.eligibility import eligible
from nasq.scheduling.fair_share import in_turn
from nasq.spec.resources import ResourceRequest

Placement = tuple[PendingTrial, list[Allocation]]


class Need(NamedTuple):
    """What a waiting trial must be given, and the workers that may give it."""

    request: ResourceRequest
    workers: list[Member]


def need_of(trial: PendingTrial, fleet: FleetSnapshot) -> Need:
    request = trial.request
    if trial.needs_largest_gpu:
        request = on_largest_gpus(request, fleet.workers(trial.fleet), fleet.foreign)
    return Need(request, eligible(request, fleet.available_workers(trial.fleet), trial))


def kind_of(trial: PendingTrial) -> Hashable:
    """Return a key that two pending trials share only if they have the same need."""
    if trial.failed_on:
        return trial.job, trial.kind, trial.trial
    return trial.job, trial.kind


def place_pending(fleet: FleetSnapshot) -> tuple[list[Placement], bool]:
    """Return the parked trials that can start now, with a worker and GPUs for each replica.

    Also return whether trials that the snapshot left out may fit too. Nothing behind them is placed.
    """
    reservations, placements = _Reservations(fleet), []
    for trial in in_turn(fleet.pending):
        allocations = reservations.take(trial)
        if allocations:
            if trial.is_parked:
                placements.append((trial, allocations))
            if trial.has_more_behind:
                return placements, True
    return placements, False


def would_start(fleet: FleetSnapshot, bookings: Bookings) -> list[PendingTrial]:
    """Return the waiting trials that could start if only `bookings` were taken. This changes `bookings`."""
    reservations = _Reservations(fleet.model_copy(update={"preempted": []}), bookings)
    return [trial for trial in in_turn(fleet.pending) if reservations.take(trial)]


def reserve(need: Need, bookings: Bookings) -> None:
    """Add to `bookings` the slots and GPUs that a trial which does not fit yet is to wait for."""
    request = need.request
    options = [
        (free_allocations(request, group, bookings), group)
        for group in compatible_groups(request, need.workers)
        if len(free_allocations(request, group, Bookings(bookings.foreign))) == request.replicas
    ]
    if options:
        free, group = max(options, key=lambda option: len(option[0]))
        awaited = awaited_allocations(request, group, bookings, free)
        bookings.add(request, free)
        # A single trial is sent ahead of the queues when its GPUs come free, so no slot need idle for it.
        bookings.add(request, awaited, slots=request.replicas > 1)


class _Reservations:
    """The slots and GPUs that trials hold, plus those taken or reserved by the waiting trials seen so far.

    A reservation is costly to choose, and matters only if a later trial would fit without it. So it is put
    off until then.
    """

    def __init__(self, fleet: FleetSnapshot, bookings: Bookings | None = None) -> None:
        self._fleet = fleet
        self._bookings = bookings or Bookings.of_fleet(fleet)
        self._needs: dict[Hashable, Need] = {}
        self._blocked: set[Hashable] = set()
        self._unreserved: list[Need] = []

    def take(self, trial: PendingTrial) -> list[Allocation] | None:
        """Take slots and GPUs for the next waiting trial and return them, or reserve some and return None."""
        kind, fleet = kind_of(trial), self._fleet
        if kind not in self._needs:
            self._needs[kind] = need_of(trial, fleet)
        need = self._needs[kind]
        allocations = None
        if kind not in self._blocked:
            allocations = allocate(*need, self._bookings)
        if allocations and self._unreserved:
            allocations = allocate(*need, self.bookings())
        if allocations:
            self._bookings.add(need.request, allocations)
        else:
            self._blocked.add(kind)
            self._unreserved.append(self._worth_reserving(trial, need))
        return allocations

    def _worth_reserving(self, trial: PendingTrial, need: Need) -> Need:
        """Leave out the machines that would idle behind a training, for a timing that takes seconds."""
        if not trial.times_alone:
            return need
        fleet = self._fleet
        training = {each.kernel for each in fleet.live + fleet.gone if each.id in fleet.busy_training}
        return need._replace(workers=[each for each in need.workers if each.kernel not in training])

    def bookings(self) -> Bookings:
        """Return the bookings, with every reservation so far."""
        bookings, preempted = self._bookings, self._fleet.preempted
        for need in self._unreserved:
            # Room that preempted trials are leaving must not go to others piece by piece.
            soon = None
            if preempted:
                soon = allocate(*need, bookings.without(preempted))
            if soon:
                bookings.add(need.request, soon)
            else:
                reserve(need, bookings)
        self._unreserved.clear()
        return bookings
