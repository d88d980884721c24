"""Telling the fleet that a worker or coordinator is alive."""

from contextlib import suppress

from nasq.errors import NasqError
from nasq.ledger.ledger import Ledger
from nasq.ledger.members import Member
from nasq.queue.dispatch import Dispatcher
from nasq.ticker import Ticker


class Presence(Ticker):
    def __init__(self, ledger: Ledger, dispatcher: Dispatcher, member: Member, lease: float) -> None:
        super().__init__(lease / 4, lambda: dispatcher.send(ledger.worker.beat(member, lease)))
        self._dispatcher = dispatcher
        self._member = member

    def stop(self) -> None:
        super().stop()
        with suppress(NasqError):  # then it expires
            self._dispatcher.forget(self._member)
