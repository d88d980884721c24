"""Run a function on a thread, after a delay or repeatedly."""

import logging
import os
import threading
import time
from collections.abc import Callable
from functools import cache

from nasq.errors import NasqError

log = logging.getLogger(__name__)


class _ThreadStarter:
    """A timer that starts threads when they are due.

    Most threads are cancelled before they are due, and then cost almost nothing.
    """

    def __init__(self) -> None:
        self._due: dict[threading.Thread, float] = {}
        self._changed = threading.Condition()
        self._wakes_at: float | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def add(self, thread: threading.Thread, seconds: float) -> None:
        with self._changed:
            self._due[thread] = due = time.monotonic() + seconds
            if self._wakes_at is None or due < self._wakes_at:
                self._changed.notify()

    def cancel(self, thread: threading.Thread) -> bool:
        """Cancel a thread's start. Return False if the thread was not waiting to be started."""
        with self._changed:
            return self._due.pop(thread, None) is not None

    def _run(self) -> None:
        with self._changed:
            while True:
                now = time.monotonic()
                for thread in [thread for thread, due in self._due.items() if due <= now]:
                    try:
                        thread.start()
                        del self._due[thread]
                    except RuntimeError:  # the machine is out of threads for now
                        self._due[thread] = now + 0.1
                self._wakes_at = min(self._due.values(), default=None)
                self._changed.wait(self._wakes_at and self._wakes_at - now)


@cache
def _starter_for(pid: int) -> _ThreadStarter:
    """Return a process's thread starter. A forked child needs its own, as threads do not survive a fork."""
    return _ThreadStarter()


class RepeatingTimer:
    """A thread that calls `tick` repeatedly, with a pause of `seconds` between calls, until it is stopped.

    The first call is made when the timer starts, or after one pause if `at_once` is False. An exception does
    not stop the timer. It is logged, unless the previous call raised one with the same message.
    """

    def __init__(self, seconds: float, tick: Callable[[], None], *, at_once: bool = True) -> None:
        self._seconds = seconds
        self._tick = tick
        self._at_once = at_once
        self._stopped = False
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        if self._at_once:
            self._thread.start()
        else:
            _starter_for(os.getpid()).add(self._thread, self._seconds)

    def tick_now(self) -> None:
        """End the pause and call `tick` now. If a call is in progress, make another right after it."""
        if self._cancel_delayed_start():
            self._thread.start()
        else:
            self._woken.set()

    def stop(self, *, wait: bool = True) -> None:
        """Stop the timer. With `wait`, block until a call that is in progress has returned."""
        self._stopped = True
        self._woken.set()
        if not self._cancel_delayed_start() and wait and self._thread.is_alive():
            self._thread.join()

    def _cancel_delayed_start(self) -> bool:
        return not self._at_once and _starter_for(os.getpid()).cancel(self._thread)

    def _run(self) -> None:
        last_error = None
        while not self._stopped:
            try:
                self._tick()
                last_error = None
            except Exception as error:
                if str(error) != last_error:
                    log.warning("%s", error, exc_info=not isinstance(error, NasqError))
                last_error = str(error)
            self._woken.wait(self._seconds)
            self._woken.clear()
