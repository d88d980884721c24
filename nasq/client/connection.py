"""What a client and its jobs share."""

import logging
import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from nasq.artifacts import open_store
from nasq.artifacts.base import ArtifactStore
from nasq.artifacts.bundle import Bundle, pack
from nasq.errors import NasqError, UnreachableError
from nasq.ledger import Ledger
from nasq.ledger.messages import SHARED_FLEET, Outbox
from nasq.settings import Settings
from nasq.spec.job import NasJobSpec

if TYPE_CHECKING:
    from nasq.queue.dispatcher import Dispatcher

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
_OUTAGE_SECONDS = 300

_T = TypeVar("_T")


def pack_code(spec: NasJobSpec, settings: Settings) -> Bundle:
    return pack(spec.code, without=[settings.home, settings.artifact_folder])


class Connection:
    """To a fleet that runs by itself. An embedded one overrides `admit`, `tidy` and `close`."""

    def __init__(self, url: str, settings: Settings, fleet: str = SHARED_FLEET) -> None:
        self.settings = settings
        self.fleet = fleet
        self._ledger: Ledger | None = Ledger(url)

    @property
    def ledger(self) -> Ledger:
        if self._ledger is None:
            raise NasqError(
                "this client is closed; read its jobs before it closes, "
                "or open another as you did this one and use its job(ID)"
            )
        return self._ledger

    @cached_property
    def artifacts(self) -> ArtifactStore:
        return open_store(self.settings)

    @cached_property
    def dispatcher(self) -> "Dispatcher":
        from nasq.queue.dispatcher import Dispatcher  # reading needs no Celery, which is slow to import

        return Dispatcher(self.ledger)

    def send(self, outbox: Outbox) -> None:
        self.dispatcher.send(outbox)

    def poll(self, look: Callable[[], _T], deadline: float | None = None) -> _T:
        """One look at a job that is being followed. It sits out a restart of Redis."""
        give_up, warned = min(time.monotonic() + _OUTAGE_SECONDS, deadline or math.inf), False
        while True:
            try:
                self.tidy()
                return look()
            except UnreachableError as error:
                if time.monotonic() >= give_up:
                    raise
                if not warned:
                    log.warning("%s; trying again for up to %d s", error, _OUTAGE_SECONDS)
                warned = True
                time.sleep(0.5)

    def admit(self, spec: NasJobSpec) -> None:
        """Raise if the job could never run here. This fleet may grow, so it admits all."""

    def tidy(self) -> None:
        """Bring the ledger up to date with what only this machine can know."""

    def close(self) -> None:
        if "dispatcher" in vars(self):
            self.dispatcher.close()
        if self._ledger is not None:
            self._ledger.close()
            self._ledger = None
