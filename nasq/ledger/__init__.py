"""The ledger: the only record of every job, in Redis. `lua/schema.lua` lists its keys."""

from nasq.ledger.budget_ops import BudgetOps
from nasq.ledger.client_ops import ClientOps
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.coordinator_ops import CoordinatorOps
from nasq.ledger.joining_ops import JoiningOps
from nasq.ledger.migrations import Upgrade, ensure_format
from nasq.ledger.notice_ops import NoticeOps
from nasq.ledger.package_ops import PackageOps
from nasq.ledger.queries import Queries
from nasq.ledger.scheduler_ops import SchedulerOps
from nasq.ledger.store_ops import StoreOps
from nasq.ledger.url import RedisUrl
from nasq.ledger.worker_ops import WorkerOps

__all__ = ["Ledger", "Upgrade"]


class Ledger:
    """A connection to the ledger (the record of every job, in Redis), with commands grouped by sender.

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
        self.budget = BudgetOps(self._connection)
        self.notices = NoticeOps(self._connection)
        self.packages = PackageOps(self._connection)

    def close(self) -> None:
        self._connection.close()
