"""Choose the workers and GPUs for one trial's replicas."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product

from nasq.ledger.members import Allocation, Gpu, Member
from nasq.spec.resources import WHOLE_GPU, ResourceRequest

ONE_MACHINE_ONLY = "openmpi"
"""The communication library with which all replicas of a trial must be on one machine."""


@dataclass
class Bookings:
    """How many slots of each worker, and how many thousandths of each GPU, are taken. The keys are ids."""

    slots: Counter[str] = field(default_factory=Counter)
    milli_gpu: Counter[str] = field(default_factory=Counter)

    def add(self, request: ResourceRequest, allocations: Iterable[Allocation], *, slots: bool = True) -> None:
        for allocation in allocations:
            self.slots[allocation.worker.id] += slots
            self.milli_gpu.update({gpu.id: request.milli_gpu for gpu in allocation.gpus})


def can_serve(worker: Member, request: ResourceRequest) -> bool:
    """Whether an idle worker could run one replica."""
    return request.tool in worker.tools and len(_suitable_gpus(request, worker)) >= request.gpu_count


def compatible_groups(request: ResourceRequest, workers: list[Member]) -> list[list[Member]]:
    """Group the workers whose replicas of this trial could train together."""
    groups = defaultdict(list)
    for worker in workers:
        if can_serve(worker, request) and (request.replicas == 1 or request.tool not in worker.alone):
            transport = worker.transports.get(request.tool) if request.replicas > 1 else None
            groups[transport, transport == ONE_MACHINE_ONLY and worker.machine].append(worker)
    return list(groups.values())


def most_replicas(request: ResourceRequest, workers: list[Member]) -> int:
    """Return how many of a trial's replicas these workers could hold if they were idle."""
    groups = compatible_groups(request, workers)
    return max((len(free_allocations(request, group, Bookings())) for group in groups), default=0)


def capacity(request: ResourceRequest, workers: list[Member]) -> int:
    """Return how many trials with this request the workers could run at once if they were idle."""
    unlimited = request.model_copy(update={"replicas": sum(worker.slots for worker in workers)})
    groups = compatible_groups(request, workers)
    return sum(len(_fill(unlimited, group, Bookings())) // request.replicas for group in groups)


def free_allocations(request: ResourceRequest, group: list[Member], booked: Bookings) -> list[Allocation]:
    """Choose a slot and GPUs for as many of a trial's replicas as fit now, on as few machines as possible.

    It also uses as few workers as possible. `booked` is what other trials have taken.
    """
    if request.replicas > 1:
        room = {worker.id: len(_fill(request, [worker], booked)) for worker in group}
        by_machine: Counter[str] = Counter()
        for worker in group:
            by_machine[worker.machine] = min(by_machine[worker.machine] + room[worker.id], request.replicas)
        group = sorted(group, key=lambda each: (-by_machine[each.machine], each.machine, -room[each.id]))
    return _fill(request, group, booked)


def awaited_allocations(
    request: ResourceRequest, group: list[Member], booked: Bookings, free: list[Allocation]
) -> list[Allocation]:
    """Choose the slots and GPUs to wait for, for those replicas of a trial that do not fit now.

    `free` holds the places of the replicas that do fit. Each other replica gets the least loaded GPUs and
    worker, since those are closest to being free.
    """
    own = Bookings()
    own.add(request, free)

    def load(gpu: Gpu) -> int:
        return booked.milli_gpu[gpu.id] + own.milli_gpu[gpu.id]

    def distance(allocation: Allocation) -> tuple[int, int]:
        worker = allocation.worker
        return sum(map(load, allocation.gpus)), booked.slots[worker.id] + own.slots[worker.id] - worker.slots

    awaited: list[Allocation] = []
    while len(free) + len(awaited) < request.replicas:
        options = []
        for worker in group:
            gpus = sorted(_gpus_with_room(request, worker, own.milli_gpu), key=load)[: request.gpu_count]
            if own.slots[worker.id] < worker.slots and len(gpus) == request.gpu_count:
                options.append(Allocation(worker=worker, gpus=gpus))
        if not options:
            break
        awaited.append(min(options, key=distance))
        own.add(request, awaited[-1:])
    return awaited


def _fill(request: ResourceRequest, workers: list[Member], booked: Bookings) -> list[Allocation]:
    """Allocate replicas to workers in order, on the fullest GPUs that have room, to keep whole GPUs free.

    The first pass never puts two of the trial's replicas on one GPU, because NCCL does not support that.
    If replicas are left over, a second pass lets them share GPUs anyway.
    """
    allocations: list[Allocation] = []
    own = Bookings()
    for may_double, worker in product((False, True), workers):
        while (
            len(allocations) < request.replicas
            and booked.slots[worker.id] + own.slots[worker.id] < worker.slots
        ):
            loads = {gpu.id: booked.milli_gpu[gpu.id] + own.milli_gpu[gpu.id] for gpu in worker.gpus}
            gpus = [
                gpu
                for gpu in _gpus_with_room(request, worker, loads)
                if may_double or not own.milli_gpu[gpu.id]
            ]
            if len(gpus) < request.gpu_count:
                break
            gpus.sort(key=lambda gpu: -loads[gpu.id])
            allocations.append(Allocation(worker=worker, gpus=gpus[: request.gpu_count]))
            own.add(request, allocations[-1:])
    return allocations


def _gpus_with_room(request: ResourceRequest, worker: Member, loads: Mapping[str, int]) -> list[Gpu]:
    return [gpu for gpu in _suitable_gpus(request, worker) if loads[gpu.id] + request.milli_gpu <= WHOLE_GPU]


def _suitable_gpus(request: ResourceRequest, worker: Member) -> list[Gpu]:
    gpus = worker.working_gpus(request.tool, request.accelerator)
    # CUDA shows a process only one MIG instance.
    return [gpu for gpu in gpus if request.gpu_count <= 1 or not gpu.id.startswith("MIG-")]
