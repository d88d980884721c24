"""Check a job's budgets, notice URLs and need for slots when it is submitted or resumed."""

import logging

from nasq.client.connection import Connection
from nasq.client.reasons import why_could_deadlock
from nasq.errors import InputError
from nasq.ledger.records import JobSummary
from nasq.notices.urls import check_urls
from nasq.spec.job import NasJobSpec

log = logging.getLogger(__name__)


def check_can_start(spec: NasJobSpec, ended: JobSummary | None = None) -> None:
    """Raise InputError if a budget of the job is already spent, or a notice URL is wrong.

    `ended` is the job that is being resumed with this spec, if it is not a new one.
    """
    check_urls([url.get_secret_value() for url in spec.notify], "notify")
    advice = f", and resume with: nasq resume {ended.id} --update JOB.yaml" if ended else ""
    try:
        spec.check_deadline()
    except InputError as error:
        raise InputError(f"{error}{advice}") from None
    if ended and spec.measures_first and sum(ended.counts["measure"].values()) >= spec.measure_limit:
        log.warning(
            "Warning: the job has reached its measure.max_trial_count; to go on, raise that%s", advice
        )
    if ended and spec.max_gpu_hours and ended.usage.gpu_hours >= spec.max_gpu_hours:
        used = f"the job has used {ended.usage.gpu_hours:.4g} of its {spec.max_gpu_hours:g}"
        raise InputError(f"max_gpu_hours: {used}; give a larger total{advice}")


def check_leaves_room(connection: Connection, spec: NasJobSpec, job: str | None = None) -> None:
    """Raise InputError if a job's trainers could fill the live workers that are to measure their latency."""
    workers = connection.ledger.read.fleet().workers(connection.fleet)
    cause = why_could_deadlock(connection, spec, workers, job)
    if cause:
        raise InputError(f"measure: {cause}")
