"""Seeing an attempt's files into the store, and what becomes of the attempt if its machine lets it down."""

import errno
import logging
from collections.abc import Callable
from contextlib import closing

from nasq.errors import NasqError, UnreachableError
from nasq.ledger.messages import Outcome
from nasq.worker.attempt.artifact_sync import LocalSync, S3Sync, files_of
from nasq.worker.attempt.lease import Holding
from nasq.worker.attempt.monitor import Interruption
from nasq.worker.attempt.outcome import crowded_out, failed
from nasq.worker.host.disk import fills, size_of

log = logging.getLogger(__name__)


def with_files(held: Holding, run: Callable[[LocalSync | S3Sync], Outcome]) -> Outcome:
    disks, worker = held.context.disks, held.context.member.name
    with closing(files_of(held)) as files:
        folder = files.paths.log.parent

        def out_of_room() -> Outcome:  # what it wrote last may be cut short, and is not stored
            return crowded_out(worker, disks.ran_out(size_of(folder) if isinstance(files, S3Sync) else 0))

        try:
            outcome = run(files)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                return out_of_room()
            outcome = _outcome_of(error, f"worker {worker} could not run it")
        if outcome.state == "failed" and (disk := disks.full()):
            if not fills(folder, disk):
                return out_of_room()
            outcome = failed(f"filled the disk of {disk} on worker {worker}: {outcome.reason}", outcome.at)
        try:
            files.store(outcome)
        except Exception as error:
            unstored = _outcome_of(error, f"worker {worker} could not store its files")
            return unstored if outcome.state == "succeeded" else outcome  # no result without its model
    return outcome


def _outcome_of(error: Exception, what: str) -> Outcome:
    if isinstance(error, Interruption):
        return error.outcome
    if isinstance(error, UnreachableError):
        raise error
    log.error("%s: %s", what, error, exc_info=not isinstance(error, OSError | NasqError))
    return failed(f"{what}: {error}")
