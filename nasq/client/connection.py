"""The connection to the ledger and the artifact store, which a `Client` shares with its `Job` objects."""

import logging
import math
import time
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Self, TypeVar

from nasq._util.retry import retry_while_unreachable
from nasq.artifacts import open_store
from nasq.artifacts.base import ArtifactStore
from nasq.errors import NasqError, UnreachableError
from nasq.ledger import Ledger, Upgrade
from nasq.model.base import SHARED_FLEET
from nasq.model.outbox import Outbox
from nasq.settings import Settings
from nasq.spec.job import NasJobSpec

if TYPE_CHECKING:
    from nasq.queue.outbox import OutboxRunner

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
_OUTAGE_SECONDS = 300
_SPECS_KEPT = 256

_T = TypeVar("_T")


class Connection:
    """A client's connection to a fleet.

    This class is for a shared fleet, which runs independently of this process. The subclasses for an embedded
    fleet, which a client starts for itself, override `admit`, `clean_up_dead_fleets` and `close`.
    """

    def __init__(
        self, url: str, settings: Settings, fleet: str = SHARED_FLEET, upgrade: Upgrade | None = None
    ) -> None:
        self.settings = settings
        self.fleet = fleet
        self._ledger: Ledger | None = Ledger(settings.fleet_url(url), upgrade)
        self.spec_at = lru_cache(_SPECS_KEPT)(lambda job, revision: self.ledger.read.spec(job))
        """Return a job's spec, which is read again only at a new revision. Do not change it."""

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
    def outboxes(self) -> "OutboxRunner":
        from nasq.queue.outbox import OutboxRunner  # reading needs no Celery, which is slow to import

        return OutboxRunner(self.ledger)

    def send(self, outbox: Outbox) -> None:
        """Apply a ledger command's outbox: schedule trials and publish Celery messages."""
        self.outboxes.apply(outbox)

    def poll(self, read: Callable[[], _T], deadline: float | None = None) -> _T:
        """Call `read` and return its result, retrying for up to 5 minutes while Redis is unreachable.

        This lets a caller that follows a job survive a restart of Redis. `deadline`, a value of
        `time.monotonic`, ends the retries sooner.
        """
        give_up_at = min(time.monotonic() + _OUTAGE_SECONDS, deadline or math.inf)
        warned = False

        def call() -> _T:
            self.clean_up_dead_fleets()
            return read()

        def warn_once(error: UnreachableError) -> None:
            nonlocal warned
            if not warned:
                log.warning("%s; trying again for up to %d s", error, _OUTAGE_SECONDS)
            warned = True

        return retry_while_unreachable(
            call, pause=0.5, give_up=lambda: time.monotonic() >= give_up_at, before_retry=warn_once
        )

    def admit(self, spec: NasJobSpec) -> None:
        """Raise an error if this fleet could never run the job.

        This base version accepts any job, because more workers can join a shared fleet later.
        """

    def clean_up_dead_fleets(self) -> None:
        """Do nothing. `EmbeddedConnection` overrides this to cancel the jobs of killed embedded fleets."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if "outboxes" in vars(self):
            self.outboxes.close()
        if self._ledger is not None:
            self._ledger.close()
            self._ledger = None
