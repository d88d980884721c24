"""The embedded fleet: a coordinator and a worker that run on this machine while a client is open."""

import atexit
import logging
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from nasq._util.timer import RepeatingTimer
from nasq.client.client import Client, client_on
from nasq.embedded.connection import EmbeddedConnection
from nasq.embedded.services import ServiceProcess
from nasq.errors import InputError, NasqError, did_you_mean
from nasq.model.members import Gpu, Member
from nasq.model.outbox import Outbox
from nasq.scheduling.allocation import can_hold, has_labels
from nasq.scheduling.bookings import Bookings
from nasq.scheduling.explain import describe_pools
from nasq.scheduling.slots import Slots, default_local_slots
from nasq.scheduling.waiting_trainers import could_deadlock
from nasq.settings import Settings, load_settings
from nasq.spec.job import NasJobSpec
from nasq.spec.memory import describe_memory
from nasq.spec.resources import ResourceRequest
from nasq.worker.host.capabilities import Capabilities, find_capabilities
from nasq.worker.host.resources import cores

log = logging.getLogger(__name__)

_START_SECONDS = 600
"""The start-up timeout. It is long because a worker with real GPUs first tests each framework on them."""
_CLOSED_REASON = "its embedded fleet was closed"


def local(
    slots: int | None = None,
    *,
    gpus: Sequence[int | str] | None = None,
    accelerator: str | None = None,
    python: Mapping[str, str] | None = None,
    gpu_memory: str | Sequence[str] | None = None,
    labels: str | Sequence[str] = (),
    data: Mapping[str, str | Path] | None = None,
    containers: str | None = None,
    mounts: Sequence[str] = (),
) -> Client:
    """Start a coordinator and a worker on this machine, with the private Redis of `NASQ_HOME`.

    Closing the client, by `with`, `close()` or the program's exit, stops the fleet and cancels the
    jobs that still run. They can be resumed later.

    Args:
        slots: How many trials or ranks run at once. The default is enough to pack each GPU, or without
            GPUs one for each core, up to 4.
        gpus: The GPUs to use, as indexes in `nvidia-smi` or as UUIDs. The default is all visible GPUs.
        accelerator: A name for the GPUs' model, in place of the name that the driver reports.
        python: The path of the interpreter for each tool's trials, such as
            `{"tensorflow": "/envs/tf/bin/python"}`. The default is this process's interpreter.
        gpu_memory: The most memory that trials may book, such as `"24GB"`, on all GPUs or on each.
        labels: The labels that this machine has, for jobs that name some.
        data: The path of each folder or file that jobs name as `{from: worker}`.
        containers: The runtime for jobs with an `image`: `docker`, `podman` or `apptainer`.
        mounts: Further folders that containers see, each as `nasq worker --mount` takes it.

    Returns:
        A client of the new fleet. It refuses jobs that need more than this fleet has.

    Raises:
        InputError: An argument or a `NASQ_*` setting is invalid, or `NASQ_HOME` cannot be used.
        NasqError: `redis-server` is not installed, or one of the fleet's processes did not start.
    """
    if slots is not None and (type(slots) is not int or slots < 1):
        raise InputError(f"slots: expected a whole number from 1, not {slots!r}")
    if isinstance(gpus, str | int):
        raise InputError(f"gpus: expected a list of devices, such as [0, 1], not {gpus!r}")
    devices = None
    if gpus is not None:
        devices = list(map(str, gpus))
    if isinstance(gpu_memory, str | int | float):
        gpu_memory = [gpu_memory]
    if isinstance(labels, str):
        labels = [labels]
    capabilities = find_capabilities(
        python=python,
        gpus=devices,
        accelerator=accelerator,
        gpu_memory=gpu_memory,
        labels=labels,
        data=data,
        containers=containers,
        mounts=mounts,
    )
    if slots:
        chosen = Slots(slots)
    else:
        chosen = default_local_slots(capabilities.gpus, cores())
    return open_fleet(load_settings(), capabilities, chosen)


def open_fleet(settings: Settings, capabilities: Capabilities, slots: Slots) -> Client:
    """Start a coordinator and a worker on this machine, and return a client for them.

    The worker offers the tools and GPUs in `capabilities`, and has these `slots`.
    """
    for warning in capabilities.gpu_warnings:
        log.warning("Warning: %s", warning)
    return client_on(EmbeddedFleet(settings, capabilities, slots))


def check_fit(spec: NasJobSpec, capabilities: Capabilities, slots: Slots) -> None:
    """Raise InputError if this machine cannot run every stage of a job.

    No other worker can join an embedded fleet, so such a job would otherwise wait for ever.
    """
    worker = capabilities.member("", "", "", slots, 0)
    capabilities.declared_data(spec)
    for stage, job in spec.stages().items():
        request = job.resources.model_copy(update={"worker_data": []})
        built = worker.as_if_built(request)
        if not can_hold(request, [built]):
            raise InputError(f"{stage}.job.{_describe_shortage(request, capabilities, built)}")
    if spec.measure and could_deadlock(spec, [], [worker]):
        needed = spec.search.max_parallel_trial_count * spec.search.job.replicas + spec.measure.job.replicas
        advice = f"give this machine {needed} slots, or lower search.max_parallel_trial_count"
        if could_deadlock(spec, [], [capabilities.member("", "", "", Slots(needed), 0)]):
            advice = "let measure trials share the machine and its GPUs with them, or use a fleet"
        raise InputError(
            "measure: trainers that wait for their latency could fill every slot, and then none would be "
            f"measured; {advice}"
        )


def _describe_shortage(job: ResourceRequest, capabilities: Capabilities, worker: Member) -> str:
    """Return an error message that says which resource a job needs and this machine lacks.

    It starts with the job file's key that asks for the resource: such as `tool` or `gpus`.
    """
    if job.image and not worker.containers:
        return "image: needs a container runtime; add --containers docker, podman or apptainer"
    if not worker.has(job.environment):
        unserved = capabilities.unserved.get(job.tool)
        if unserved:
            return (
                f"tool: this machine cannot run {job.tool}: {unserved.cause}; "
                "install it, list it in `requirements`, "
                f"or name another interpreter with --python {job.tool}=PATH"
            )
        known = [*capabilities.tools, *capabilities.unserved]
        return f"tool: no launcher for {job.tool} is installed; {did_you_mean(job.tool, known)}"
    if not has_labels(worker, job):
        options = " ".join(f"--label {label}" for label in job.labels)
        return f"labels: this machine was not given these labels; if it suits the job, add {options}"
    slots = Bookings().free_slots(job, worker)
    if slots < job.replicas:
        return f"replicas: needs {job.replicas} slots at once, but there are {slots}"
    if job.replicas > 1 and job.tool in worker.alone:
        return f"replicas: must be 1 here, since {worker.alone[job.tool]}"
    each = ""
    if job.replicas > 1:
        each = f" for each of {job.replicas} replicas"
    for pool, amount in worker.pool_needs(job):
        if amount * job.replicas > pool.size:
            key = "cpus" if pool == worker.cores else "memory"
            needs = " and ".join(job.cores_and_memory())
            return f"{key}: needs {needs}{each}, but this machine has {describe_pools(worker)}"
    models = ", ".join(_describe_gpu(gpu, job) for gpu in capabilities.gpus)
    has = f"these GPUs: {models}" if models else "no GPU"
    causes = [capabilities.driver_trouble, *(gpu.trouble for gpu in capabilities.gpus)]
    has = "; ".join(filter(None, [has, *causes]))
    if job.gpu_memory and any(not gpu.capacity for gpu in capabilities.gpus):
        has += "; declare their memory with --gpu-memory"
    if job.accelerator and any(not gpu.accelerator for gpu in capabilities.gpus):
        has += "; declare their model with --accelerator"
    key = "gpus" if job.gpus else "gpu_memory"
    return f"{key}: needs {job.describe()}{each}, but this machine has {has}"


def _describe_gpu(gpu: Gpu, job: ResourceRequest) -> str:
    text = gpu.accelerator or "unknown model"
    if job.gpu_memory and gpu.capacity:
        text += f" with {describe_memory(gpu.capacity)}"
    return text


class EmbeddedFleet(EmbeddedConnection):
    """Runs a coordinator and a worker as subprocesses, and connects to the private, local Redis they use.

    Until `close` is called, it restarts either process if it dies.
    """

    def __init__(self, settings: Settings, capabilities: Capabilities, slots: Slots) -> None:
        super().__init__(settings, secrets.token_hex(4))
        self._capabilities = capabilities
        self._slots = slots
        seconds_to_save = 60 if self.settings.uses_s3 else 5
        self._grace = settings.grace_seconds + seconds_to_save
        self._owner = os.getpid()
        self._services: list[ServiceProcess] = []
        self._alive = self._liveness_lock(self.fleet)
        self._supervisor = RepeatingTimer(0.5, self._restart_dead_services)
        atexit.register(self.close)
        try:
            self._start(slots)
        except BaseException:
            self.close()
            raise

    def admit(self, spec: NasJobSpec) -> None:
        """Raise InputError if this fleet's worker cannot run every stage of the job."""
        check_fit(spec, self._capabilities, self._slots)
        # Only the running worker knows whether each framework works on the GPUs.
        for worker in self.ledger.read.fleet().workers(self.fleet):
            for stage, job in spec.stages().items():
                if job.gpu_count and not job.has_own_environment and job.tool in worker.gpu_trouble:
                    raise InputError(f"{stage}.job.gpus: {worker.gpu_trouble[job.tool]}")

    def close(self) -> None:
        """Cancel the fleet's jobs and stop its processes. In a forked child, do nothing."""
        if self._ledger is None or os.getpid() != self._owner:
            return
        atexit.unregister(self.close)
        # The callbacks run in reverse order. All of them run even if a second Ctrl-C interrupts the wait.
        with ExitStack() as steps:
            steps.callback(super().close)
            steps.callback(self._alive.release)
            steps.callback(self._remove_own_fleet)
            for service in self._services:
                steps.callback(service.kill)
            self._supervisor.stop()
            with suppress(NasqError):
                self._cancel_jobs(self.fleet, _CLOSED_REASON, workers_gone=False)
            for service in self._services:
                service.process.stop()
            for service in self._services:
                service.process.has_ended(within=self._grace + 45)

    def _remove_own_fleet(self) -> None:
        # After an error, the next process to connect removes what is left.
        with self._redis.mutex(), suppress(NasqError, FileNotFoundError):
            self._remove_fleet(self.fleet, _CLOSED_REASON)

    def _start(self, slots: Slots) -> None:
        """Start the coordinator and the worker, and wait until both have registered in Redis."""
        folder = self._fleets / self.fleet
        with self._redis.mutex():
            folder.mkdir()
            self._alive.acquire()
        env = os.environ | {
            "NASQ_REDIS_URL": self._redis.url,
            "NASQ_HOME": str(self.settings.home),
            "NASQ_ARTIFACTS": self.settings.artifacts or str(self.settings.artifact_folder),
            "NASQ_LEASE_SECONDS": str(self.settings.lease_seconds),
        }
        sizes = [f"--slots={slots.total}"]
        if slots.cpu:
            sizes.append(f"--cpu-slots={slots.cpu}")
        for arguments in (["coordinator"], ["worker", *sizes, *self._capabilities.options()]):
            self._services.append(
                ServiceProcess([*arguments, f"--fleet={self.fleet}"], env, folder, self._grace)
            )
        self.send(Outbox())  # imports Celery while they start
        deadline = time.monotonic() + _START_SECONDS
        while not self._has_registered():
            for service in self._services:
                service.raise_if_stopped()
            if time.monotonic() > deadline:
                raise NasqError(f"the embedded fleet did not start within {_START_SECONDS} s")
            time.sleep(0.01)
        self._supervisor.start()

    def _has_registered(self) -> bool:
        fleet = self.ledger.read.fleet()
        return bool(fleet.workers(self.fleet)) and fleet.has_coordinator(self.fleet)

    def _restart_dead_services(self) -> None:
        """Restart a dead coordinator or worker. If one keeps dying, cancel the fleet's jobs."""
        for service in self._services:
            try:
                service.restart_if_dead()
            except NasqError as error:
                self._cancel_jobs(self.fleet, str(error), workers_gone=True)
                raise
