"""Change the limits of a running job, and continue one that is paused or has ended."""

import logging
import re
from datetime import datetime
from pathlib import Path
from typing import Any

from nasq.client.code import pack_code
from nasq.client.connection import Connection
from nasq.client.limits import check_can_start, check_leaves_room, why_could_deadlock
from nasq.client.mistakes import warn_of_likely_mistakes
from nasq.client.stores import check_files_are_own
from nasq.client.versions import changed_code_files, changed_stages
from nasq.errors import InputError
from nasq.job_code.bundle import Bundle
from nasq.job_code.requirements import name_environments
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.queries import Queries
from nasq.ledger.records import JobSummary
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.update import apply_update, check_scores_comparable, with_limits

log = logging.getLogger(__name__)


def update_job(connection: Connection, job: str, **limits: Any) -> None:
    """Give a running job new limits, which are the arguments of `with_limits`. See `Job.update`."""
    if all(value is None for value in limits.values()):
        raise InputError(f"nothing to change; give at least one of {', '.join(limits)}")
    ledger, hours = connection.ledger, limits["max_gpu_hours"]
    while True:
        summary = ledger.read.summary(job)
        spec = with_limits(ledger.read.spec(job), **limits)
        if limits["parallel"] is not None and (
            cause := why_could_deadlock(ledger.read, spec, summary.fleet, job)
        ):
            raise InputError(f"parallel: {cause}")
        if hours is not None and summary.usage.gpu_hours >= (spec.max_gpu_hours or 0):
            raise InputError(f"max_gpu_hours: the job has already used {summary.usage.gpu_hours:.4g}")
        raised = ["max_gpu_hours"] if (spec.max_gpu_hours or 0) > (summary.max_gpu_hours or 0) else []
        if isinstance(spec.deadline, datetime) and summary.deadline and spec.deadline > summary.deadline:
            raised += ["deadline"] if limits["deadline"] is not None else []
        if outbox := ledger.client.update(job, spec, summary.revision, raised):
            connection.send(outbox)
            return


def resume_job(
    connection: Connection,
    job: str,
    max_trial_count: int | None,
    update: NasJobSpec | dict[str, Any] | str | Path | None,
    retry_failed: bool,
    *,
    keep_checkpoints: bool,
    keep_scores: bool,
) -> None:
    """Continue a job that is paused or has ended. See `Job.resume`."""
    if update is None and (keep_checkpoints or keep_scores):
        raise InputError("--keep-checkpoints and --keep-scores say how to apply an update; give --update too")
    ledger = connection.ledger
    summary, current = ledger.read.summary(job), ledger.read.spec(job)
    check_files_are_own(connection, job)
    if summary.state == "paused":
        if update is not None or retry_failed:
            raise InputError(f"job {job} is paused; to change its code or retry trials, cancel it first")
        if max_trial_count is not None:
            unchanged = dict.fromkeys(("parallel", "priority", "deadline", "max_gpu_hours"))
            update_job(connection, job, max_trial_count=max_trial_count, **unchanged)
        connection.send(ledger.client.unpause(job))
        return
    spec = current if update is None else _updated(ledger.read, current, NasJobSpec.checked(update))
    if max_trial_count is not None:
        spec = spec.with_budget(max_trial_count)
    if summary.state != "running":
        if summary.counts["search"]["succeeded"] and not keep_scores:
            check_scores_comparable(job, current, spec)
        check_can_start(spec, summary)
    connection.admit(spec)
    if summary.state != "running":
        check_leaves_room(connection, spec, job)
    code = None if update is None else pack_code(spec, connection.settings)
    if update is not None:
        warn_of_likely_mistakes(spec)
    if code:
        name_environments(spec, code, job)
        _rename_environments(ledger.read, job, current)
    changed = None if spec is current else spec
    files = _changed_files(ledger.read, job, code) if code else []
    stages = changed_stages(current, spec, files)
    connection.send(
        ledger.client.resume(job, connection.fleet, changed, code, retry_failed, stages, keep_checkpoints)
    )
    if stages:
        log.warning("%s", _describe_new_version(stages, files, keep_checkpoints))
    if (
        not summary.active
        and not (after := ledger.read.summary(job)).active
        and after.counts == summary.counts
    ):
        log.warning("Warning: job %s has nothing left to run: %s", job, _why_spent(after))


def _rename_environments(read: Queries, job: str, stored: NasJobSpec) -> None:
    """Name a stored spec's environments by today's rule, or an earlier rule would count as a change."""
    digest = read.code_version(job).digest
    if digest and any(stage.requirements for stage in stored.stages().values()):
        name_environments(stored, Bundle(digest, read.code(digest)), job)


def _updated(read: Queries, current: NasJobSpec, new: NasJobSpec) -> NasJobSpec:
    """Return the spec that replaces `current`. A name in `warm_start` still means what it meant at submit."""
    for index, (job, text) in enumerate(zip(current.warm_start, new.warm_start, strict=False)):
        try:
            is_same = job.startswith(text) or read.summary(job).name == text
        except NoSuchJob:  # it has been deleted, with its name
            is_same = not re.fullmatch("[0-9a-f]{10}", text)
        if is_same:
            new.warm_start[index] = job
    new.submitter = current.submitter
    return apply_update(current, new)


def _changed_files(read: Queries, job: str, code: Bundle) -> list[str]:
    digest = read.code_version(job).digest
    if digest is None or digest == code.digest:  # an imported job has no code
        return []
    return changed_code_files(Bundle(digest, read.code(digest)), code)


def _describe_new_version(stages: list[StageName], files: list[str], keep_checkpoints: bool) -> str:
    cause = "the job block"
    if files:
        cause = files[0] if len(files) == 1 else f"{files[0]} and {len(files) - 1} more"
    start = "from their checkpoints" if keep_checkpoints else "from the start"
    return f"New version of {' and '.join(stages)}, since {cause} changed. Unfinished trials run {start}"


def _why_spent(job: JobSummary) -> str:
    if job.budget is not None and job.completions >= job.budget:
        cause = f"it has had its {job.budget} search trials. To add more, raise max_trial_count"
    else:
        cause = f"{job.reason}. To search on, submit a new job with this one in its warm_start"
    has_failures = any(counts["failed"] for counts in job.counts.values())
    return cause + ("; to run its failed trials again, use retry-failed" if has_failures else "")
