"""Find out whether a trial has ended because its machine, service or batch job is being shut down.

A shutdown signals all of a worker's processes, in any order. So a trial can end before its worker learns of
it, and with any exit status.
"""

import time
from collections.abc import Callable

from nasq.guard.process import Exit
from nasq.runtime.signals import STOP_SIGNALS

_WAIT_SECONDS = 0.5
_WAIT_AFTER_SIGNAL_SECONDS = 3
_INSTANT_SECONDS = 0.25
"""A first attempt that ends sooner has had no training to cut short, and a wait would triple its time."""
_LONG_TRIAL_SECONDS = 60
"""After so long, the wait costs under 1%. It then also covers signals that Python's handlers do not see."""
_POLL_SECONDS = 0.01


def seconds_to_wait(ended: Exit, seconds_run: float, *, is_unsignalled: bool, is_restart: bool) -> float:
    """Return how long after a program's end a signal to the worker would show that it was cut short."""
    status = ended.status or 0
    if ended.abandoned or -status in STOP_SIGNALS or status - 128 in STOP_SIGNALS:  # 128: from a shell
        return _WAIT_AFTER_SIGNAL_SECONDS
    if ended.not_started or (seconds_run < _INSTANT_SECONDS and not is_restart):
        return 0
    if is_unsignalled and not status and seconds_run < _LONG_TRIAL_SECONDS:
        return 0
    return _WAIT_SECONDS


def is_shutting_down(is_stopping: Callable[[], bool], within: float) -> bool:
    """Return whether the worker is stopping, or is told to within so many seconds."""
    deadline = time.monotonic() + within
    while not is_stopping():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
