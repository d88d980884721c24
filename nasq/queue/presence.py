"""Telling the fleet that a worker or coordinator is alive."""

from collections.abc import Callable
from contextlib import suppress

from nasq.errors import NasqError
from nasq.ledger.ledger import Ledger
from nasq.ledger.members import Member
from nasq.queue.dispatch import Dispatcher
from nasq.ticker import Ticker


class Presence(Ticker):
    def __init__(
        self,
        ledger: Ledger,
        dispatcher: Dispatcher,
        member: Member,
        is_leaving: Callable[[], bool] = lambda: False,
    ) -> None:
        def beat() -> None:
            dispatcher.send(ledger.worker.leave(member) if is_leaving() else ledger.worker.beat(member))

        super().__init__(member.lease_seconds / 4, beat)
        self._dispatcher = dispatcher
        self._member = member

    def stop(self) -> None:
        super().stop()
        with suppress(NasqError):  # then it expires
            self._dispatcher.forget(self._member)
