"""Delete the stored files (artifacts) of trials that are no longer among their job's best."""

import logging
import time
from collections import deque
from contextlib import suppress
from functools import partial

from nasq._util.background import BackgroundExecutor
from nasq.artifacts.base import ArtifactStore
from nasq.errors import NasqError, UnreachableError
from nasq.ledger.worker_ops import WorkerOps

log = logging.getLogger(__name__)

_CONFIRM_SECONDS = 5
"""Deletions are confirmed to the ledger in batches, this long after the first of a batch."""


class ArtifactCollector:
    """Deletes trials' stored files in the background, and tells the ledger which ones it has deleted.

    The ledger (the job records in Redis) chooses the trials when a worker's pool process finishes an attempt.
    It assigns a deletion again if it is not confirmed within a minute, as after an error. The collector has a
    thread of its own, so that sending Celery messages never waits for a slow store.
    """

    def __init__(self, store: ArtifactStore, store_id: str, ledger: WorkerOps) -> None:
        self._store = store
        self._store_id = store_id
        self._ledger = ledger
        self._executor = BackgroundExecutor(when_idle=self._confirm_if_due)
        self._unconfirmed: deque[tuple[str, int]] = deque()
        self._confirm_at = 0.0

    def delete_later(self, trials: list[tuple[str, int]]) -> None:
        """Queue the deletion of trials' artifacts. Each item is a job's id and a trial's, or 0 for all."""
        self._executor.submit(partial(self._delete, trials))

    def delete_due(self) -> None:
        """Delete, on this thread, the files that no slot has taken on, such as those of a deleted job."""
        while trials := self._ledger.take_discards(self._store_id):
            self._delete(trials)
        self._confirm()

    def close(self) -> None:
        """Finish the queued deletions, and confirm them."""
        self._executor.join()
        self._confirm()

    def _delete(self, trials: list[tuple[str, int]]) -> None:
        for job, trial in trials:
            try:
                self._store.discard(job, trial) if trial else self._store.delete(job)
            except (NasqError, OSError) as error:
                log.warning("The unwanted files of job %s, trial %d stay for now: %s", job, trial, error)
                if isinstance(error, UnreachableError):  # the others would wait for the store in vain
                    return
                continue
            if not self._unconfirmed:
                self._confirm_at = time.monotonic() + _CONFIRM_SECONDS
            self._unconfirmed.append((job, trial))
            self._confirm_if_due()

    def _confirm_if_due(self) -> float | None:
        """Report the finished deletions to the ledger, if the batching delay has passed.

        Return the seconds of delay that remain, or None if nothing is left to report.
        """
        if self._unconfirmed and (seconds := self._confirm_at - time.monotonic()) > 0:
            return seconds
        self._confirm()
        return None

    def _confirm(self) -> None:
        deleted = []
        with suppress(IndexError):  # item by item, since `close` calls this from another thread
            while True:
                deleted.append(self._unconfirmed.popleft())
        if deleted:
            with suppress(NasqError):
                self._ledger.confirm_discards(self._store_id, deleted)
