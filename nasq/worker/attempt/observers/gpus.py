"""Check an attempt's GPUs before it launches, watch them, and decide what follows if memory runs out."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property

import psutil

from nasq._util.timer import check_interval
from nasq.ledger.commands.scheduler import GpuUse
from nasq.model.members import WHOLE_GPU, Gpu, Member
from nasq.model.progress import GpuPeak, Outcome
from nasq.policies.out_of_memory import escalate, out_of_memory_error
from nasq.policies.packing import jax_fraction
from nasq.scheduling.allocation import largest_share, on_largest_gpus
from nasq.scheduling.bookings import share_of
from nasq.spec.memory import describe_memory
from nasq.worker.attempt.launch.processes import Interruption
from nasq.worker.attempt.lease import Trouble
from nasq.worker.attempt.observers.base import Observed, Observer
from nasq.worker.attempt.outcome import outcomes
from nasq.worker.gpus.discovery import ask_driver
from nasq.worker.gpus.driver import GpuInfo
from nasq.worker.gpus.health import trouble_with
from nasq.worker.gpus.recent_checks import RecentChecks
from nasq.worker.gpus.watch import GpuWatch


class AttemptGpus(Observer):
    """The GPUs that are booked for one rank of an attempt. `check_lease` raises if the attempt must stop."""

    def __init__(self, attempt: Observed, trouble: Trouble, check_lease: Callable[[], None]) -> None:
        self._context, self._capture = attempt.context, attempt.capture
        self._lease = lease = attempt.lease
        self._trouble, self._check_lease = trouble, check_lease
        self._shares = dict(zip(lease.gpus, lease.shares, strict=True))
        self._foreign: dict[str, int] = {}
        self._watch = GpuWatch(lease.gpus, has_whole_gpus=not lease.resources.shares_gpu)

    def devices(self) -> list[str]:
        """Return the GPUs' names in CUDA_VISIBLE_DEVICES."""
        names = {gpu.id: gpu.device for gpu in self._booked}
        return [names.get(id, id) for id in self._lease.gpus]

    def jax_fraction(self) -> float | None:
        """Return the part of each GPU that JAX may use, or None if their memory is not known."""
        fractions = []
        for gpu in self._booked:
            total = gpu.memory
            if gpu.shares_main_memory:
                total = psutil.virtual_memory().total
            if total:
                booked = round(self._shares[gpu.id] * gpu.capacity / WHOLE_GPU)
                free = total - gpu.reserved - self._foreign.get(gpu.id, 0)
                fractions.append(jax_fraction(booked=booked, free=free, total=total))
        return min(fractions, default=None)

    def peak(self) -> GpuPeak | None:
        """Return the most memory that the trial has held so far on any one GPU."""
        return self._watch.peak

    def before_prepare(self, until_end: ExitStack) -> None:
        """Make sure that the trial cannot start on the CPU unnoticed, or on a GPU that is full.

        Raises an `Interruption` that requeues the trial if it would.
        """
        if not self._real:
            return
        uses = self._measure(self._read_unless_just_read)
        for gpu in self._real:
            load, foreign = uses[gpu.id]
            self._foreign[gpu.id] = foreign.held
            wanted = share_of(self._lease.resources, gpu, foreign.held)
            if load + wanted.share > wanted.limit:
                where = f"GPU {gpu.device[:12]} on worker {self._context.member.name}"
                reason = f"{describe_memory(foreign.held)} of {where} were taken just before its start"
                raise Interruption(Outcome(cause="gpu_taken", reason=reason))

    def before_launch(self, until_exit: ExitStack) -> None:
        if self._real or any(gpu.real for gpu in self._context.member.gpus):
            self._watch.start(self._real)
            until_exit.callback(self._watch.stop)

    def on_tick(self) -> Outcome | None:
        """Return the trial's failure if it has been seen on a GPU that is not its own."""
        if self._watch.unbooked_index is None:
            return None
        return outcomes.trial_error(
            f"it opened GPU {self._watch.unbooked_index}, which is not booked for it; "
            "ask for GPUs with `gpus`, and leave CUDA_VISIBLE_DEVICES as nasq sets it"
        )

    def after_crash(self, failure: Outcome) -> Outcome:
        """Return what follows if a trial's `failure` was a lack of GPU memory, and otherwise that failure."""
        output = self._capture.log.text(64_000)
        context, lease, request = self._context, self._lease, self._lease.resources
        if not (lease.gpus and out_of_memory_error(output, is_crowded=True)):
            return failure
        if self._real:
            self._measure(lambda: ask_driver().devices)
        fleet = context.retry(context.ledger.read.fleet)
        is_crowded = request.shares_gpu or any(id in fleet.foreign for id in lease.gpus)
        is_crowded = is_crowded or any(gpu.parent for gpu in self._booked)  # a MIG instance is a part too
        error = out_of_memory_error(output, is_crowded=is_crowded)
        if not error:
            return failure
        workers = fleet.workers(context.member.fleet)
        if not lease.needs_largest_gpu:  # after an outage of Redis, healthy workers count as gone for a while
            workers += [each for each in fleet.gone if each.fleet == context.member.fleet]
        had = min((gpu.capacity_beside(fleet.foreign.get(gpu.id, 0)) for gpu in self._booked), default=0)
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
        had_alone = None if request.shares_gpu else had
        return outcomes.out_of_memory(error, escalation, had=had_alone)

    @cached_property
    def _booked(self) -> list[Gpu]:
        gpus = [gpu for gpu in self._context.member.gpus if gpu.id in self._lease.gpus]
        if len(gpus) < len(self._lease.gpus):  # the worker has found some since it started
            gpus = [gpu for gpu in self._latest_member().gpus if gpu.id in self._lease.gpus]
        return gpus

    @cached_property
    def _real(self) -> list[Gpu]:
        return [gpu for gpu in self._booked if gpu.real]

    def _latest_member(self) -> Member:
        return self._context.retry(self._context.ledger.read.fleet).latest(self._context.member)

    def _measure(self, read: Callable[[], list[GpuInfo]]) -> dict[str, GpuUse]:
        return self._context.retry(self._context.foreign_memory.measure, self._real, read, self._shares)

    def _read_unless_just_read(self) -> list[GpuInfo]:
        """Return the driver's reading of working GPUs, or none if the job's last trial has just taken one."""
        recent = RecentChecks(self._context.workspace.folder, self._lease.job)
        if self._lease.attempt == 1 and recent.cover(self._lease.gpus):
            return []
        started = time.monotonic()
        devices = self._wait_until_working()
        recent.add(self._lease.gpus, time.monotonic() - started)
        return devices

    def _wait_until_working(self) -> list[GpuInfo]:
        """Wait until the driver says that the GPUs work, and return its reading.

        Once the worker's own record also shows a fault, the trial is requeued. If it were requeued sooner,
        this same worker would be given the trial again.
        """
        ids = [gpu.id for gpu in self._real]
        while True:
            driver = ask_driver(self._real, only_these=True)
            fault = trouble_with(ids, driver)
            if not fault:
                self._trouble.text = ""
                return driver.devices
            self._trouble.text = f"waits for its GPUs, since {fault}"
            member = self._latest_member()
            if not set(ids) <= {gpu.id for gpu in member.working_gpus(self._lease.resources.environment)}:
                raise Interruption(outcomes.worker_broken(f"on worker {member.name}, {fault}"))
            self._check_lease()
            time.sleep(check_interval(self._context.member.lease_seconds, 2))
