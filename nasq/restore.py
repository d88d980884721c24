"""Restore a backup of the ledger, and cancel the restored jobs that no fleet could continue."""

import logging
from contextlib import closing
from typing import NamedTuple

from nasq.ledger import Ledger, Upgrade
from nasq.ledger.backup import transfer
from nasq.ledger.backup.backup_file import Backup
from nasq.ledger.backup.borrowing import with_loans
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.url import RedisUrl
from nasq.model.base import SHARED_FLEET
from nasq.queue.outbox import OutboxRunner

log = logging.getLogger(__name__)

_CELERY_KEYS = ("nasq.*", "celery-taskset-meta-*-round-*")
"""Patterns of the Redis keys of nasq's queues and chords. A restored job uses its chords' ids again, and the
reconciler sends the messages that it needs."""
_REASON = "it was restored from a backup, without the fleet that ran it"


class Restored(NamedTuple):
    """What a restore did to jobs. Each field lists their ids."""

    removed: list[str]
    """Those that were in the ledger before, and are not in the backup."""
    continuing: list[str]
    cancelled: list[str]
    borrowing: list[str]
    """Those whose files belong to another ledger."""


def restore(url: str, saved: Backup, *, overwrite: bool, embedded: bool, take_over: bool = False) -> Restored:
    """Replace the ledger in the Redis at `url` with a backup. `embedded` says that it is the embedded Redis.

    An unfinished job goes on if its fleet is alive, or if it belongs to the shared fleet, whose workers may
    start later. Any other is cancelled, so that it can be resumed. So is one whose files are borrowed, as
    they are in any Redis but the backup's own, unless `take_over` says that this one replaces it.
    """
    with closing(LedgerConnection(RedisUrl.parse(url))) as connection:
        connection.check_server()
        loans = with_loans(saved, set(transfer.marks(connection)), embedded=embedded, take_over=take_over)
        earlier = transfer.restore(connection, loans.backup, overwrite=overwrite, stale_keys=_CELERY_KEYS)
    with (
        closing(Ledger(url, Upgrade(backup_folder=None))) as ledger,
        closing(OutboxRunner(ledger)) as outboxes,
    ):
        fleets = {member.fleet for member in ledger.read.fleet().live}
        if not embedded:
            fleets.add(SHARED_FLEET)
        for warning in ledger.read.warnings():
            log.warning("Warning: %s", warning)
        present = set(ledger.read.jobs())
        restored = Restored(
            [job for job in earlier if job not in present], [], [], sorted(loans.jobs & present)
        )
        for active in ledger.read.active():
            if active.fleet in fleets and active.job not in loans.jobs:
                restored.continuing.append(active.job)
            else:
                outboxes.apply(ledger.client.cancel(active.job, _REASON, workers_gone=True))
                restored.cancelled.append(active.job)
    return restored
