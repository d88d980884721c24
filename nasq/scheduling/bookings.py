"""What is taken of the workers' slots, GPUs, cores and memory, and whether a replica fits in what is left."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Self

from nasq.model.fleet import Booking, FleetSnapshot
from nasq.model.members import WHOLE_GPU, Allocation, Gpu, GpuShare, Member
from nasq.spec.resources import ResourceRequest

_FILLED = 0.5
"""A trial that takes whole GPUs, and names no memory, gets none that other programs fill beyond this."""
_NEGLIGIBLE = 0.1
"""Up to this much foreign use, as by a desktop, a GPU still takes four trials that ask for a quarter each."""


def share_of(request: ResourceRequest, gpu: Gpu, foreign: int = 0) -> GpuShare:
    """Return what a replica would book of a GPU on which programs outside nasq hold `foreign` bytes.

    If the request has `gpu_memory`, the GPU's capacity must be known.
    """
    thousandths = int(min(request.gpus, 1) * 1000 + 1e-6)  # rounded down, so that 0.1667 fits six times
    share, limit = thousandths * WHOLE_GPU // 1000, WHOLE_GPU
    if request.gpu_memory:
        share = max(share, request.gpu_memory * WHOLE_GPU // gpu.capacity)
    if gpu.one_process:
        share = max(share, WHOLE_GPU)
    if foreign and gpu.capacity:
        capacity, free = gpu.capacity, gpu.capacity_beside(foreign)
        if gpu.one_process or not request.shares_gpu:
            limit = 0
            if free >= (request.gpu_memory or (1 - _FILLED) * capacity):
                limit = WHOLE_GPU
        elif request.gpu_memory or free < (1 - _NEGLIGIBLE) * capacity:
            limit = free * WHOLE_GPU // capacity
    return GpuShare(gpu.id, share, limit, gpu.accelerator)


class Bookings:
    """Counts of what trials have taken. Workers and GPUs are given by id, and machines by `Member.kernel`."""

    def __init__(self, foreign: Mapping[str, int] | None = None) -> None:
        self.foreign = foreign or {}
        """The bytes of each GPU's memory that programs outside nasq hold."""
        self.slots: Counter[str] = Counter()
        self.slots_without_gpus: Counter[str] = Counter()
        self.shares: Counter[str] = Counter()
        self.pools: Counter[str] = Counter()
        self.slots_by_machine: Counter[str] = Counter()
        self.exclusive: Counter[str] = Counter()
        self._kernels: dict[str, str] = {}

    @classmethod
    def of_fleet(cls, fleet: FleetSnapshot) -> Self:
        bookings = cls(fleet.foreign)
        bookings.slots.update(fleet.busy)
        bookings.slots_without_gpus.update(fleet.busy_without_gpus)
        bookings.shares.update(fleet.loads)
        bookings.pools.update(fleet.pools)
        bookings.exclusive.update(fleet.exclusive)
        for member in fleet.live + fleet.gone:
            bookings._kernels[member.id] = member.kernel
            bookings.slots_by_machine[member.kernel] += fleet.busy.get(member.id, 0)
        return bookings

    def add(self, request: ResourceRequest, allocations: Iterable[Allocation], *, slots: bool = True) -> None:
        """Take what a trial's allocations book. Without `slots`, leave the slots free."""
        for worker, gpus in allocations:
            if slots:
                self.slots[worker.id] += 1
                self.slots_by_machine[worker.kernel] += 1
                if not gpus:
                    self.slots_without_gpus[worker.id] += 1
            if request.exclusive:
                self.exclusive[worker.kernel] += 1
            for gpu in gpus:
                self.shares[gpu.id] += gpu.share
            for pool, amount in worker.pool_needs(request):
                self.pools[pool.id] += amount

    def without(self, released: Iterable[Booking]) -> Self:
        """Return a copy in which these bookings of running trials have been given back."""
        left = copy(self)
        for name in ("slots", "slots_without_gpus", "shares", "pools", "slots_by_machine", "exclusive"):
            setattr(left, name, getattr(self, name).copy())
        for booking in released:
            kernel = self.machine_of(booking)
            left.slots[booking.worker] -= 1
            left.slots_by_machine[kernel] -= 1
            if not booking.shares:
                left.slots_without_gpus[booking.worker] -= 1
            if booking.exclusive:
                left.exclusive[kernel] -= 1
            left.shares.subtract(booking.shares)
            left.pools.subtract(booking.pools)
        return left

    def machine_of(self, booking: Booking) -> str:
        return self._kernels.get(booking.worker, booking.worker)

    def free_slots(self, request: ResourceRequest, worker: Member) -> int:
        """Return how many more slots of a worker a trial with this request could take. It may be below 0."""
        if self.exclusive.get(worker.kernel) or (request.exclusive and self.slots_by_machine[worker.kernel]):
            return 0
        free = worker.slots - self.slots.get(worker.id, 0)
        if worker.cpu_slots is None or request.gpu_count:
            return free
        return min(free, worker.cpu_slots - self.slots_without_gpus[worker.id])

    def may_have_room(self, request: ResourceRequest, worker: Member) -> bool:
        """Whether a replica might fit on a worker. This quick test rules out most busy workers."""
        shares = self.shares
        if request.gpu_count and all(shares.get(gpu.id, 0) >= WHOLE_GPU for gpu in worker.gpus):
            return False
        if any(self.pools[pool.id] + amount > pool.size for pool, amount in worker.pool_needs(request)):
            return False
        return self.free_slots(request, worker) > 0
