"""A connection to the embedded store, with no workers of its own."""

import shutil
from pathlib import Path

from nasq._util.locks import FileLock
from nasq.client.connection import Connection
from nasq.embedded.redis_server import EmbeddedRedis
from nasq.errors import NasqError
from nasq.ledger.messages import SHARED_FLEET
from nasq.settings import Settings
from nasq.spec.job import NasJobSpec


class EmbeddedConnection(Connection):
    """Each embedded fleet holds a lock in its folder, which tells for certain whether it lives."""

    def __init__(self, settings: Settings, fleet: str = SHARED_FLEET) -> None:
        self._redis = EmbeddedRedis(settings.home)
        self._fleets = settings.home / "fleets"
        self._ledger = None
        try:
            self._fleets.mkdir(exist_ok=True)
            super().__init__(self._redis.url, settings.embedded(), fleet)
            self.tidy()
        except BaseException:
            EmbeddedConnection.close(self)
            raise

    def admit(self, spec: NasJobSpec) -> None:
        raise NasqError("the job's embedded fleet has just stopped; run the command again")

    def tidy(self) -> None:
        """Cancel the jobs of fleets that were killed, so that they show as they are and can be resumed."""
        with self._redis.mutex():
            for folder in filter(Path.is_dir, self._fleets.iterdir()):
                if self._lock_of(folder.name).is_free():
                    self._clear(folder.name, "the process that ran it was killed")

    def close(self) -> None:
        super().close()
        self._redis.close()

    def _lock_of(self, fleet: str) -> FileLock:
        return FileLock(self._fleets / fleet / "alive.lock")

    def _cancel_jobs(self, fleet: str, reason: str, *, workers_gone: bool) -> None:
        for active in self.ledger.read.active():
            if active.fleet == fleet:
                self.send(self.ledger.producer.cancel(active.job, reason, workers_gone=workers_gone))

    def _clear(self, fleet: str, reason: str) -> None:
        """Remove what a fleet whose processes are gone has left. The caller holds the door."""
        self._cancel_jobs(fleet, reason, workers_gone=True)
        self.dispatcher.forget_fleet(fleet)
        shutil.rmtree(self._fleets / fleet)
