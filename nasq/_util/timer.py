"""Work that is done later, or that repeats on a timer."""

import logging
import os
import threading
import time
from collections.abc import Callable
from functools import cache

from nasq.errors import NasqError

log = logging.getLogger(__name__)


class _ThreadStarter:
    """Starts threads when they are due. Most are called off before that, and then cost next to nothing."""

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

    def call_off(self, thread: threading.Thread) -> bool:
        """False if it has been started."""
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
def _starter_of(process: int) -> _ThreadStarter:
    return _ThreadStarter()


def later(seconds: float, work: Callable[[], None]) -> None:
    _starter_of(os.getpid()).add(threading.Thread(target=work, daemon=True), seconds)


class RepeatingTimer:
    """Calls `tick` on a thread until stopped. An error is logged when it first occurs, and ends nothing."""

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
            _starter_of(os.getpid()).add(self._thread, self._seconds)

    def tick_now(self) -> None:
        """Tick now, or again as soon as this tick is over."""
        if self._call_off():
            self._thread.start()
        else:
            self._woken.set()

    def stop(self, *, wait: bool = True) -> None:
        self._stopped = True
        self._woken.set()
        if not self._call_off() and wait and self._thread.is_alive():
            self._thread.join()

    def _call_off(self) -> bool:
        return not self._at_once and _starter_of(os.getpid()).call_off(self._thread)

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
