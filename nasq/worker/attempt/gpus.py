"""Check an attempt's GPUs before it launches, and decide what follows if it runs out of memory."""

import time
from collections.abc import Callable

from nasq.ledger.members import Gpu, Member
from nasq.ledger.messages import Lease, Outcome
from nasq.ledger.scheduler_ops import GpuUse
from nasq.policies.out_of_memory import escalate, out_of_memory_error
from nasq.scheduling.allocation import largest_share, on_largest_gpus
from nasq.scheduling.bookings import share_of
from nasq.spec.memory import describe_memory
from nasq.worker.attempt import outcome as outcomes
from nasq.worker.attempt.monitor import Interruption
from nasq.worker.attempt.progress import Trouble
from nasq.worker.context import WorkerContext
from nasq.worker.gpus.discovery import ask_driver
from nasq.worker.gpus.driver import GpuInfo
from nasq.worker.gpus.health import trouble_with


class AttemptGpus:
    """The GPUs that are booked for one rank of an attempt."""

    def __init__(self, context: WorkerContext, lease: Lease) -> None:
        self._context = context
        self._lease = lease
        self._real_ids = [id for id in lease.gpus if id.startswith(("GPU-", "MIG-"))]  # others are declared

    def real(self) -> list[Gpu]:
        """Return those of the GPUs that the driver lists."""
        return [gpu for gpu in self._booked() if gpu.id in self._real_ids] if self._real_ids else []

    def check(self, check_lease: Callable[[], None], trouble: Trouble) -> None:
        """Make sure that the trial cannot start on the CPU unnoticed, or on a GPU that is full.

        Raises an `Interruption` that requeues the trial if it would. `check_lease` raises if it must stop.
        """
        if not (gpus := self.real()):
            return
        uses = self._measure(gpus, lambda: self._wait_until_working(check_lease, trouble))
        for gpu in gpus:
            load, foreign = uses[gpu.id]
            wanted = share_of(self._lease.resources, gpu, foreign.held)
            if load + wanted.share > wanted.limit:
                where = f"GPU {gpu.device[:12]} on worker {self._context.member.name}"
                reason = f"{describe_memory(foreign.held)} of {where} were taken just before its start"
                raise Interruption(Outcome(cause="gpu_taken", reason=reason))

    def judge_failure(self, failure: Outcome, output: str) -> Outcome:
        """Return what follows if a trial's `failure` was a lack of GPU memory, and otherwise that failure.

        `output` is the end of the trial's log. Call this once the trial's processes are gone.
        """
        context, lease, request = self._context, self._lease, self._lease.resources
        if not (lease.gpus and out_of_memory_error(output, is_crowded=True)):
            return failure
        if real := self.real():
            self._measure(real, lambda: ask_driver().devices)
        fleet = context.retry(context.ledger.read.fleet)
        is_crowded = request.shares_gpu or any(id in fleet.foreign for id in lease.gpus)
        if not (error := out_of_memory_error(output, is_crowded=is_crowded)):
            return failure
        workers = fleet.workers(context.member.fleet)
        if not lease.needs_largest_gpu:  # after an outage of Redis, healthy workers count as gone for a while
            workers += [each for each in fleet.gone if each.fleet == context.member.fleet]
        had = min((gpu.capacity_beside(fleet.foreign.get(gpu.id, 0)) for gpu in self._booked()), default=0)
        largest = on_largest_gpus(request, workers, fleet.foreign).gpu_memory or 0
        escalation = escalate(
            request,
            most_gpus=largest_share(request, workers),
            had=had,
            largest=largest,
            was_on_largest=lease.needs_largest_gpu,
        )
        if not escalation and not out_of_memory_error(output, is_crowded=False):
            return failure  # the sampler must not learn from a guess
        return outcomes.out_of_memory(error, escalation, had=None if request.shares_gpu else had)

    def _booked(self) -> list[Gpu]:
        gpus = [gpu for gpu in self._context.member.gpus if gpu.id in self._lease.gpus]
        if len(gpus) < len(self._lease.gpus):  # the worker has found some since it started
            gpus = [gpu for gpu in self._latest_member().gpus if gpu.id in self._lease.gpus]
        return gpus

    def _latest_member(self) -> Member:
        return self._context.retry(self._context.ledger.read.fleet).latest(self._context.member)

    def _measure(self, gpus: list[Gpu], read: Callable[[], list[GpuInfo]]) -> dict[str, GpuUse]:
        own = dict(zip(self._lease.gpus, self._lease.shares, strict=True))
        return self._context.retry(self._context.foreign_memory.measure, gpus, read, own)

    def _wait_until_working(self, check_lease: Callable[[], None], trouble: Trouble) -> list[GpuInfo]:
        """Wait until the driver says that the GPUs work, and return its reading.

        Once the worker's own record also shows a fault, the trial is requeued. If it were requeued sooner,
        this same worker would be given the trial again.
        """
        ids = self._real_ids
        while fault := trouble_with(ids, driver := ask_driver(ids)):
            trouble.text = f"waits for its GPUs, since {fault}"
            member = self._latest_member()
            if not set(ids) <= {gpu.id for gpu in member.working_gpus(self._lease.resources.environment)}:
                raise Interruption(outcomes.worker_broken(f"on worker {member.name}, {fault}"))
            check_lease()
            time.sleep(min(self._context.member.lease_seconds / 8, 2))
        trouble.text = ""
        return driver.devices
