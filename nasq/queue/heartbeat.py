"""Tell the fleet that a worker or coordinator is alive."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nasq._util.timer import RepeatingTimer
from nasq.errors import NasqError
from nasq.ledger import Ledger
from nasq.model.members import Member
from nasq.queue.outbox import OutboxRunner


class Heartbeat(RepeatingTimer):
    """A timer that renews a member's record in the ledger, to show that it is alive.

    It runs at least four times in each lease period, and removes the record when it is stopped. `describe`
    returns the up-to-date record, or None once the process is shutting down.
    """

    def __init__(
        self,
        ledger: Ledger,
        outboxes: OutboxRunner,
        member: Member,
        heartbeat_file: Path | None,
        describe: Callable[[], Member | None] | None = None,
    ) -> None:
        def beat() -> None:
            now = describe() if describe else member
            if now:
                outboxes.apply(ledger.scheduler.heartbeat(now))
            else:
                outboxes.apply(ledger.scheduler.leave(member))
            if heartbeat_file:
                heartbeat_file.touch()

        super().__init__(min(member.lease_seconds / 4, 15), beat)
        self._outboxes = outboxes
        self._member = member

    def stop(self, *, wait: bool = True) -> None:
        super().stop(wait=wait)
        with suppress(NasqError):  # then the entry expires
            self._outboxes.remove_member(self._member)
