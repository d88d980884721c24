"""The ledger's operations, grouped by who calls them. Each is one call of the script."""

from nasq.ledger.client_ops import ClientOps
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.coordinator_ops import CoordinatorOps
from nasq.ledger.queries import Queries
from nasq.ledger.url import RedisUrl
from nasq.ledger.worker_ops import WorkerOps


class Ledger:
    """A transition returns an outbox, which its caller hands to the dispatcher."""

    def __init__(self, url: str) -> None:
        self.address = RedisUrl.parse(url)
        self._script = LedgerConnection(self.address)
        self._script.check()
        self.read = Queries(self._script)
        self.producer = ClientOps(self._script)
        self.worker = WorkerOps(self._script)
        self.coordinator = CoordinatorOps(self._script)

    def close(self) -> None:
        self._script.close()
