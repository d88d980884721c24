"""Check what can go wrong with a valid job as it starts: its notice URLs, and its deadline."""

from nasq.errors import InputError
from nasq.notices.urls import check_urls
from nasq.spec.job import NasJobSpec


def check_can_start(spec: NasJobSpec, advice: str = "") -> None:
    """Raise InputError if a notice URL is wrong, or the deadline has passed. `advice` follows the latter."""
    check_urls([url.get_secret_value() for url in spec.notify], "notify")
    try:
        spec.check_deadline()
    except InputError as error:
        raise InputError(f"{error}{advice}") from None
