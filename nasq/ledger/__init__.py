"""The ledger: the only record of every job, in Redis. `lua/schema.lua` lists its keys."""

from nasq.ledger.commands.budget import BudgetOps
from nasq.ledger.commands.client import ClientOps
from nasq.ledger.commands.confirmation import ConfirmationOps
from nasq.ledger.commands.coordinator import CoordinatorOps
from nasq.ledger.commands.joining import JoiningOps
from nasq.ledger.commands.notices import NoticeOps
from nasq.ledger.commands.packages import PackageOps
from nasq.ledger.commands.queries import Queries
from nasq.ledger.commands.scheduler import SchedulerOps
from nasq.ledger.commands.stores import StoreOps
from nasq.ledger.commands.worker import WorkerOps
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.migrations.upgrade import Upgrade, ensure_format
from nasq.ledger.url import RedisUrl

__all__ = ["Ledger", "Upgrade"]


class Ledger:
    """A connection to the ledger, with commands grouped by sender.

    Opening it upgrades a ledger of an older format if `upgrade` allows that, and otherwise raises. A command
    that changes a job returns an outbox: the Celery messages to publish and other follow-up work. The caller
    must pass the outbox to `OutboxRunner.apply`.
    """

    def __init__(self, url: str, upgrade: Upgrade | None = None) -> None:
        self.address = RedisUrl.parse(url)
        self._connection = LedgerConnection(self.address)
        self._connection.check_server()
        ensure_format(self._connection, upgrade)
        self.read = Queries(self._connection)
        self.client = ClientOps(self._connection)
        self.stores = StoreOps(self._connection)
        self.joining = JoiningOps(self._connection)
        self.worker = WorkerOps(self._connection)
        self.scheduler = SchedulerOps(self._connection)
        self.coordinator = CoordinatorOps(self._connection)
        self.confirmation = ConfirmationOps(self._connection)
        self.budget = BudgetOps(self._connection)
        self.notices = NoticeOps(self._connection)
        self.packages = PackageOps(self._connection)

    def close(self) -> None:
        self._connection.close()
