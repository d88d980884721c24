"""Check what can go wrong with a valid job as it starts: its baseline, notice URLs and deadline."""

from nasq.checks.baseline import check_baseline
from nasq.errors import InputError
from nasq.notices.urls import check_urls
from nasq.spec.job import NasJobSpec


def check_can_start(spec: NasJobSpec, advice: str = "") -> None:
    """Raise InputError if the job cannot start. `advice` follows the message for a past deadline."""
    check_baseline(spec)
    check_urls([url.get_secret_value() for url in spec.notify], "notify")
    try:
        spec.check_deadline()
    except InputError as error:
        raise InputError(f"{error}{advice}") from None
