"""Work that repeats on a timer."""

import logging
import threading
from collections.abc import Callable

from nasq.errors import NasqError

log = logging.getLogger(__name__)


class Ticker:
    """Calls `tick` on a thread until stopped. An error is logged when it first occurs, and ends nothing."""

    def __init__(self, seconds: float, tick: Callable[[], None], *, at_once: bool = True) -> None:
        self._seconds = seconds
        self._tick = tick
        self._stopped = threading.Event()
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[at_once], daemon=True)

    def start(self) -> None:
        self._thread.start()

    def hurry(self) -> None:
        """Tick now, or again as soon as this tick is over."""
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self, at_once: bool) -> None:
        last_error, wait = None, 0 if at_once else self._seconds
        while True:
            self._woken.wait(wait)
            self._woken.clear()
            if self._stopped.is_set():
                return
            wait = self._seconds
            try:
                self._tick()
                last_error = None
            except Exception as error:
                if str(error) != last_error:
                    log.warning("%s", error, exc_info=not isinstance(error, NasqError))
                last_error = str(error)
