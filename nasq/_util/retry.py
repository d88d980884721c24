"""Repeat a call while Redis or S3 cannot be reached."""

import time
from collections.abc import Callable
from typing import TypeVar

from nasq.errors import NasqError, UnreachableError

_T = TypeVar("_T")


def retry_while_unreachable(
    call: Callable[[], _T],
    *,
    pause: float,
    give_up: Callable[[], bool] | None = None,
    before_retry: Callable[[UnreachableError], None] | None = None,
    max_refusals: int = 1,
) -> _T:
    """Call a function until it no longer raises `UnreachableError`, and return its result.

    Args:
        call: The function. It must be safe to repeat.
        pause: Seconds to sleep between two calls.
        give_up: Asked after each `UnreachableError`. If it returns True, that error is raised.
        before_retry: Given each `UnreachableError` that is not raised, before the pause. It may log the
            error, or raise to end the loop.
        max_refusals: How many calls may end in any other `NasqError`. The last of those errors is raised,
            so the default retries none.
    """
    refusals = 0
    while True:
        try:
            return call()
        except UnreachableError as error:
            if give_up and give_up():
                raise
            if before_retry:
                before_retry(error)
        except NasqError:
            refusals += 1
            if refusals >= max_refusals:
                raise
        time.sleep(pause)
