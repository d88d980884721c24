"""Telling the fleet that a worker or coordinator is alive."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nasq._util.timer import RepeatingTimer
from nasq.errors import NasqError
from nasq.ledger import Ledger
from nasq.ledger.members import Member
from nasq.queue.dispatcher import Dispatcher


class Heartbeat(RepeatingTimer):
    """`describe` gives the member as it is now, or None once it is leaving."""

    def __init__(
        self,
        ledger: Ledger,
        dispatcher: Dispatcher,
        member: Member,
        heartbeat_file: Path | None,
        describe: Callable[[], Member | None] | None = None,
    ) -> None:
        def beat() -> None:
            now = describe() if describe else member
            dispatcher.send(ledger.worker.beat(now) if now else ledger.worker.leave(member))
            if heartbeat_file:
                heartbeat_file.touch()

        super().__init__(min(member.lease_seconds / 4, 15), beat)
        self._dispatcher = dispatcher
        self._member = member

    def stop(self, *, wait: bool = True) -> None:
        super().stop(wait=wait)
        with suppress(NasqError):  # then it expires
            self._dispatcher.forget(self._member)
