"""The coordinator's process. Any number of them may serve one fleet."""

import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from nasq._util.timer import RepeatingTimer
from nasq.coordinator.proposer import Proposer
from nasq.coordinator.reconciler import Reconciler
from nasq.errors import UnreachableError
from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.members import Member
from nasq.ledger.messages import TrialStatus
from nasq.queue.consumer import consume_coordination
from nasq.queue.dispatcher import Dispatcher
from nasq.queue.heartbeat import Heartbeat
from nasq.settings import Settings

log = logging.getLogger(__name__)


class Coordinator:
    def __init__(self, settings: Settings, fleet: str, reconcile: bool) -> None:
        identity, lease = secrets.token_hex(6), settings.lease_seconds
        self.member = Member(
            id=identity,
            name=f"coordinator-{identity[:4]}",
            host=socket.gethostname(),
            fleet=fleet,
            lease_seconds=lease,
        )
        self._ledger = Ledger(settings.fleet_url())
        self._dispatcher = Dispatcher(self._ledger)
        self._dispatcher.check_permissions()
        self._advancer = Proposer(self._ledger, self._dispatcher)
        self._tickers: list[RepeatingTimer] = [
            Heartbeat(self._ledger, self._dispatcher, self.member, settings.heartbeat_file),
            RepeatingTimer(min(lease, 60), self._warn),
        ]
        self._warned: list[str] = []
        if reconcile:
            reconciler = Reconciler(self._ledger, self._dispatcher, self._advancer.advance, fleet, lease)
            self._tickers.append(RepeatingTimer(min(lease / 8, 1), reconciler.reconcile))

    def serve(self) -> int:
        try:
            return consume_coordination(self._dispatcher.app, self)
        finally:
            for ticker in self._tickers:
                ticker.stop()

    def on_ready(self) -> None:
        for ticker in self._tickers:
            ticker.start()
        log.info("%s is ready on %s", self.member.name, self._ledger.address.shown)

    def on_shutdown(self) -> None:
        """Nothing to hand over: whatever is cut short is in the ledger."""

    def on_trial(self, job: str, trial: int, chord: str | None) -> TrialStatus:
        """The message of a trial that ended away from a worker, for its chord and for Flower."""
        with _left_to_the_reconciler():
            return self._ledger.worker.standing(job, trial, chord)
        return TrialStatus(state="queued")

    def advance(self, job: str) -> None:
        with _left_to_the_reconciler():
            self._advancer.advance(job)

    def close_round(self, job: str, round: int, chord: str) -> None:
        with _left_to_the_reconciler():
            self._dispatcher.send(self._ledger.coordinator.close(job, round, chord, "chord"))

    def _warn(self) -> None:
        earlier, self._warned = self._warned, self._ledger.read.warnings()
        for warning in self._warned:
            if warning not in earlier:
                log.warning("Warning: %s", warning)


@contextmanager
def _left_to_the_reconciler() -> Iterator[None]:
    try:
        yield
    except NoSuchJob:
        pass
    except UnreachableError as error:
        log.warning("%s", error)
