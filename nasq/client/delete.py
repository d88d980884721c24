"""Delete a job from the ledger, and its files from every artifact store that has some."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nasq.client.connection import POLL_SECONDS, Connection
from nasq.client.data import forget_failed_submits
from nasq.datasets.sweep import release_data
from nasq.errors import InputError, NasqError
from nasq.ledger.backup.borrowing import BORROWED_FILES

log = logging.getLogger(__name__)


def delete_job(connection: Connection, job: str) -> None:
    """Delete a job that has ended. Files that this client cannot reach are left to the workers that can."""
    ledger = connection.ledger.client
    in_s3, uses_s3 = connection.ledger.read.summary(job).in_s3, connection.settings.uses_s3
    borrowed = connection.ledger.stores.borrowed()[job]
    if in_s3 and not uses_s3 and not borrowed:
        raise InputError(f"job {job} has its files in S3; set NASQ_ARTIFACTS to its workers' bucket")
    while not ledger.can_delete(job):
        time.sleep(POLL_SECONDS)  # until the job's last attempts stop, or their leases expire
    # The bucket may not exist until a worker has started. The files go first, so that an error keeps the job.
    # In a restored copy they are left to the workers, since only the ledger knows where the copy has written.
    store = None
    if in_s3 == uses_s3 and not borrowed:
        store = _delete_files(connection, job)
    if not borrowed:
        _delete_data(connection, job, has_files_here=in_s3 == uses_s3)
    workers = ledger.delete(job, store)
    while workers is None:
        time.sleep(POLL_SECONDS)
        workers = ledger.delete(job, store)
    if borrowed:
        log.warning("The files that job %s had before the restore stay, since they %s.", job, BORROWED_FILES)
    elif workers:
        log.warning(
            "Job %s has files that this machine cannot reach, from worker %s. They are deleted as soon as a "
            "worker with that artifact store runs.",
            job,
            ", ".join(workers),
        )


def _delete_files(connection: Connection, job: str) -> str | None:
    """Delete a job's files from this client's artifact store, and return that store's id if it has one."""
    with _explained(job):
        connection.artifacts.delete(job)
        return connection.artifacts.read_id()


def _delete_data(connection: Connection, job: str, *, has_files_here: bool) -> None:
    """Delete the data that only this job uses. It may have sent some although no trial has run."""
    has_sent_data = any(data.stored for data in connection.ledger.read.spec(job).data.values())
    try:
        with _explained(job):
            forget_failed_submits(connection)
            is_deleted = release_data(connection.artifacts, job)
    except NasqError:
        if has_sent_data or has_files_here:
            raise
        return
    if not is_deleted:
        log.warning("Data is being uploaded, so the data that only job %s used is deleted after that.", job)


@contextmanager
def _explained(job: str) -> Iterator[None]:
    try:
        yield
    except NasqError:
        raise
    except OSError as error:
        raise NasqError(
            f"cannot delete job {job}: cannot remove {error.filename}: {error.strerror}"
        ) from None
