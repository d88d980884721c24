"""A worker's main process: a Celery worker with one pool process for each slot."""

import _signal  # type: ignore[import-not-found]  # `signal` converts to enums, which is slow
import logging
import mmap
import os
import secrets
import signal
import socket
from contextlib import suppress
from functools import cache, partial
from typing import Any

from nasq._util.timer import RepeatingTimer, check_interval
from nasq.artifacts import open_store
from nasq.artifacts.layout import is_s3_store
from nasq.errors import InputError, NasqError, UnreachableError
from nasq.ledger import Ledger
from nasq.ledger.commands.stores import FleetStore
from nasq.model.base import SHARED_FLEET
from nasq.model.lease import TrialStatus
from nasq.model.members import Member, gpu_troubles
from nasq.queue.consumer import consume_trials
from nasq.queue.heartbeat import Heartbeat
from nasq.queue.outbox import OutboxRunner
from nasq.scheduling.slots import Slots, default_worker_slots
from nasq.settings import Settings
from nasq.worker.artifact_gc import ArtifactCollector
from nasq.worker.assets.data import DataProvider
from nasq.worker.assets.job_assets import JobAssets
from nasq.worker.attempt.launch.env_vars import inheritance
from nasq.worker.attempt.launch.forkserver_pool import ForkServerPool
from nasq.worker.context import WorkerContext
from nasq.worker.environments.provider import EnvironmentProvider
from nasq.worker.gpus.discovery import ask_driver
from nasq.worker.gpus.foreign import ForeignMemory
from nasq.worker.gpus.health import GpuHealth
from nasq.worker.host.capabilities import Capabilities
from nasq.worker.host.disk import Disks
from nasq.worker.host.network import own_address
from nasq.worker.host.resources import cores
from nasq.worker.host.workspace import Workspace
from nasq.worker.joining import join_store, reserve_name
from nasq.worker.slot import Slot

log = logging.getLogger(__name__)


class Worker:
    """Consumes trial messages, sends the heartbeat, and watches this machine's GPUs and disks.

    The queue's consumer calls the `on_` methods. `on_trial` and `on_slot_exit` run in a pool
    process, and the others in the main process.
    """

    def __init__(
        self,
        settings: Settings,
        fleet: str,
        capabilities: Capabilities,
        name: str | None,
        slots: Slots | None,
        address: str | None,
    ) -> None:
        identity = secrets.token_hex(6)
        slots = slots or default_worker_slots(capabilities.gpus)
        if address:
            address = own_address(address)
        self._capabilities = capabilities
        self._pid = os.getpid()
        self._stopping = mmap.mmap(-1, 1)  # shared with the pool's processes
        self._signalled = False
        self._trouble: str | None = None
        artifacts = open_store(settings)
        self._ledger = ledger = Ledger(settings.fleet_url())
        store = {"store": artifacts.ensure_id(), "artifacts": artifacts.shown}
        self._outboxes = OutboxRunner(ledger)
        self._outboxes.dispatcher.check_permissions()
        if fleet == SHARED_FLEET:
            join_store(ledger, FleetStore.of(artifacts, store["store"]), artifacts.shown)
        self._gpus = GpuHealth(capabilities, retry_seconds=10 * settings.lease_seconds)
        self._foreign_memory = ForeignMemory(ledger.scheduler, self._outboxes.apply)
        self._gpu_timer = RepeatingTimer(
            min(settings.lease_seconds / 2, 15), self._refresh_gpus, at_once=False
        )
        try:
            self._workspace = Workspace(settings.home, identity)
        except OSError as error:
            raise InputError(f"cannot write to {error.filename}: {error.strerror}; check NASQ_HOME") from None
        name = name or self._default_name(identity, fleet, settings.lease_seconds)
        self.member = capabilities.member(identity, name, fleet, slots, settings.lease_seconds).model_copy(
            update=store | self._gpu_fields()
        )
        self._heartbeat = Heartbeat(
            ledger, self._outboxes, self.member, settings.heartbeat_file, self._current_member
        )
        folders = [self._workspace.folder]
        if not settings.uses_s3:
            folders.insert(0, settings.artifact_folder)
        self._disks = Disks(folders, pause_seconds=10 * settings.lease_seconds)
        inherited = cache(partial(inheritance, dict(os.environ), settings.withheld_variables, cores()))
        environments = EnvironmentProvider(ledger, settings.home, inherited(1), capabilities)
        data = DataProvider(settings)
        self._assets = JobAssets(
            ledger.read,
            {"requirements": environments, "image": environments, "data": data},
            self._workspace.folder / "assets",
            self._heartbeat.tick_now,
        )
        self._asset_timers = [
            RepeatingTimer(check_interval(settings.lease_seconds, 2), self._refresh_assets),
            RepeatingTimer(2 * settings.lease_seconds, self._assets.evict),
        ]
        context = WorkerContext(
            ledger=ledger,
            apply=self._outboxes.apply,
            member=self.member,
            tools=capabilities.tools,
            assets=self._assets,
            data=data,
            declared_data=capabilities.data,
            address=address,
            grace_seconds=settings.grace_seconds,
            artifacts=artifacts,
            workspace=self._workspace,
            disks=self._disks,
            fork_servers=ForkServerPool(settings.lease_seconds, settings.grace_seconds),
            foreign_memory=self._foreign_memory,
            inherited=inherited,
            is_stopping=self._is_stopping,
            gpu_warnings=self._gpus.status.tool_warnings,
        )
        self._slot = Slot(context, self._outboxes)
        self._collector = ArtifactCollector(artifacts, self.member.store, ledger.worker)
        self._cleanup_timer = RepeatingTimer(min(settings.lease_seconds / 2, 15), self._collector.delete_due)

    def serve(self) -> int:
        """Run until the worker is told to stop, and return its exit status."""
        try:
            return consume_trials(self._outboxes.dispatcher.app, self)
        finally:
            for timer in (self._gpu_timer, self._cleanup_timer, *self._asset_timers):
                timer.stop(wait=False)
            self._heartbeat.stop()
            with suppress(NasqError):  # then the reservation expires
                self._ledger.joining.release_name(self.member.name, self.member.id)
            self._workspace.remove()

    def on_ready(self) -> None:
        real = [gpu for gpu in self._gpus.status.gpus if gpu.real]
        if real:
            with suppress(NasqError):  # the timer measures again
                self._foreign_memory.measure(real, lambda: ask_driver().devices)
        for timer in (self._heartbeat, *self._asset_timers):
            timer.start()
        # Slots that are forked later could not use S3 if this process had. They delete as their trials end.
        if not is_s3_store(self.member.store):
            self._cleanup_timer.start()
        for name, tool in self._capabilities.tools.items():
            log.info("Serving %s with %s", name, tool.describe())
        for name, unserved in self._capabilities.unserved.items():
            log.info("Not serving %s: %s", name, unserved.cause)
        for warning in self._capabilities.gpu_warnings:
            log.warning("Warning: %s", warning)
        self._log_gpus()
        if self._gpus.needs_refresh:
            self._gpu_timer.start()
        with suppress(NasqError):
            for warning in self._ledger.read.warnings():
                log.warning("Warning: %s", warning)
        log.info(
            "%s is ready; slots: %d; queues: %s",
            self.member.name,
            self.member.slots,
            ", ".join(self.member.queues) or "none that are shared, since it is reserved",
        )

    def on_shutdown(self) -> None:
        self._stopping[0] = 1

    def on_trial(self, job: str, trial: int, rank: int = 0) -> TrialStatus:
        # A supervisor may signal the whole process group. Survive that, to give the trial its grace period.
        previous = _signal.signal(signal.SIGTERM, self._note_signal)
        try:
            return self._slot.run(job, trial, rank)
        finally:
            _signal.signal(signal.SIGTERM, previous)
            self._signalled = False

    def on_slot_exit(self) -> None:
        self._slot.close()

    def _default_name(self, identity: str, fleet: str, lease_seconds: float) -> str:
        """Return a name that this worker gets again when it restarts, since drains and bars go by name."""
        if fleet != SHARED_FLEET:  # a drain must not outlast an embedded fleet
            return f"{socket.gethostname()}-{fleet[:4]}"
        killed = self._workspace.killed
        for worker in self._ledger.read.fleet().workers(fleet):
            if worker.id in killed:
                self._outboxes.remove_member(worker)
        return reserve_name(self._ledger, identity, lease_seconds, killed)

    def _current_member(self) -> Member | None:
        """Return this worker's record for the next heartbeat, or None once it is stopping.

        This also deletes the scratch folders that killed pool processes have left behind.
        """
        self._workspace.sweep()
        folder = self._disks.low_on_space()
        trouble = None
        if folder:
            trouble = f"the disk of {folder} is full"
        if trouble and trouble != self._trouble:
            log.warning("Taking no trials, since %s", trouble)
        elif self._trouble and not trouble:
            log.warning("Taking trials again")
        self._trouble = trouble
        member = self.member.model_copy(update={"trouble": trouble} | self._gpu_fields())
        if self._stopping[0]:
            return None
        return self._assets.described_in(member, self._gpus.status.driver_trouble)

    def _refresh_assets(self) -> None:
        with suppress(UnreachableError):  # the heartbeat logs it
            self._assets.refresh(self.member.model_copy(update=self._gpu_fields()))

    def _gpu_fields(self) -> dict[str, Any]:
        status = self._gpus.status
        return {"gpus": status.gpus, "gpu_trouble": status.trouble}

    def _refresh_gpus(self) -> None:
        before = self._gpus.status
        self._foreign_memory.measure([gpu for gpu in before.gpus if gpu.real], self._gpus.refresh)
        if self._gpus.status != before:
            self._log_gpus()
            self._heartbeat.tick_now()

    def _log_gpus(self) -> None:
        status = self._gpus.status
        if not status.driver_trouble:
            for gpu in status.gpus:
                log.info("GPU %s", gpu.describe())
            if not status.gpus:
                log.info("No GPU is used: %s", self._capabilities.why_no_gpus())
        for trouble in gpu_troubles(status.trouble, [gpu.trouble for gpu in status.gpus]):
            log.warning("Warning: this worker %s", trouble)
        for warning in dict.fromkeys([status.driver_warning, *status.tool_warnings.values()]):
            if warning:
                log.warning("Warning: %s", warning)

    def _note_signal(self, *_: object) -> None:
        self._signalled = True

    def _is_stopping(self) -> bool:
        """Return, in a pool process, whether the worker is stopping or gone.

        Outside Linux, a pool process outlives a worker that was killed.
        """
        return bool(self._stopping[0] or self._signalled) or os.getppid() != self._pid
