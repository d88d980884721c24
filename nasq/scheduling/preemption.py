"""Choose the running trials that must stop, so that waiting trials of a higher priority can start."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable

from nasq.model.fleet import FleetSnapshot, PendingTrial, RunningTrial
from nasq.model.members import Allocation
from nasq.scheduling.allocation import allocate
from nasq.scheduling.bookings import Bookings
from nasq.scheduling.fair_share import in_turn
from nasq.scheduling.pending import Need, kind_of, need_of, reserve, would_start

_MOST_RESERVATIONS = 8
"""For one kind of trial. Placement reads no more of them either."""


Preemption = tuple[PendingTrial, list[RunningTrial]]
"""A waiting trial, and the running trials that must stop for it."""


def choose_preemptions(fleet: FleetSnapshot, running: list[RunningTrial]) -> list[Preemption]:
    """Return each waiting trial that only lower priorities keep from starting, with the trials to preempt.

    `running` must leave out those that are preempted already.
    """
    bookings = Bookings.of_fleet(fleet).without(fleet.preempted)
    preemptions: list[Preemption] = []
    victims: list[RunningTrial] = []
    # Room that is made for one trial may go to another ahead of it, so look again until none needs more.
    while True:
        more = _for_each_in_turn(fleet, _without(bookings, victims), _other_than(running, victims))
        if not more:
            break
        preemptions += more
        victims += [victim for _, each in more for victim in each]
    if not victims:
        return []
    spared = _not_needed(fleet, bookings, victims)
    reduced = [(trial, _other_than(each, spared)) for trial, each in preemptions]
    return [(trial, needed) for trial, needed in reduced if needed]


def _for_each_in_turn(
    fleet: FleetSnapshot, bookings: Bookings, running: list[RunningTrial]
) -> list[Preemption]:
    """Make room for the waiting trials one by one. This changes `bookings`."""
    candidates = sorted(running, key=_first_to_stop)
    blocked: Counter[Hashable] = Counter()
    preemptions = []
    for trial in in_turn(fleet.pending):
        if not any(each.job_priority < trial.job_priority for each in candidates):
            break
        kind = kind_of(trial)
        if blocked[kind] >= _MOST_RESERVATIONS:
            continue
        need = need_of(trial, fleet)
        lower = [each for each in candidates if each.is_stopping or each.job_priority < trial.job_priority]
        victims = None
        if not blocked[kind]:
            victims = _fewest(need, bookings, lower)
        if victims is None:
            blocked[kind] += 1
            reserve(need, bookings)
            continue
        bookings = _without(bookings, victims)
        bookings.add(need.request, allocate(*need, bookings) or [])
        if victims:
            preemptions.append((trial, victims))
            candidates = _other_than(candidates, victims)
    return preemptions


def _not_needed(fleet: FleetSnapshot, bookings: Bookings, victims: list[RunningTrial]) -> list[RunningTrial]:
    """Return the victims that can run on, since the end of the others lets the same trials start."""

    def started_without(stopped: list[RunningTrial]) -> set[tuple[int, str, int]]:
        started = would_start(fleet, _without(bookings, stopped))
        return {(trial.job_priority, trial.job, trial.trial) for trial in started}

    spared: list[RunningTrial] = []
    started = started_without(victims)
    for victim in sorted(victims, key=_first_to_stop, reverse=True):
        others = started_without(_other_than(victims, [*spared, victim]))
        if not victim.is_stopping and all(lost[0] <= victim.job_priority for lost in started - others):
            spared.append(victim)
            started = others
    return spared


def _other_than(trials: list[RunningTrial], unwanted: list[RunningTrial]) -> list[RunningTrial]:
    names = {(each.job, each.trial) for each in unwanted}
    return [each for each in trials if (each.job, each.trial) not in names]


def _first_to_stop(trial: RunningTrial) -> tuple[bool, int, bool, int, int]:
    return not trial.is_stopping, trial.job_priority, not trial.is_search, -trial.started_at, -trial.trial


def _fewest(need: Need, bookings: Bookings, candidates: list[RunningTrial]) -> list[RunningTrial] | None:
    """Choose trials whose end makes room, of which none can be spared. Earlier `candidates` are preferred.

    Return None if even the end of all of them would not make room.
    """

    def room_without(victims: list[RunningTrial]) -> list[Allocation] | None:
        return allocate(*need, _without(bookings, victims))

    if room_without([]):
        return []
    counts = range(len(candidates) + 1)
    enough = bisect_left(counts, True, key=lambda count: bool(room_without(candidates[:count])))
    victims = candidates[:enough]
    allocations = room_without(victims)
    if not allocations:
        return None
    machines = {each.worker.kernel for each in allocations}
    near = [each for each in victims if any(bookings.machine_of(one) in machines for one in each.bookings)]
    if room_without(near):
        victims = near
    for victim in reversed(victims):
        others = [each for each in victims if each is not victim]
        if room_without(others):
            victims = others
    return victims


def _without(bookings: Bookings, trials: Iterable[RunningTrial]) -> Bookings:
    return bookings.without(booking for trial in trials for booking in trial.bookings)
