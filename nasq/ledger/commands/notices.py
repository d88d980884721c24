"""The commands with which a coordinator sends notices: `lua/commands/notices.lua`."""

from typing import Literal

from nasq.ledger.commands import encoding
from nasq.ledger.connection import Commands
from nasq.model.jobs import Notice


class NoticeOps(Commands):
    """Hands out the notices that wait in the ledger, and records where each has been delivered."""

    def take(self, fleet: str, pause: float) -> list[Notice]:
        """Return a fleet's notices that are due. Nobody gets them again for at least `pause` seconds."""
        reply = self._run("notices.take", fleet=fleet, pause_ms=encoding.milliseconds(pause), grows=False)
        return list(map(Notice.model_validate, reply["notices"]))

    def note_sent(self, notice: Notice, destination: str, wanted: list[str]) -> None:
        """Record that one destination has a notice, and finish the notice if all the `wanted` ones have.

        A destination is a word that stands for a URL.
        """
        self._run(
            "notices.sent",
            job=notice.job,
            name=notice.name,
            destination=destination,
            wanted=wanted,
            grows=False,
        )

    def finish(self, notice: Notice) -> None:
        """Record that every destination has a notice."""
        self._run("notices.finish", job=notice.job, name=notice.name, grows=False)

    def add(self, job: str, kind: Literal["stuck", "doubt"], subject: str, reason: str) -> None:
        """Add a notice, unless the job has had one of that kind and `subject` since it was last started."""
        self._run("notices.add", job=job, kind=kind, subject=subject, reason=reason, grows=False)
