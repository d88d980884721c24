"""A connection to the embedded Redis that starts no worker or coordinator."""

import shutil
from pathlib import Path

from nasq._util.locks import FileLock
from nasq.client.connection import Connection
from nasq.embedded.redis_server import EmbeddedRedis
from nasq.errors import NasqError
from nasq.ledger import Upgrade
from nasq.model.base import SHARED_FLEET
from nasq.settings import Settings
from nasq.spec.job import NasJobSpec


class EmbeddedConnection(Connection):
    """A connection that reads and manages the jobs of NASQ_HOME's embedded Redis, but cannot run them.

    The process that started an embedded fleet holds a file lock in the fleet's folder, so a free lock proves
    that the fleet is dead.
    """

    def __init__(self, settings: Settings, fleet: str = SHARED_FLEET) -> None:
        self._redis = EmbeddedRedis(settings.home)
        self._fleets = settings.home / "fleets"
        self._ledger = None
        try:
            self._fleets.mkdir(exist_ok=True)
            super().__init__(self._redis.url, settings.embedded(), fleet, self._upgrade_if_unused(settings))
            self.clean_up_dead_fleets()
        except BaseException:
            EmbeddedConnection.close(self)
            raise

    def admit(self, spec: NasJobSpec) -> None:
        """Always raise NasqError: no job can start through this connection, because it has no worker."""
        raise NasqError("the job's embedded fleet has just stopped; run the command again")

    def clean_up_dead_fleets(self) -> None:
        """Cancel the jobs of embedded fleets whose process was killed.

        The jobs then no longer show as running, and can be resumed.
        """
        with self._redis.mutex():
            for folder in filter(Path.is_dir, self._fleets.iterdir()):
                if self._liveness_lock(folder.name).is_free():
                    self._remove_fleet(folder.name, "the process that ran it was killed")

    def close(self) -> None:
        super().close()
        self._redis.close()

    def _upgrade_if_unused(self, settings: Settings) -> Upgrade | None:
        """Allow an upgrade of an older ledger, unless it would stop a search that is running."""
        with self._redis.mutex():
            if all(FileLock(path).is_free() for path in self._fleets.glob("*/alive.lock")):
                return Upgrade(settings.backup_folder)
        return None

    def _liveness_lock(self, fleet: str) -> FileLock:
        return FileLock(self._fleets / fleet / "alive.lock")

    def _cancel_jobs(self, fleet: str, reason: str, *, workers_gone: bool) -> None:
        for active in self.ledger.read.active():
            if active.fleet == fleet:
                self.send(self.ledger.client.cancel(active.job, reason, workers_gone=workers_gone))

    def _remove_fleet(self, fleet: str, reason: str) -> None:
        """Cancel the jobs of an embedded fleet that has stopped, and remove its queues and folder.

        The caller must hold the file lock from `EmbeddedRedis.mutex`.
        """
        self._cancel_jobs(fleet, reason, workers_gone=True)
        self.outboxes.remove_fleet(fleet)
        shutil.rmtree(self._fleets / fleet)
