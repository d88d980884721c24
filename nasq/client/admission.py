"""Refuse a job whose budgets are spent, or that its fleet could not finish."""

import logging

from nasq.checks.start import check_can_start
from nasq.client.connection import Connection
from nasq.client.reasons import why_could_deadlock
from nasq.errors import InputError
from nasq.model.records import JobSummary
from nasq.spec.job import NasJobSpec

log = logging.getLogger(__name__)


def check_can_resume(spec: NasJobSpec, ended: JobSummary) -> None:
    """Raise InputError if a job that has ended could not go on with `spec`, as when a budget is spent."""
    advice = f", and resume with: nasq resume {ended.id} --update JOB.yaml"
    check_can_start(spec, advice)
    if spec.measures_first and sum(ended.counts["measure"].values()) >= spec.measure_limit:
        log.warning(
            "Warning: the job has reached its measure.max_trial_count; to go on, raise that%s", advice
        )
    if spec.max_gpu_hours and ended.usage.gpu_hours >= spec.max_gpu_hours:
        used = f"the job has used {ended.usage.gpu_hours:.4g} of its {spec.max_gpu_hours:g}"
        raise InputError(f"max_gpu_hours: {used}; give a larger total{advice}")


def admit(connection: Connection, spec: NasJobSpec, job: str | None = None) -> None:
    """Raise InputError if the fleet could never run a job, or never measure its trainers' latency."""
    connection.admit(spec)
    workers = connection.ledger.read.fleet().workers(connection.fleet)
    cause = why_could_deadlock(connection, spec, workers, job)
    if cause:
        raise InputError(f"measure: {cause}")
