"""Read what a trial's earlier attempts have reported, so that a restart goes on from there."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from nasq.analysis.curves import read_files
from nasq.artifacts.claim import stamp_of
from nasq.artifacts.folder import FolderStore
from nasq.artifacts.layout import architecture_digest, is_foreign
from nasq.model.lease import Lease
from nasq.policies.result import Reports
from nasq.worker.attempt.artifact_sync import attempt_id
from nasq.worker.attempt.capture.capture import LOG_HEAD_BYTES
from nasq.worker.attempt.capture.metrics import Metrics
from nasq.worker.attempt.capture.printed import LineBuffer
from nasq.worker.context import WorkerContext


def recall_earlier_attempts(
    context: WorkerContext, lease: Lease, reports: Reports, new_reader: Callable[[], Metrics]
) -> None:
    """Fill `reports` from the ledger, and from the files of the last attempt if that was lost.

    `new_reader` makes a reader for the same trial, with which those files are read.
    """
    in_redis, files = context.retry(context.ledger.read.curves, lease.job, lease.trial)
    points = read_files(files, partial(context.retry, context.artifacts.read), lease.trial) | in_redis
    lost = replace(attempt_id(lease), number=lease.attempt - 1)
    store = context.artifacts
    if not (isinstance(store, FolderStore) and _has_left_reports(store.root / lost.reports, lease)):
        reports.recall(points, lease.result)
        return
    # Its checkpoints and its best model may be from steps that its worker never told the ledger of.
    reader = new_reader()
    reader.reports.recall(points, lease.result)
    _read_again(reader, store.root / lost.log, store.root / lost.reports)
    reports.recall(reader.reports.points(), reader.reports.result())
    reports.resend_points()


def _has_left_reports(file: Path, lease: Lease) -> bool:
    """Whether the last attempt's metrics file is still there, and counts."""
    if lease.attempt <= lease.files.output_since or not file.exists():
        return False
    return not is_foreign(stamp_of(file.parent), architecture_digest(lease.stage, lease.params))


def _read_again(metrics: Metrics, log_file: Path, file: Path) -> None:
    # A longer log lacks its end, so it would take the trial back to an earlier step.
    if metrics.reads_output and log_file.exists() and log_file.stat().st_size < LOG_HEAD_BYTES:
        for line in LineBuffer().feed(log_file.read_bytes()):
            metrics.read_output(line)
    with file.open(errors="replace", encoding="utf-8") as lines:
        for line in lines:
            metrics.read_report(line)
