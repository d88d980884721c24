"""Restore the artifacts that an attempt starts with, and save those that it writes to the artifact store."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from nasq._util.files import has_files, try_remove_tree
from nasq._util.retry import retry_while_unreachable
from nasq._util.timer import RepeatingTimer
from nasq.artifacts.base import MissingError
from nasq.artifacts.claim import claim
from nasq.artifacts.folder import FolderStore
from nasq.artifacts.layout import CHECKPOINTS, OUTPUT, AttemptFiles, AttemptId, Stamp, architecture_digest
from nasq.artifacts.links import AttemptLinks, CopyRule
from nasq.artifacts.reuse import files_folder
from nasq.errors import NasqError, UnreachableError
from nasq.guard.own_processes import open_for_writing
from nasq.ledger.backup.borrowing import why_not_run
from nasq.model.lease import Lease
from nasq.model.progress import Outcome, Progress
from nasq.worker.attempt.launch.processes import Interruption
from nasq.worker.attempt.lease import LIVE_TAIL_BYTES, LeaseRenewer, Trouble, final_tail_bytes
from nasq.worker.attempt.outcome.outcomes import LEASE_LOST
from nasq.worker.context import WorkerContext

if TYPE_CHECKING:
    from nasq.artifacts.s3.store import S3Store

log = logging.getLogger(__name__)

_LAST_SAVE_SECONDS = 45
"""How long to try to store the last files of a trial that will resume, as after a preemption."""
_MAX_REFUSALS = 3
"""How often a transfer is tried while S3 answers with an error that is not known to be temporary."""


def attempt_id(lease: Lease) -> AttemptId:
    return AttemptId(lease.job, lease.trial, lease.attempt, lease.rank)


def _stamp(lease: Lease) -> Stamp:
    return Stamp(lease.started_at, architecture_digest(lease.stage, lease.params))


def missing_checkpoints(lease: Lease, checkpoints: Path) -> str | None:
    """Return a warning if a train trial should start from its search trial's checkpoints, and has none."""
    source = lease.files.source
    if not source or has_files(checkpoints):
        return None
    if source.discarded:
        cause = "they were not kept"
    else:
        cause = "it saved none, or they are in another store"
    return f"it started without the checkpoints of search trial {source.trial}, since {cause}"


def _lost_files(lease: Lease, cause: str) -> list[str]:
    """Return the warning for a restart that finds no files of its trial, unless it was to start without."""
    if lease.attempt <= lease.files.checkpoints_since:
        return []
    if lease.files.in_other_stores:
        cause = "they are in another artifact store"
    return [f"attempt {lease.attempt} started without the files of its earlier attempts, since {cause}"]


def settle_links(folder: Path, rule: CopyRule, outcome: Outcome, *, only_workspace: bool) -> list[str]:
    """Replace links in the folders of an attempt that has ended by copies. Return notes for its log.

    `folder` holds the output and checkpoint folders. With `only_workspace`, only links into this slot's
    scratch folder are replaced, as is right for a rank whose folders rank 0 shares.
    """
    will_restart = outcome.state == "queued" and outcome.cause not in ("pruned", "cancelled")
    try:
        return AttemptLinks(folder).settle(rule, only_workspace=only_workspace or will_restart)
    except OSError as error:
        if outcome.state == "succeeded":  # no result without its model
            raise
        return [f"cannot copy what the trial's links point to: {error}"]


class LocalSync:
    """Artifact sync for a store that is a folder. The trial writes straight into it, so nothing is copied."""

    manifest: str | None = None

    def __init__(
        self, context: WorkerContext, store: FolderStore, lease: Lease, renewer: LeaseRenewer
    ) -> None:
        self._context, self._store, self._lease, self._renewer = context, store, lease, renewer
        self._in_use = ExitStack()
        self.files = AttemptFiles.under(store.root, attempt_id(lease))

    def restore(self) -> list[str]:
        """Fill the attempt's folders with the files that it starts with. Return warnings for the trial."""
        lease, attempt, stamp = self._lease, attempt_id(self._lease), _stamp(self._lease)
        folder = self._store.root / attempt.folder
        # Within a lease, even the processes of an attempt whose worker hangs are killed by their guard.
        patience = self._context.member.lease_seconds + 1
        self._in_use.callback(claim(folder, stamp, patience=patience, confirm=self._confirm_lease).release)
        parent = None
        source = lease.files.source
        if source and not source.discarded:
            parent = (
                AttemptId(lease.job, source.trial, source.attempts),
                architecture_digest("search", lease.params),
            )
        since = {OUTPUT: lease.files.output_since, CHECKPOINTS: lease.files.checkpoints_since}
        # An attempt that shows no sign of having run may have ended before it had folders.
        has_run = lease.files.has_run or lease.files.in_other_stores
        is_lost = has_run and not self._store.has_checkpoint_folder(attempt, stamp.architecture)
        reused = self._store.prepare(
            attempt, stamp.architecture, stray=lease.files.stray, parent=parent, since=since
        )
        if reused:
            self._in_use.callback(reused.release)
            self.files = self.files.moved_to(files_folder(folder))
        if not is_lost:
            return []
        return _lost_files(lease, f"they are not in {self._store.shown}")

    def while_stopping(self) -> None:
        pass

    def store(self, outcome: Outcome) -> None:
        pass

    def close(self) -> None:
        """Release the locks which show that the attempt may write to its folders."""
        self._in_use.close()

    def _confirm_lease(self) -> None:
        """Renew the lease at once, and raise `Interruption` if the attempt must stop."""
        context = self._context
        renewal = context.retry(
            context.ledger.worker.renew, self._lease, Progress(), context.member.lease_seconds
        )
        self._renewer.check(renewal.status)


class S3Sync:
    """Artifact sync for S3. The trial writes to this worker's disk, and a thread uploads changes.

    `scratch` is a new folder for the log, and for the trial's files if the workspace has no folder for them.
    """

    def __init__(
        self, context: WorkerContext, lease: Lease, scratch: Path, renewer: LeaseRenewer, trouble: Trouble
    ) -> None:
        from nasq.artifacts.s3.mirror import Mirror  # slow to import

        self._context = context
        self._lease = lease
        self._scratch = scratch
        self._folders = ExitStack()
        self._renewer = renewer
        self._trouble = trouble
        store = cast("S3Store", context.artifacts)
        self._mirror = Mirror(
            store, attempt_id(lease), _stamp(lease), scratch, self._commit, self._check_transfer
        )
        self._timer = RepeatingTimer(context.retry_seconds, self._save_while_running, at_once=False)
        self._next_save_at = 0.0
        self._open_files: deque[set[Path]] = deque(maxlen=2)  # the last sample may follow the trial's exit
        self._restored = self._is_running = False

    @property
    def files(self) -> AttemptFiles:
        return self._mirror.files

    @property
    def manifest(self) -> str | None:
        """The key of the last manifest that was saved."""
        return self._mirror.manifest

    def restore(self) -> list[str]:
        """Download the files that the attempt starts with, and start to sync. Return warnings."""
        files, warnings = self._lease.files, []
        if files.in_other_stores and not files.saved:
            warnings = _lost_files(self._lease, "none was saved")
        folder = self._folders.enter_context(
            self._context.workspace.trial_folder(attempt_id(self._lease), files.stray)
        )
        if folder:
            self._mirror.keep_files_in(folder)
        manifests = files.saved
        if not manifests and files.source:
            manifests = files.source.saved
        saved = [manifest.key for manifest in manifests]
        has_outdated_output = any(manifest.attempt < files.output_since for manifest in files.saved)
        try:
            checkpoints_only = has_outdated_output or not files.saved
            self._transfer(lambda: self._mirror.restore(saved, checkpoints_only=checkpoints_only))
        except MissingError as error:
            if files.saved:  # `missing_checkpoints` tells of a search trial's
                warnings = _lost_files(self._lease, str(error))
            self._mirror.restore([])
        if has_outdated_output:
            self._mirror.save_even_if_unchanged()
        self._restored = self._is_running = True
        self._timer.start()
        return warnings

    def while_stopping(self) -> None:
        """Record which files are open for writing, since the trial may die before it completes them.

        `run_programs` calls this repeatedly, from just before SIGTERM.
        """
        self._open_files.append(set(open_for_writing()))

    def store(self, outcome: Outcome) -> None:
        """Upload the files and the log of an attempt that has ended.

        If S3 is unreachable, keep trying to upload the files. The attempt's lease is still renewed meanwhile.
        """
        self._timer.stop()
        self._is_running = False
        if not self._restored or self._renewer.status == "lost":
            return
        if self._mirror.has_changes() and self._are_wanted(outcome):
            interrupted = set[Path]().union(*self._open_files)
            self._transfer(lambda: self._mirror.save_final(interrupted))
        else:
            self._transfer(self._mirror.commit_again)
        with suppress(NasqError):  # leftover objects are deleted with the job
            self._mirror.delete_unused(earlier_attempts=self._lease.attempt > 1)
        min_bytes = 0 if self._mirror.log_sent else final_tail_bytes(outcome)
        try:
            self._mirror.save_log(min_bytes=min_bytes)
        except NasqError as error:
            log.warning("Only the end of trial %d's log is kept: %s", self._lease.trial, error)

    def close(self) -> None:
        """Stop the uploads, and delete the local files."""
        self._timer.stop()
        try_remove_tree(self._scratch)
        self._folders.close()

    def _are_wanted(self, outcome: Outcome) -> bool:
        """Return whether to upload the attempt's final files. Skip them if nasq would delete them at once."""
        if self._lease.gang or (outcome.state == "queued" and outcome.cause != "pruned"):
            return True
        return self._context.retry(self._context.ledger.worker.keeps, self._lease, outcome)

    def _commit(self, manifest: str) -> None:
        if self._is_running:  # a restart from these files must find the reports that belong to them
            self._renewer.send_reports()
        if not self._context.ledger.worker.save(self._lease, manifest):
            raise Interruption(LEASE_LOST, at_once=True)

    def _save_while_running(self) -> None:
        started = time.monotonic()
        if started < self._next_save_at or self._open_files:
            return
        try:
            self._mirror.save_log(min_bytes=LIVE_TAIL_BYTES // 2)
            self._mirror.save_while_running()
            self._mirror.delete_unused()
            self._trouble.text = ""
        except Interruption:
            pass
        except (NasqError, OSError) as error:
            self._report_trouble(f"runs without saving its checkpoints: {error}")
            self._next_save_at = time.monotonic() + 4 * self._context.retry_seconds
        else:
            self._next_save_at = time.monotonic() + min(time.monotonic() - started, 30)

    def _transfer(self, transfer: Callable[[], None]) -> None:
        """Run a download or an upload, and retry while S3 is unreachable, unless the attempt must stop."""
        last_save_ends = time.monotonic() + _LAST_SAVE_SECONDS

        def before_retry(error: UnreachableError) -> None:
            self._report_trouble(f"waits to move its files: {error}")
            self._check_transfer()
            if not self._may_resume() or time.monotonic() > last_save_ends:
                self._renewer.check()

        retry_while_unreachable(
            transfer, pause=self._context.retry_seconds, before_retry=before_retry, max_refusals=_MAX_REFUSALS
        )
        self._trouble.text = ""

    def _may_resume(self) -> bool:
        """Return whether a trial that must stop may run again, from the files that this attempt leaves."""
        status = self._renewer.status
        if status == "cancelled" and self._lease.gang:  # as it is once another rank has left, for any cause
            return True
        return self._context.is_stopping() or status in ("preempted", "suspended")

    def _check_transfer(self) -> None:
        """Raise `Interruption` if the transfer in progress should be aborted.

        A download is aborted if the attempt must stop for any reason. An upload is aborted only if this
        worker has lost its lease on the trial.
        """
        if not self._restored or self._renewer.status == "lost":
            self._renewer.check()

    def _report_trouble(self, text: str) -> None:
        if text != self._trouble.text:
            log.warning("Trial %d %s", self._lease.trial, text)
        self._trouble.text = text


def make_sync(
    context: WorkerContext, lease: Lease, root: Path, renewer: LeaseRenewer, trouble: Trouble
) -> LocalSync | S3Sync:
    """Return the sync for the worker's artifact store. `root` is the folder below which the log is."""
    if lease.files.borrowed:
        raise NasqError(why_not_run(lease.job))
    if isinstance(context.artifacts, FolderStore):
        return LocalSync(context, context.artifacts, lease, renewer)
    return S3Sync(context, lease, root, renewer, trouble)
