"""An attempt's files: finding those that it starts with, and getting those that it writes to the store."""

import logging
import shutil
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from nasq._util.timer import RepeatingTimer
from nasq.artifacts.base import MissingError
from nasq.artifacts.folder import FolderStore
from nasq.artifacts.layout import Attempt, AttemptFiles
from nasq.artifacts.s3.snapshot import open_for_writing
from nasq.errors import NasqError, UnreachableError
from nasq.ledger.messages import Outcome
from nasq.worker.attempt.lease import LIVE_TAIL_BYTES, Holding, tail_kept
from nasq.worker.attempt.monitor import Interruption
from nasq.worker.attempt.outcome import DISMISSED

if TYPE_CHECKING:
    from nasq.artifacts.s3.store import S3Store

log = logging.getLogger(__name__)

_DRAINING_SECONDS = 45
"""How long a worker that is leaving tries to store a trial's last files."""
_REFUSALS = 3
"""How often a transfer is tried while S3 answers with an error that is not known to be temporary."""


class LocalSync:
    """In a folder, a trial's files are stored as it writes them."""

    def __init__(self, held: Holding, store: FolderStore) -> None:
        self._held = held
        self._store = store
        self.paths = AttemptFiles.under(store.root, _attempt(held))
        self.notes: list[str] = []
        """For the top of the log."""

    def open(self) -> None:
        lease = self._held.lease
        source = lease.files.source
        origin = Attempt(lease.job, source.trial, source.attempts) if source else None
        self._store.prepare(_attempt(self._held), stray=lease.files.stray, inherit_from=origin)

    def while_stopping(self) -> None:
        pass

    def store(self, outcome: Outcome) -> None:
        pass

    def close(self) -> None:
        pass


class S3Sync:
    """With S3, a trial writes to this worker's disk, and a thread saves what changes."""

    def __init__(self, held: Holding, store: "S3Store") -> None:
        from nasq.artifacts.s3.mirror import Mirror  # slow to import

        self._held = held
        self._context = held.context
        self._scratch = self._context.workspace.attempt_folder()
        self._mirror = Mirror(store, _attempt(held), self._scratch, self._commit, self._check)
        self._seconds = min(self._context.member.lease_seconds / 8, 1)
        self._saver = RepeatingTimer(self._seconds, self._save_while_running, at_once=False)
        self._rest_until = 0.0
        self._writing: deque[set[Path]] = deque(maxlen=2)  # the last look may come after the end
        self._opened = False
        self.paths = self._mirror.files
        self.notes: list[str] = []

    def open(self) -> None:
        files = self._held.lease.files
        saved = files.saved or (files.source.saved if files.source else [])
        try:
            self._persist(lambda: self._mirror.restore(saved, checkpoints_only=not files.saved))
        except MissingError as error:
            self.notes.append(f"starting without the files that were saved, since {error}")
            self._mirror.restore([])
        self._opened = True
        self._saver.start()

    def while_stopping(self) -> None:
        """Called over and over from just before SIGTERM, to learn which files the trial dies writing."""
        self._writing.append(set(open_for_writing()))

    def store(self, outcome: Outcome) -> None:
        """Returns once the files are safe. While the store is away, the trial waits and keeps its lease."""
        self._saver.stop()
        if not self._opened or self._held.verdict == "lost":
            return
        if self._mirror.has_news() and self._are_wanted(outcome):
            interrupted = set[Path]().union(*self._writing)
            self._persist(lambda: self._mirror.save_at_rest(interrupted))
        with suppress(NasqError):  # what is left over goes with the job
            self._mirror.tidy(earlier_attempts=self._held.lease.attempt > 1)
        try:
            self._mirror.save_log(least=tail_kept(outcome) if not self._mirror.log_sent else 0)
        except NasqError as error:
            log.warning("Only the end of trial %d's log is kept: %s", self._held.lease.trial, error)

    def close(self) -> None:
        self._saver.stop()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _are_wanted(self, outcome: Outcome) -> bool:
        if self._held.lease.gang or outcome.state in ("queued", "dismissed"):
            return True
        return self._context.retry_while_unreachable(
            self._context.ledger.worker.keeps, self._held.lease, outcome
        )

    def _save_while_running(self) -> None:
        if (started := time.monotonic()) < self._rest_until or self._writing:
            return
        try:
            self._mirror.save_log(least=LIVE_TAIL_BYTES // 2)
            self._mirror.save_while_running()
            self._mirror.tidy()
            self._held.trouble = ""
        except Interruption:
            pass
        except (NasqError, OSError) as error:
            self._complain(f"runs without saving its checkpoints: {error}")
            self._rest_until = time.monotonic() + 4 * self._seconds
        else:
            self._rest_until = time.monotonic() + min(time.monotonic() - started, 30)

    def _persist(self, transfer: Callable[[], None]) -> None:
        give_up, refusals = time.monotonic() + _DRAINING_SECONDS, 0
        while True:
            try:
                transfer()
            except UnreachableError as error:
                self._complain(f"waits to move its files: {error}")
                self._check()
                if not self._context.is_leaving() or time.monotonic() > give_up:
                    self._held.check()
                time.sleep(self._seconds)
            except NasqError:
                if (refusals := refusals + 1) == _REFUSALS:
                    raise
                time.sleep(self._seconds)
            else:
                self._held.trouble = ""
                return

    def _complain(self, trouble: str) -> None:
        if trouble != self._held.trouble:
            log.warning("Trial %d %s", self._held.lease.trial, trouble)
        self._held.trouble = trouble

    def _commit(self, manifest: str) -> None:
        if not self._context.ledger.worker.save(self._held.lease, manifest):
            raise Interruption(DISMISSED, at_once=True)

    def _check(self) -> None:
        """A download is given up for any cause to stop, and an upload only when it can no longer count."""
        if not self._opened or self._held.verdict == "lost":
            self._held.check()


def files_of(held: Holding) -> LocalSync | S3Sync:
    store = held.context.artifacts
    if isinstance(store, FolderStore):
        return LocalSync(held, store)
    return S3Sync(held, cast("S3Store", store))


def _attempt(held: Holding) -> Attempt:
    return Attempt(held.lease.job, held.lease.trial, held.lease.attempt, held.lease.rank)
