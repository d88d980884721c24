"""The line of parked trials.

Each sets its room aside before those behind it are considered, also when it does not fit yet, so that a
stream of smaller trials cannot keep it waiting. One that the live fleet could never hold sets nothing aside.
"""

from collections import Counter

from nasq.ledger.members import Allocation, FleetSnapshot, Gpu, Member, PendingTrial
from nasq.ledger.messages import NoRoom
from nasq.scheduling.allocation import Use, awaited_allocations, free_allocations, teams


def in_turn(line: list[PendingTrial]) -> list[PendingTrial]:
    """Within a priority, jobs take turns as in `lua/sharing.lua`, and each job's trials keep their order."""
    ahead: Counter[tuple[str, int]] = Counter()

    def turn(parked: PendingTrial) -> tuple[int, int, int]:
        slots = parked.slots_held + ahead[parked.job, parked.priority]
        ahead[parked.job, parked.priority] += parked.need.replicas
        return parked.priority, slots, parked.last_start

    return sorted(line, key=turn)


def place_pending(fleet: FleetSnapshot) -> list[tuple[PendingTrial, list[Allocation]]]:
    """The parked trials to send now, each with a seat for every replica."""
    line = _Line(fleet)
    listening = {member.own_queue for member in fleet.live}
    return [
        (parked, seats)
        for parked in in_turn(fleet.parked)
        if (seats := line.seat(parked)) and parked.sent_to not in {*listening, parked.need.queue}
    ]


def gpus_in_turn(
    job: str, trial: int, wanted: NoRoom, worker: Member, fleet: FleetSnapshot
) -> list[Gpu] | None:
    """The GPUs on which this worker may start a trial without passing one in line. None if it must park."""
    if wanted.need.replicas > 1:
        return None
    line = _Line(fleet)
    for parked in in_turn(fleet.parked):
        if (parked.job, parked.trial) == (job, trial) or parked.priority > wanted.priority:
            break
        line.seat(parked)
    seats = free_allocations(wanted.need, [worker], line.use)
    return seats[0].gpus if seats else None


class _Line:
    def __init__(self, fleet: FleetSnapshot) -> None:
        self.use = Use(Counter(fleet.busy), Counter(fleet.loads))
        self._fleet = fleet

    def seat(self, parked: PendingTrial) -> list[Allocation] | None:
        """Set room aside for the next in line. Returns its seats if it can start now."""
        need = parked.need
        workers = self._fleet.at_work(parked.fleet)
        if all(self.use.busy[worker.id] >= worker.slots for worker in workers):
            return None  # nothing behind it can start either
        workers.sort(key=lambda worker: (worker.own_queue != parked.sent_to, worker.id))
        options = [
            (free_allocations(need, team, self.use), team)
            for team in teams(need, workers)
            if len(free_allocations(need, team, Use())) == need.replicas
        ]
        if not options:
            return None
        free, team = max(options, key=lambda option: len(option[0]))
        awaited = awaited_allocations(need, team, self.use, free)
        self.use.add(need, free)
        # A single trial is sent ahead of the queues when its GPUs come free, so no slot need idle for it.
        self.use.add(need, awaited, slots=need.replicas > 1)
        return None if awaited or len(free) < need.replicas else free
