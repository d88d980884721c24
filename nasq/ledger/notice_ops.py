"""The commands with which a coordinator sends notices: `lua/commands/notices.lua`."""

from typing import Literal

from nasq.ledger import encoding, requests
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.messages import Notice


class NoticeOps:
    """Hands out the notices that wait in the ledger, and records where each has been delivered."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._run = connection.run

    def take(self, fleet: str, pause: float) -> list[Notice]:
        """Return a fleet's notices that are due. Nobody gets them again for at least `pause` seconds."""
        request = requests.TakeNotices(fleet=fleet, pause_ms=encoding.milliseconds(pause))
        return list(map(Notice.model_validate, self._run(request).result["notices"]))

    def note_sent(self, notice: Notice, destination: str, wanted: list[str]) -> None:
        """Record that one destination has a notice, and finish the notice if all the `wanted` ones have.

        A destination is a word that stands for a URL.
        """
        self._run(
            requests.NoticeSent(job=notice.job, name=notice.name, destination=destination, wanted=wanted)
        )

    def finish(self, notice: Notice) -> None:
        """Record that every destination has a notice."""
        self._run(requests.FinishNotice(job=notice.job, name=notice.name))

    def add(self, job: str, kind: Literal["stuck", "doubt"], subject: str, reason: str) -> None:
        """Add a notice, unless the job has had one of that kind and `subject` since it was last started."""
        self._run(requests.AddNotice(job=job, kind=kind, subject=subject, reason=reason))
