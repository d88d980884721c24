"""Read what a trial's earlier attempts have reported, so that a restart goes on from there."""

import logging
from dataclasses import replace

from nasq.analysis.curves import Points, unpack
from nasq.artifacts.claim import stamp_of
from nasq.artifacts.folder import FolderStore
from nasq.artifacts.layout import architecture_digest, is_foreign
from nasq.errors import NasqError
from nasq.ledger.messages import Lease
from nasq.policies.result import Reports
from nasq.worker.attempt.artifact_sync import attempt_id
from nasq.worker.attempt.capture.capture import LOG_HEAD_BYTES
from nasq.worker.attempt.capture.metrics import Metrics
from nasq.worker.attempt.capture.printed import LineBuffer
from nasq.worker.context import WorkerContext

log = logging.getLogger(__name__)


def recall_earlier_attempts(context: WorkerContext, lease: Lease, reports: Reports, spare: Metrics) -> None:
    """Fill `reports` from the ledger, and from the files of the last attempt if that was lost.

    `spare` is an unused reader for the same trial, with which those files are read.
    """
    points = _earlier_curves(context, lease)
    if isinstance(context.artifacts, FolderStore):
        spare.reports.recall(points, lease.result)
        if _read_lost_attempt(context.artifacts, lease, spare):
            reports.recall(spare.reports.points(), spare.reports.result())
            reports.resend_points()
            return
    reports.recall(points, lease.result)


def _earlier_curves(context: WorkerContext, lease: Lease) -> Points:
    """Return the curves that the ledger knows of. Long ones are downsampled if their file is gone."""
    in_redis, files = context.retry(context.ledger.read.curves, lease.job, lease.trial)
    whole: Points = {}
    for key in files:
        try:
            whole |= unpack(context.retry(context.artifacts.read, key))
        except (NasqError, OSError) as error:
            log.warning("Some steps of trial %d are left out: %s", lease.trial, error)
    return whole | in_redis


def _read_lost_attempt(store: FolderStore, lease: Lease, metrics: Metrics) -> bool:
    """Read the last attempt's log and metrics file again, if it left that file. Return whether it did.

    Its checkpoints and its best model may be from steps that its worker never told the ledger of.
    """
    lost = replace(attempt_id(lease), number=lease.attempt - 1)
    file, log_file = store.root / lost.reports, store.root / lost.log
    if lost.number < lease.files.output_since or not file.exists():
        return False
    if is_foreign(stamp_of(file.parent), architecture_digest(lease.stage, lease.params)):
        return False
    # A longer log lacks its end, so it would take the trial back to an earlier step.
    if metrics.reads_output and log_file.exists() and log_file.stat().st_size < LOG_HEAD_BYTES:
        for line in LineBuffer().feed(log_file.read_bytes()):
            metrics.read_output(line)
    with file.open(errors="replace", encoding="utf-8") as lines:
        for line in lines:
            metrics.read_report(line)
    return True
