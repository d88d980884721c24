"""An embedded fleet: a coordinator and a worker on the embedded store, for as long as a client is open."""

import atexit
import logging
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from nasq._util.timer import RepeatingTimer
from nasq.client.client import Client
from nasq.embedded.connection import EmbeddedConnection
from nasq.embedded.services import ServiceProcess
from nasq.errors import InputError, NasqError, nearest
from nasq.scheduling.allocation import most_replicas
from nasq.settings import Settings, load_settings
from nasq.spec.job import NasJobSpec
from nasq.worker.host.capabilities import Capabilities, cores, find_capabilities

log = logging.getLogger(__name__)

_START_SECONDS = 600
"""A worker with real GPUs first tries each framework on them."""
_CLOSED = "its embedded fleet was closed"


def local(
    slots: int | None = None,
    *,
    gpus: Sequence[int | str] | None = None,
    accelerator: str | None = None,
    python: Mapping[str, str] | None = None,
) -> Client:
    """Start an embedded fleet, and return its client.

    Closing the client, by `with`, `close()` or the program's exit, stops the fleet and cancels the
    jobs that still run; they can be resumed. `slots` is how many trials run at once: by default one
    for each GPU, or for each of up to 4 cores. The rest is as for `nasq worker`.
    """
    if slots is not None and (type(slots) is not int or slots < 1):
        raise InputError(f"slots: expected a whole number from 1, not {slots!r}")
    if isinstance(gpus, str | int):
        raise InputError(f"gpus: expected a list of devices, such as [0, 1], not {gpus!r}")
    capabilities = find_capabilities(
        None, python, None if gpus is None else list(map(str, gpus)), accelerator
    )
    return open_fleet(load_settings(), capabilities, slots or len(capabilities.gpus) or min(cores(), 4))


def open_fleet(settings: Settings, capabilities: Capabilities, slots: int) -> Client:
    for warning in capabilities.gpu_warnings:
        log.warning("Warning: %s", warning)
    return Client._over(EmbeddedFleet(settings, capabilities, slots))


def check_fit(spec: NasJobSpec, capabilities: Capabilities, slots: int) -> None:
    """An embedded fleet cannot grow, so a job that it cannot hold would wait for ever."""
    worker = capabilities.member("", "", "", slots, 0)
    for stage, job in spec.stages().items():
        if unserved := capabilities.unserved.get(job.tool):
            raise InputError(
                f"{stage}.job.tool: this machine cannot run {job.tool}: {unserved.cause}; "
                f"install it, or name another interpreter with --python {job.tool}=PATH"
            )
        if job.tool not in capabilities.tools:
            known = [*capabilities.tools, *capabilities.unserved]
            raise InputError(
                f"{stage}.job.tool: no launcher for {job.tool} is installed; {nearest(job.tool, known)}"
            )
        if job.replicas > slots:
            raise InputError(
                f"{stage}.job.replicas: needs {job.replicas} slots at once, but there are {slots}"
            )
        if job.replicas > 1 and job.tool in worker.alone:
            raise InputError(f"{stage}.job.replicas: must be 1 here, since {worker.alone[job.tool]}")
        if most_replicas(job, [worker]) < job.replicas:
            each = f" for each of {job.replicas} replicas" if job.replicas > 1 else ""
            models = ", ".join(gpu.accelerator or "unknown model" for gpu in capabilities.gpus)
            has = f"these GPUs: {models}" if models else "no GPU"
            causes = [capabilities.driver_trouble, *(gpu.trouble for gpu in capabilities.gpus)]
            has = "; ".join(filter(None, [has, *causes]))
            raise InputError(f"{stage}.job.gpus: needs {job.describe()}{each}, but this machine has {has}")


class EmbeddedFleet(EmbeddedConnection):
    def __init__(self, settings: Settings, capabilities: Capabilities, slots: int) -> None:
        super().__init__(settings, secrets.token_hex(4))
        self._capabilities = capabilities
        self._slots = slots
        self._grace = settings.grace_seconds + (60 if self.settings.uses_s3 else 5)
        self._owner = os.getpid()
        self._services: list[ServiceProcess] = []
        self._alive = self._lock_of(self.fleet)
        self._supervisor = RepeatingTimer(0.5, self._revive)
        atexit.register(self.close)
        try:
            self._start(slots)
        except BaseException:
            self.close()
            raise

    def admit(self, spec: NasJobSpec) -> None:
        check_fit(spec, self._capabilities, self._slots)
        for worker in self.ledger.read.fleet().workers(self.fleet):  # it has tried its frameworks on the GPUs
            for stage, job in spec.stages().items():
                if job.gpus and job.tool in worker.gpu_trouble:
                    raise InputError(f"{stage}.job.gpus: {worker.gpu_trouble[job.tool]}")

    def close(self) -> None:
        if self._ledger is None or os.getpid() != self._owner:
            return
        atexit.unregister(self.close)
        # These run last to first, and all of them, also when a second Ctrl-C cuts the wait short.
        with ExitStack() as steps:
            steps.callback(super().close)
            steps.callback(self._alive.release)
            steps.callback(self._clear_own)
            for service in self._services:
                steps.callback(service.kill)
            self._supervisor.stop()
            with suppress(NasqError):
                self._cancel_jobs(self.fleet, _CLOSED, workers_gone=False)
            for service in self._services:
                service.process.stop()
            for service in self._services:
                service.process.has_ended(within=self._grace + 45)

    def _clear_own(self) -> None:
        with self._redis.mutex(), suppress(NasqError, FileNotFoundError):  # else the next user tidies up
            self._clear(self.fleet, _CLOSED)

    def _start(self, slots: int) -> None:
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
        for arguments in (["coordinator"], ["worker", f"--slots={slots}", *self._capabilities.options()]):
            self._services.append(
                ServiceProcess([*arguments, f"--fleet={self.fleet}"], env, folder, self._grace)
            )
        deadline = time.monotonic() + _START_SECONDS
        while not (
            (fleet := self.ledger.read.fleet()).workers(self.fleet) and fleet.has_coordinator(self.fleet)
        ):
            for service in self._services:
                service.check()
            if time.monotonic() > deadline:
                raise NasqError(f"the embedded fleet did not start within {_START_SECONDS} s")
            time.sleep(0.02)
        self._supervisor.start()

    def _revive(self) -> None:
        for service in self._services:
            try:
                service.revive()
            except NasqError as error:
                self._cancel_jobs(self.fleet, str(error), workers_gone=True)
                raise
