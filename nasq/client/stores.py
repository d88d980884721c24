"""Keep a shared fleet on one artifact store, and a restored ledger out of another ledger's files."""

from nasq.client.connection import Connection
from nasq.errors import InputError
from nasq.ledger.backup.borrowing import why_not_run
from nasq.ledger.commands.stores import FleetStore
from nasq.model.base import SHARED_FLEET


def check_files_are_own(connection: Connection, job: str) -> None:
    """Raise InputError if a job would run in a store in which its files are borrowed."""
    ledger = connection.ledger
    borrowed = ledger.stores.borrowed()[job]
    if not borrowed:
        return
    used: set[str | None] = {worker.store for worker in ledger.read.fleet().workers(connection.fleet)}
    if not used:
        recorded = ledger.stores.recorded()
        if recorded:
            used = {recorded.id}
        else:
            used = {connection.artifacts.read_id()}
    if used & borrowed:
        local = ""
        if connection.fleet != SHARED_FLEET:
            local = " with --local"
        raise InputError(why_not_run(job) + local)


def move_fleet(connection: Connection) -> None:
    """Make this client's store the one that the shared fleet's workers must use. No file is copied."""
    store = connection.artifacts
    new = FleetStore.of(store, store.ensure_id())
    for worker in connection.ledger.read.fleet().workers(SHARED_FLEET):
        if worker.store != new.id:
            raise InputError(f"first stop worker {worker.name}, which keeps files in {worker.artifacts}")
    connection.ledger.stores.record(new, replace=True)
