"""The ledger's operations, grouped by who calls them. Each is one call of the script."""

from nasq.ledger.address import Address
from nasq.ledger.coordinating import Coordinating
from nasq.ledger.producing import Producing
from nasq.ledger.reading import Reading
from nasq.ledger.script import Script
from nasq.ledger.working import Working


class Ledger:
    """A transition returns an outbox, which its caller hands to the dispatcher."""

    def __init__(self, url: str) -> None:
        self.address = Address.parse(url)
        self._script = Script(self.address)
        self._script.check()
        self.read = Reading(self._script)
        self.producer = Producing(self._script)
        self.worker = Working(self._script)
        self.coordinator = Coordinating(self._script)

    def close(self) -> None:
        self._script.close()
