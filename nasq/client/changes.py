"""Change a job: add trials, pause, cancel or resume it, and give it new limits or code."""

import logging
import re
from contextlib import ExitStack
from datetime import datetime
from typing import Any

from nasq.checks.code import checked_code
from nasq.client.admission import admit, check_can_resume
from nasq.client.connection import Connection
from nasq.client.data import sending_data
from nasq.client.delete import delete_job
from nasq.client.reasons import why_could_deadlock
from nasq.client.secrets import check_not_stored, read_secrets
from nasq.client.stores import check_files_are_own
from nasq.client.submit import checked_architecture
from nasq.client.versions import changed_code_files, changed_stages
from nasq.errors import InputError
from nasq.job_code.bundle import Bundle
from nasq.job_code.requirements import name_environments
from nasq.ledger.commands.queries import Queries
from nasq.ledger.connection import NoSuchJob
from nasq.model.records import JobSummary
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.stage_settings import MAX_SEEDS
from nasq.spec.update import apply_update, check_same_data, check_scores_comparable, with_limits
from nasq.spec.values import Params

log = logging.getLogger(__name__)

_ON_REQUEST = "cancelled on request"


class JobChanges:
    """The changes that a user can make to one job. The methods of `Job` with the same names describe them."""

    def __init__(self, connection: Connection, job: str) -> None:
        self._connection = connection
        self._job = job
        self._read = connection.ledger.read
        self._write = connection.ledger.client

    def enqueue(self, params: Params) -> int:
        checked = checked_architecture(self._read.spec(self._job), params, "params")
        trial, outbox = self._write.enqueue(self._job, checked)
        self._connection.send(outbox)
        return trial

    def promote(self, trial: int) -> int:
        secrets = self._prepare_to_train()
        trained, outbox = self._write.promote(self._job, trial, self._connection.fleet, secrets)
        self._connection.send(outbox)
        return trained

    def confirm(self, seeds: int) -> None:
        if type(seeds) is not int or not 2 <= seeds <= MAX_SEEDS:
            raise InputError(f"seeds: expected a whole number from 2 to {MAX_SEEDS}, not {seeds!r:.80}")
        if self._read.spec(self._job).pilot:
            raise InputError(f"job {self._job} is a pilot, which has no winner to confirm")
        secrets = self._prepare_to_train()
        self._connection.send(
            self._connection.ledger.confirmation.begin(self._job, seeds, self._connection.fleet, secrets)
        )

    def _prepare_to_train(self) -> dict[str, str]:
        """Check that the job can train more, and return its secrets if the ledger has deleted them."""
        check_files_are_own(self._connection, self._job)
        if self._read.summary(self._job).active:
            return {}
        spec = self._read.spec(self._job)
        self._connection.admit(spec)
        return read_secrets(spec)

    def cancel(self) -> None:
        self._connection.send(self._write.cancel(self._job, _ON_REQUEST))

    def cancel_trial(self, trial: int) -> None:
        self._connection.send(self._write.cancel_trial(self._job, trial, _ON_REQUEST))

    def pause(self) -> None:
        self._connection.send(self._write.pause(self._job))

    def delete(self) -> None:
        delete_job(self._connection, self._job)

    def update(self, **limits: Any) -> None:
        """Give a running job new limits, which are the arguments of `with_limits`."""
        given = {name for name, value in limits.items() if value is not None}
        if not given:
            raise InputError(f"nothing to change; give at least one of {', '.join(limits)}")
        outbox = None
        while outbox is None:  # another change may come first
            summary = self._read.summary(self._job)
            spec = with_limits(self._read.spec(self._job), **limits)
            if "parallel" in given:
                workers = self._read.fleet().workers(summary.fleet)
                cause = why_could_deadlock(self._connection, spec, workers, self._job)
                if cause:
                    raise InputError(f"parallel: {cause}")
            if "max_gpu_hours" in given and summary.usage.gpu_hours >= (spec.max_gpu_hours or 0):
                raise InputError(f"max_gpu_hours: the job has already used {summary.usage.gpu_hours:.4g}")
            raised = [budget for budget in _raised_budgets(summary, spec) if budget in given]
            outbox = self._write.update(self._job, spec, summary.revision, raised)
        self._connection.send(outbox)

    def resume(
        self,
        max_trial_count: int | None,
        update: Any,
        retry_failed: bool,
        keep_checkpoints: bool,
        keep_scores: bool,
    ) -> None:
        if update is None and (keep_checkpoints or keep_scores):
            raise InputError(
                "--keep-checkpoints and --keep-scores say how to apply an update; give --update too"
            )
        connection, job, read = self._connection, self._job, self._read
        summary, current = read.summary(job), read.spec(job)
        check_files_are_own(connection, job)
        if summary.state == "paused":
            if update is not None or retry_failed:
                raise InputError(f"job {job} is paused; to change its code or retry trials, cancel it first")
            if max_trial_count is not None:
                self.update(max_trial_count=max_trial_count)
            connection.send(self._write.unpause(job))
            return
        spec = current
        if update is not None:
            spec = _updated(read, current, NasJobSpec.checked(update))
        if max_trial_count is not None:
            spec = spec.with_trial_count(max_trial_count)
        secrets, must_compare = {}, False
        if summary.state != "running":
            must_compare = bool(summary.counts["search"]["succeeded"]) and not keep_scores
            if must_compare:
                check_scores_comparable(job, current, spec)
            check_can_resume(spec, summary)
            admit(connection, spec, job)
            secrets = read_secrets(spec)
        code, files = None, []
        with ExitStack() as until_stored:
            if update is not None:
                code = checked_code(spec, connection.settings)
                check_not_stored(secrets, spec, code)
                name_environments(spec, code, job)
                files = _changed_files(read, job, code)
                until_stored.enter_context(sending_data(connection, spec, job))
                if must_compare:
                    check_same_data(job, current, spec)
            changed = None
            if spec is not current:
                changed = spec
            stages = changed_stages(current, spec, files)
            outbox = self._write.resume(
                job, connection.fleet, changed, code, retry_failed, stages, keep_checkpoints, secrets
            )
        connection.send(outbox)
        if stages:
            log.warning("%s", _describe_new_version(stages, files, keep_checkpoints))
        after = read.summary(job)
        if not summary.active and not after.active and after.counts == summary.counts:
            log.warning("Warning: job %s has nothing left to run: %s", job, _why_spent(after))


def _raised_budgets(before: JobSummary, spec: NasJobSpec) -> list[str]:
    raised = []
    if (spec.max_gpu_hours or 0) > (before.max_gpu_hours or 0):
        raised.append("max_gpu_hours")
    if isinstance(spec.deadline, datetime) and before.deadline and spec.deadline > before.deadline:
        raised.append("deadline")
    return raised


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
    if not files:
        cause = "the job block or its data"
    elif len(files) == 1:
        cause = files[0]
    else:
        cause = f"{files[0]} and {len(files) - 1} more"
    if keep_checkpoints:
        start = "from their checkpoints"
    else:
        start = "from the start"
    return f"New version of {' and '.join(stages)}, since {cause} changed. Unfinished trials run {start}"


def _why_spent(job: JobSummary) -> str:
    if job.budget is not None and job.completions >= job.budget:
        cause = f"it has had its {job.budget} search trials. To add more, raise max_trial_count"
    else:
        cause = f"{job.reason}. To search on, submit a new job with this one in its warm_start"
    if any(counts["failed"] for counts in job.counts.values()):
        cause += "; to run its failed trials again, use retry-failed"
    return cause
