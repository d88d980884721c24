"""Delete the artifacts of trials that are no longer among their job's best."""

import logging
from contextlib import suppress

from nasq._util.batches import Batches
from nasq.artifacts.base import ArtifactStore
from nasq.datasets.sweep import release_data
from nasq.errors import NasqError, UnreachableError
from nasq.ledger.commands.worker import WorkerOps

log = logging.getLogger(__name__)

_DELETE_SECONDS, _CONFIRM_SECONDS = 0.25, 5
"""Files are deleted, and deletions are confirmed, in batches. One at a time would slow down quick trials."""


class ArtifactCollector:
    """Deletes trials' stored files in the background, and tells the ledger which ones it has deleted.

    The ledger chooses the trials when a slot finishes an attempt. It assigns a deletion again if it is not
    confirmed within a minute, as after an error.
    """

    def __init__(self, store: ArtifactStore, store_id: str, ledger: WorkerOps) -> None:
        self._store = store
        self._store_id = store_id
        self._ledger = ledger
        self._unwanted = Batches(self._delete, _DELETE_SECONDS)
        self._deleted = Batches(self._confirm, _CONFIRM_SECONDS)

    def delete_later(self, trials: list[tuple[str, int]]) -> None:
        """Queue the deletion of trials' artifacts. Each item is a job's id and a trial's, or 0 for all."""
        self._unwanted.add(trials)

    def delete_due_later(self) -> None:
        """Queue the deletion of all the files that no slot has taken on."""
        trials = self._ledger.take_discards(self._store_id)
        while trials:
            self.delete_later(trials)
            trials = self._ledger.take_discards(self._store_id)

    def delete_due(self) -> None:
        """Delete, on this thread, the files that no slot has taken on, such as those of a deleted job."""
        while trials := self._ledger.take_discards(self._store_id):
            self._delete(trials)
        self._deleted.flush()

    def close(self) -> None:
        """Finish the queued deletions, and confirm them."""
        self._unwanted.flush()
        self._deleted.flush()

    def _delete(self, trials: list[tuple[str, int]]) -> None:
        for job, trial in trials:
            try:
                if trial:
                    self._store.discard(job, trial)
                else:
                    self._store.delete(job)
                    release_data(self._store, job)
            except (NasqError, OSError) as error:
                log.warning("The unwanted files of job %s, trial %d stay for now: %s", job, trial, error)
                if isinstance(error, UnreachableError):  # the others would wait for the store in vain
                    return
            else:
                self._deleted.add([(job, trial)])

    def _confirm(self, trials: list[tuple[str, int]]) -> None:
        with suppress(NasqError):
            self._ledger.confirm_discards(self._store_id, trials)
