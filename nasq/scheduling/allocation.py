"""Choose the workers and GPUs for one trial's replicas."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import product

from nasq.model.members import WHOLE_GPU, Allocation, Gpu, GpuShare, Member
from nasq.scheduling.bookings import Bookings, share_of
from nasq.spec.resources import ResourceRequest, data_asset

ONE_MACHINE_ONLY = "openmpi"
"""The communication library with which all replicas of a trial must be on one machine."""

_SAME_SIZE = 0.95
"""A GPU with this share of the largest one's memory counts as one of the largest."""
_USUAL_FOREIGN_USE = 0.25
"""Up to this share of a GPU, other programs' use is taken to be permanent. The rest is worth waiting for."""


def can_serve(worker: Member, request: ResourceRequest) -> bool:
    """Whether an idle worker could run one replica."""
    return (
        worker.has(request.environment)
        and has_labels(worker, request)
        and has_data(worker, request)
        and all(amount <= pool.size for pool, amount in worker.pool_needs(request))
        and len(suitable_gpus(request, worker)) >= request.gpu_count
    )


def builders(request: ResourceRequest, workers: list[Member]) -> list[Member]:
    """Return the workers that could run one replica, once they had prepared the trial's assets."""
    return [worker for worker in workers if can_serve(worker.as_if_built(request), request)]


def has_data(worker: Member, request: ResourceRequest) -> bool:
    """Whether a worker has fetched a trial's data, and declares what is not sent."""
    if request.sent_data and not all(
        data_asset(digest).name in worker.assets for digest in request.sent_data
    ):
        return False
    return not request.worker_data or all(name in worker.data for name in request.worker_data)


def has_labels(worker: Member, request: ResourceRequest) -> bool:
    """Whether a worker has all of a trial's labels and, if it is reserved, the trial names one of them."""
    if request.labels:
        return all(label in worker.labels for label in request.labels)
    return not worker.reserved


def suitable_gpus(request: ResourceRequest, worker: Member) -> list[Gpu]:
    """Return the GPUs of a worker that a replica could use if they were idle."""
    count = request.gpu_count
    if not count:
        return []
    gpus, memory = worker.working_gpus(request.environment, request.accelerators), request.gpu_memory
    # CUDA shows a process only one MIG instance.
    gpus = [gpu for gpu in gpus if count == 1 or not gpu.parent]
    if memory:
        return [gpu for gpu in gpus if gpu.capacity >= memory]
    return gpus


def compatible_groups(request: ResourceRequest, workers: list[Member]) -> list[list[Member]]:
    """Group the workers whose replicas of this trial could train together."""
    groups = defaultdict(list)
    for worker in workers:
        if can_serve(worker, request) and (request.replicas == 1 or request.environment not in worker.alone):
            transport = None
            if request.replicas > 1:
                transport = worker.transports.get(request.environment)
            machine = None
            if transport == ONE_MACHINE_ONLY:
                machine = worker.machine
            groups[transport, machine].append(worker)
    return list(groups.values())


def most_replicas(
    request: ResourceRequest, workers: list[Member], foreign: Mapping[str, int] | None = None
) -> int:
    """Return how many of a trial's replicas these workers could hold if they had no other trials.

    `foreign` has the bytes of each GPU's memory that programs outside nasq hold.
    """
    groups = compatible_groups(request, workers)
    return max((len(free_allocations(request, group, Bookings(foreign))) for group in groups), default=0)


def can_hold(
    request: ResourceRequest, workers: list[Member], foreign: Mapping[str, int] | None = None
) -> bool:
    """Whether these workers could run a trial if they had no others."""
    return most_replicas(request, workers, foreign) >= request.replicas


def capacity(
    request: ResourceRequest, workers: list[Member], foreign: Mapping[str, int] | None = None
) -> int:
    """Return how many trials with this request the workers could run at once if they had no others."""
    unlimited = request.model_copy(update={"replicas": sum(worker.slots for worker in workers)})
    count = 0
    for group in compatible_groups(request, workers):
        allocations = _fill(unlimited, group, Bookings(foreign), may_double=True)
        trials = len(allocations) // request.replicas
        if request.exclusive:
            machines = {each.worker.kernel for each in allocations}
            trials = min(trials, len(machines))
        count += trials
    return count


def gpus_booked(request: ResourceRequest, workers: list[Member]) -> float:
    """Return how many GPUs a trial books in all. With `gpu_memory`, that is a mean over the workers' GPUs."""
    if not (request.shares_gpu and request.gpu_memory):
        return request.gpus * request.replicas
    shares = [share_of(request, gpu).share for worker in workers for gpu in suitable_gpus(request, worker)]
    if not shares:
        return request.replicas
    # Each GPU runs trials in inverse proportion to the share that they take of it.
    mean = len(shares) / sum(WHOLE_GPU / share for share in shares)
    return mean * request.replicas


def largest_share(request: ResourceRequest, workers: list[Member]) -> float:
    """Return the largest part of a GPU that the workers could give to every replica at once."""
    for sharers in range(1, request.replicas):
        if can_hold(request.model_copy(update={"gpus": 1 / sharers}), workers):
            return 1 / sharers
    return 1 / request.replicas


def on_largest_gpus(
    request: ResourceRequest, workers: list[Member], foreign: Mapping[str, int]
) -> ResourceRequest:
    """Return a copy of a request for whole GPUs, which only the largest that the trial may use can meet."""
    sizes = {
        max(gpu.capacity_beside(foreign.get(gpu.id, 0)), int((1 - _USUAL_FOREIGN_USE) * gpu.capacity))
        for worker in workers
        if can_serve(worker, request)
        for gpu in suitable_gpus(request, worker)
    }
    for size in sorted(sizes - {0}, reverse=True):
        largest = request.model_copy(
            update={"gpu_memory": max(int(_SAME_SIZE * size), request.gpu_memory or 0)}
        )
        if can_hold(largest, workers):
            return largest
    return request


def allocate(request: ResourceRequest, workers: list[Member], booked: Bookings) -> list[Allocation] | None:
    """Choose a slot and GPUs for each of a trial's replicas, or return None if they do not all fit now."""
    if not _could_double(request, workers):  # or the busy workers matter too
        workers = [worker for worker in workers if booked.may_have_room(request, worker)]
    for group in compatible_groups(request, workers):
        allocations = free_allocations(request, group, booked)
        if len(allocations) == request.replicas:
            return allocations
    return None


def free_allocations(request: ResourceRequest, group: list[Member], booked: Bookings) -> list[Allocation]:
    """Choose a slot and GPUs for as many of a trial's replicas as fit now, on as few machines as possible.

    It also uses as few workers as possible. `booked` is what other trials have taken.
    """
    return _on_few_machines(request, group, booked, may_double=_must_double(request, group, booked.foreign))


def _could_double(request: ResourceRequest, workers: list[Member]) -> bool:
    """Whether two replicas of a trial might fit on one physical GPU."""
    if request.replicas == 1 or not request.gpu_count:
        return False
    return request.shares_gpu or any(gpu.parent for worker in workers for gpu in worker.gpus)


def _must_double(request: ResourceRequest, group: list[Member], foreign: Mapping[str, int]) -> bool:
    """Whether even idle workers have too few physical GPUs to give each replica its own.

    NCCL refuses two ranks on one GPU, even in different MIG instances. So a gang rather waits than doubles.
    """
    if not _could_double(request, group):
        return False
    return len(_on_few_machines(request, group, Bookings(foreign), may_double=False)) < request.replicas


def _on_few_machines(
    request: ResourceRequest, group: list[Member], booked: Bookings, *, may_double: bool
) -> list[Allocation]:
    if request.replicas > 1:
        room = {worker.id: len(_fill(request, [worker], booked, may_double=may_double)) for worker in group}
        by_machine: Counter[str] = Counter()
        for worker in group:
            by_machine[worker.machine] = min(by_machine[worker.machine] + room[worker.id], request.replicas)
        group = sorted(group, key=lambda each: (-by_machine[each.machine], each.machine, -room[each.id]))
    return _fill(request, group, booked, may_double=may_double)


def awaited_allocations(
    request: ResourceRequest, group: list[Member], booked: Bookings, free: list[Allocation]
) -> list[Allocation]:
    """Choose the slots and GPUs to wait for, for those replicas of a trial that do not fit now.

    `free` holds the places of the replicas that do fit. Each other replica gets the GPUs and the worker that
    are closest to having room for it.
    """
    own = _Own(request, booked.foreign)
    for allocation in free:
        own.add(allocation)

    def excess(gpu: GpuShare) -> int:
        return max(booked.shares[gpu.id] + own.shares[gpu.id] + gpu.share - gpu.limit, 0)

    def distance(allocation: Allocation) -> tuple[int, int, float, int]:
        worker = allocation.worker
        if request.exclusive:
            in_the_way = booked.slots_by_machine
        else:
            in_the_way = booked.exclusive
        slots = booked.slots[worker.id] + own.slots[worker.id] - worker.slots
        return (
            in_the_way[worker.kernel],
            sum(map(excess, allocation.gpus)),
            own.pool_excess(worker, booked),
            slots,
        )

    awaited: list[Allocation] = []
    idle = Bookings()
    may_double = _must_double(request, group, booked.foreign)
    while len(free) + len(awaited) < request.replicas:
        options = []
        for worker in group:
            usable = own.gpus_with_room(worker, idle, may_double=may_double)
            gpus = sorted(usable, key=excess)[: request.gpu_count]
            if own.has_room(worker, idle) and len(gpus) == request.gpu_count:
                options.append(Allocation(worker, gpus))
        if not options:
            break
        awaited.append(min(options, key=distance))
        own.add(awaited[-1])
    return awaited


class _Own:
    """What the replicas of one trial have been given so far."""

    def __init__(self, request: ResourceRequest, foreign: Mapping[str, int]) -> None:
        self._request, self._foreign = request, foreign
        self.slots: Counter[str] = Counter()
        self.shares: Counter[str] = Counter()
        self._pools: Counter[str] = Counter()
        self._cards: set[str] = set()

    def add(self, allocation: Allocation) -> None:
        self.slots[allocation.worker.id] += 1
        for gpu in allocation.gpus:
            self.shares[gpu.id] += gpu.share
        self._cards.update(gpu.card for gpu in allocation.worker.gpus if gpu.id in self.shares)
        for pool, amount in allocation.worker.pool_needs(self._request):
            self._pools[pool.id] += amount

    def has_room(self, worker: Member, booked: Bookings) -> bool:
        """Whether a worker has a slot, cores and memory for the next replica."""
        has_slot = self.slots[worker.id] < booked.free_slots(self._request, worker)
        return has_slot and not self.pool_excess(worker, booked)

    def pool_excess(self, worker: Member, booked: Bookings) -> float:
        """Return the cores and the memory that the next replica lacks on a worker, as parts of its needs."""
        excess = 0.0
        for pool, amount in worker.pool_needs(self._request):
            excess += max(booked.pools[pool.id] + self._pools[pool.id] + amount - pool.size, 0) / amount
        return excess

    def gpus_with_room(self, worker: Member, booked: Bookings, *, may_double: bool) -> list[GpuShare]:
        """Return what the next replica would book of each of a worker's GPUs with room, smallest first.

        For a gang, MIG instances come last. Without `may_double`, the cards that it has are left out.
        """
        is_gang = self._request.replicas > 1
        gpus = [
            gpu for gpu in suitable_gpus(self._request, worker) if may_double or gpu.card not in self._cards
        ]
        gpus.sort(key=lambda gpu: (is_gang and bool(gpu.parent), gpu.memory or 0))
        wanted = (share_of(self._request, gpu, self._foreign.get(gpu.id, 0)) for gpu in gpus)
        return [gpu for gpu in wanted if booked.shares[gpu.id] + self.shares[gpu.id] + gpu.share <= gpu.limit]


def _fill(
    request: ResourceRequest, workers: list[Member], booked: Bookings, *, may_double: bool
) -> list[Allocation]:
    """Allocate replicas to workers in order, on the fullest GPUs that have room, to keep whole GPUs free.

    The first pass gives each replica a physical GPU of its own. With `may_double`, a second places the rest.
    """
    allocations: list[Allocation] = []
    own = _Own(request, booked.foreign)
    passes = [False]
    if may_double:
        passes.append(True)
    for doubles, worker in product(passes, workers):
        while len(allocations) < request.replicas:
            if not own.has_room(worker, booked):
                break
            gpus = own.gpus_with_room(worker, booked, may_double=doubles)
            if len(gpus) < request.gpu_count:
                break
            gpus.sort(key=lambda gpu: -booked.shares[gpu.id] - own.shares[gpu.id])
            allocations.append(Allocation(worker, gpus[: request.gpu_count]))
            own.add(allocations[-1])
    return allocations
