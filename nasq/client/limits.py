"""Check a job's budgets and notice URLs when it is submitted or resumed."""

import logging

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
