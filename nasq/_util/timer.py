"""Run a function on a thread, after a delay or repeatedly."""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from nasq.errors import NasqError

log = logging.getLogger(__name__)


def check_interval(lease_seconds: float, at_most: float) -> float:
    """Return the pause between two checks that must come several times in each lease."""
    return min(lease_seconds / 8, at_most)


class _ThreadStarter:
    """Starts the threads of timers when they are due. A timer that stops before then needs no thread."""

    def __init__(self) -> None:
        self._due: dict[Callable[[], None], float] = {}
        self._changed = threading.Condition()
        self._wakes_at: float | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def add(self, start: Callable[[], None], seconds: float) -> None:
        with self._changed:
            self._due[start] = due = time.monotonic() + seconds
            if self._wakes_at is None or due < self._wakes_at:
                self._changed.notify()

    def cancel(self, start: Callable[[], None]) -> bool:
        """Cancel a thread's start. Return False if the thread was not waiting to be started."""
        with self._changed:
            return self._due.pop(start, None) is not None

    def _run(self) -> None:
        with self._changed:
            while True:
                now = time.monotonic()
                for start in [start for start, due in self._due.items() if due <= now]:
                    try:
                        start()
                        del self._due[start]
                    except RuntimeError:  # the machine is out of threads for now
                        self._due[start] = now + 0.1
                self._wakes_at = min(self._due.values(), default=None)
                if self._wakes_at is None:
                    self._changed.wait()
                else:
                    self._changed.wait(self._wakes_at - now)


@cache
def _starter_for(pid: int) -> _ThreadStarter:
    """Return a process's thread starter. A forked child needs its own, as threads do not survive a fork."""
    return _ThreadStarter()


class RepeatingTimer:
    """A thread that calls `tick` repeatedly, with a pause of `seconds` between calls, until it is stopped.

    The first call is made when the timer starts, or after one pause if `at_once` is False. An exception does
    not stop the timer. It is logged, unless the previous call raised one with the same message.

    As a context manager, it runs during the `with` block.
    """

    def __init__(self, seconds: float, tick: Callable[[], None], *, at_once: bool = True) -> None:
        self._seconds = seconds
        self._tick = tick
        self._at_once = at_once
        self._stopped = False
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._at_once:
            self._start_thread()
        else:
            _starter_for(os.getpid()).add(self._start_thread, self._seconds)

    def tick_now(self) -> None:
        """End the pause and call `tick` now. If a call is in progress, make another right after it."""
        if self._cancel_delayed_start():
            self._start_thread()
        elif self._wakeups.empty():
            self._wakeups.put(None)

    def stop(self, *, wait: bool = True) -> None:
        """Stop the timer. With `wait`, block until a call that is in progress has returned."""
        self._stopped = True
        self._wakeups.put(None)
        self._cancel_delayed_start()
        if wait and self._thread and self._thread.is_alive():
            self._thread.join()

    def _start_thread(self) -> None:
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _cancel_delayed_start(self) -> bool:
        return not self._at_once and _starter_for(os.getpid()).cancel(self._start_thread)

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
            with suppress(queue.Empty):
                self._wakeups.get(timeout=self._seconds)
