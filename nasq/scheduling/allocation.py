"""Finding seats for one trial's replicas."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product

from nasq.ledger.members import Allocation, Gpu, Member
from nasq.spec.trial import ResourceRequest

ONE_MACHINE_ONLY = "openmpi"


@dataclass
class Use:
    """Slots by worker id, and thousandths by GPU id."""

    busy: Counter[str] = field(default_factory=Counter)
    loads: Counter[str] = field(default_factory=Counter)

    def add(self, need: ResourceRequest, seats: Iterable[Allocation], *, slots: bool = True) -> None:
        for seat in seats:
            self.busy[seat.worker.id] += slots
            self.loads.update({gpu.id: need.share for gpu in seat.gpus})


def can_serve(worker: Member, need: ResourceRequest) -> bool:
    """Whether the worker could run one replica if it had nothing else to do."""
    return need.tool in worker.tools and len(_of_its_model(need, worker)) >= need.cards


def teams(need: ResourceRequest, workers: list[Member]) -> list[list[Member]]:
    """The groups of workers whose replicas of this trial could train together."""
    groups = defaultdict(list)
    for worker in workers:
        if can_serve(worker, need) and (need.replicas == 1 or need.tool not in worker.alone):
            transport = worker.transports.get(need.tool) if need.replicas > 1 else None
            groups[transport, transport == ONE_MACHINE_ONLY and worker.machine].append(worker)
    return list(groups.values())


def most_replicas(need: ResourceRequest, workers: list[Member]) -> int:
    """How many of the trial's replicas these workers could hold if they had nothing else to do."""
    return max((len(free_allocations(need, team, Use())) for team in teams(need, workers)), default=0)


def free_allocations(need: ResourceRequest, team: list[Member], use: Use) -> list[Allocation]:
    """A seat for as many replicas as have room now, on as few machines and workers as will do."""
    if need.replicas > 1:
        room = {worker.id: len(_fill(need, [worker], use)) for worker in team}
        by_machine: Counter[str] = Counter()
        for worker in team:
            by_machine[worker.machine] = min(by_machine[worker.machine] + room[worker.id], need.replicas)
        team = sorted(team, key=lambda each: (-by_machine[each.machine], each.machine, -room[each.id]))
    return _fill(need, team, use)


def awaited_allocations(
    need: ResourceRequest, team: list[Member], use: Use, free: list[Allocation]
) -> list[Allocation]:
    """For the replicas that have no room yet, the seats that are nearest to being free."""
    own = Use()
    own.add(need, free)

    def load(gpu: Gpu) -> int:
        return use.loads[gpu.id] + own.loads[gpu.id]

    def distance(seat: Allocation) -> tuple[int, int]:
        worker = seat.worker
        return sum(map(load, seat.gpus)), use.busy[worker.id] + own.busy[worker.id] - worker.slots

    seats: list[Allocation] = []
    while len(free) + len(seats) < need.replicas:
        options = []
        for worker in team:
            gpus = sorted(_with_room(need, worker, own.loads), key=load)[: need.cards]
            if own.busy[worker.id] < worker.slots and len(gpus) == need.cards:
                options.append(Allocation(worker=worker, gpus=gpus))
        if not options:
            break
        seats.append(min(options, key=distance))
        own.add(need, seats[-1:])
    return seats


def _fill(need: ResourceRequest, workers: list[Member], use: Use) -> list[Allocation]:
    """NCCL refuses two ranks on one card, so shares double up only in a second pass."""
    seats: list[Allocation] = []
    own = Use()
    for may_double, worker in product((False, True), workers):
        while len(seats) < need.replicas and use.busy[worker.id] + own.busy[worker.id] < worker.slots:
            loads = {gpu.id: use.loads[gpu.id] + own.loads[gpu.id] for gpu in worker.gpus}
            gpus = [gpu for gpu in _with_room(need, worker, loads) if may_double or not own.loads[gpu.id]]
            if len(gpus) < need.cards:
                break
            gpus.sort(key=lambda gpu: -loads[gpu.id])  # packed, to keep whole cards free
            seats.append(Allocation(worker=worker, gpus=gpus[: need.cards]))
            own.add(need, seats[-1:])
    return seats


def _with_room(need: ResourceRequest, worker: Member, loads: Mapping[str, int]) -> list[Gpu]:
    return [gpu for gpu in _of_its_model(need, worker) if loads[gpu.id] + need.share <= 1000]


def _of_its_model(need: ResourceRequest, worker: Member) -> list[Gpu]:
    gpus = worker.working_gpus(need.tool, need.accelerator)
    # CUDA shows a process only one MIG instance.
    return [gpu for gpu in gpus if need.cards <= 1 or not gpu.id.startswith("MIG-")]
