"""A worker's process: a Celery worker with one pool process a slot."""

import logging
import mmap
import os
import secrets
import signal
import socket
from contextlib import suppress
from typing import Any

from nasq.artifacts.choice import open_store
from nasq.errors import InputError, NasqError
from nasq.ledger.ledger import Ledger
from nasq.ledger.members import Member, apart, gpu_troubles
from nasq.ledger.messages import Standing
from nasq.queue.consume import consume_trials
from nasq.queue.dispatch import Dispatcher
from nasq.queue.presence import Presence
from nasq.settings import Settings
from nasq.ticker import Ticker
from nasq.worker.disk import Disks
from nasq.worker.environment import inheritance
from nasq.worker.equipment import Equipment, cores
from nasq.worker.gpu_health import GpuHealth
from nasq.worker.network import own_address
from nasq.worker.runner import Runner
from nasq.worker.station import Station
from nasq.worker.warmth import Templates
from nasq.worker.workspace import Workspace

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        settings: Settings,
        fleet: str,
        equipment: Equipment,
        name: str | None,
        slots: int | None,
        address: str | None,
    ) -> None:
        identity = secrets.token_hex(6)
        name = name or f"{socket.gethostname()}-{identity[:4]}"
        slots = slots or len(equipment.gpus) or 1
        address = address and own_address(address)
        self._equipment = equipment
        self._pid = os.getpid()
        self._leaving = mmap.mmap(-1, 1)  # shared with the pool's processes
        self._signalled = False
        self._trouble: str | None = None
        artifacts = open_store(settings)
        self._ledger = ledger = Ledger(settings.fleet_url())
        store = {"store": artifacts.enrol(), "artifacts": artifacts.shown}
        self._dispatcher = Dispatcher(ledger)
        self._dispatcher.check_permissions()
        self._gpus = GpuHealth(equipment, retry_seconds=10 * settings.lease_seconds)
        self._gpu_watch = Ticker(min(settings.lease_seconds / 2, 15), self._watch_gpus, at_once=False)
        self.member = equipment.member(identity, name, fleet, slots, settings.lease_seconds).model_copy(
            update=store | self._gpu_fields()
        )
        self._presence = Presence(
            ledger, self._dispatcher, self.member, settings.heartbeat_file, self._as_it_is
        )
        try:
            self._workspace = Workspace(settings.home, identity)
        except OSError as error:
            raise InputError(f"cannot write to {error.filename}: {error.strerror}; check NASQ_HOME") from None
        stored = [] if settings.uses_s3 else [settings.artifact_folder]
        self._disks = Disks([*stored, self._workspace.folder], patience=10 * settings.lease_seconds)
        station = Station(
            ledger,
            self.member,
            equipment.tools,
            address,
            settings,
            artifacts,
            self._workspace,
            self._disks,
            Templates(settings.lease_seconds, settings.grace_seconds),
            inheritance(os.environ, settings.withheld_variables, cores(), slots),
            self._is_leaving,
            self._gpus.status.tool_warnings,
        )
        self._runner = Runner(station, self._dispatcher)

    def serve(self) -> int:
        try:
            return consume_trials(self._dispatcher.app, self)
        finally:
            self._gpu_watch.stop(wait=False)
            self._presence.stop()
            self._workspace.remove()

    def on_ready(self) -> None:
        self._presence.start()
        for name, tool in self._equipment.tools.items():
            log.info("Serving %s with %s", name, tool.describe())
        for name, unserved in self._equipment.unserved.items():
            log.info("Not serving %s: %s", name, unserved.cause)
        for warning in self._equipment.gpu_warnings:
            log.warning("Warning: %s", warning)
        self._log_gpus()
        if self._gpus.is_needed:
            self._gpu_watch.start()
        with suppress(NasqError):
            others = self._ledger.read.fleet().workers(self.member.fleet)
            for warning in self._ledger.read.warnings() + apart([self.member, *others]):
                log.warning("Warning: %s", warning)
        log.info(
            "%s is ready; slots: %d; queues: %s",
            self.member.name,
            self.member.slots,
            ", ".join(self.member.queues),
        )

    def on_shutdown(self) -> None:
        self._leaving[0] = 1

    def on_trial(self, job: str, trial: int, chord: str | None) -> Standing:
        return self._run(job, trial, 0, chord)

    def on_rank(self, job: str, trial: int, rank: int) -> None:
        self._run(job, trial, rank, None)

    def on_slot_exit(self) -> None:
        self._runner.close()

    def _run(self, job: str, trial: int, rank: int, chord: str | None) -> Standing:
        # A supervisor may signal the whole process group. Dying of it would give the trial no warning.
        previous = signal.signal(signal.SIGTERM, self._note_signal)
        try:
            return self._runner.run(job, trial, rank, chord)
        finally:
            signal.signal(signal.SIGTERM, previous)
            self._signalled = False

    def _as_it_is(self) -> Member | None:
        self._workspace.sweep()
        folder = self._disks.without_room()
        trouble = f"the disk of {folder} is full" if folder else None
        if trouble != self._trouble:
            log.warning("%s", f"Taking no trials, since {trouble}" if trouble else "Taking trials again")
        self._trouble = trouble
        return (
            None
            if self._leaving[0]
            else self.member.model_copy(update={"trouble": trouble} | self._gpu_fields())
        )

    def _gpu_fields(self) -> dict[str, Any]:
        status = self._gpus.status
        return {"gpus": status.gpus, "gpu_trouble": status.trouble}

    def _watch_gpus(self) -> None:
        before = self._gpus.status
        self._gpus.refresh()
        if self._gpus.status != before:
            self._log_gpus()
            self._presence.hurry()

    def _log_gpus(self) -> None:
        status = self._gpus.status
        for gpu in [] if status.driver_trouble else status.gpus:
            log.info("GPU %s", gpu.describe())
        if not status.gpus and not status.driver_trouble:
            log.info("No GPU is used: %s", self._equipment.why_no_gpus())
        for trouble in gpu_troubles(status.trouble, [gpu.trouble for gpu in status.gpus]):
            log.warning("Warning: this worker %s", trouble)
        for warning in dict.fromkeys([status.driver_warning, *status.tool_warnings.values()]):
            if warning:
                log.warning("Warning: %s", warning)

    def _note_signal(self, *_: object) -> None:
        self._signalled = True

    def _is_leaving(self) -> bool:
        """Asked in a pool process. Outside Linux, one outlives a worker that was killed."""
        return bool(self._leaving[0] or self._signalled) or os.getppid() != self._pid
