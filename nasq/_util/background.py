"""What a slot leaves to a thread after a trial, so that it can take the next one meanwhile."""

import logging
import queue
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)

_MOST_WAITING = 16


class BackgroundExecutor:
    """They are run in order. A slot that gets too far ahead of them waits."""

    def __init__(self) -> None:
        self._waiting: queue.Queue[Callable[[], None]] = queue.Queue(_MOST_WAITING)
        self._thread: threading.Thread | None = None  # each pool process starts its own

    def add(self, errand: Callable[[], None]) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._run, daemon=True)
            thread.start()
            self._thread = thread
        self._waiting.put(errand)

    def finish(self) -> None:
        self._waiting.join()

    def _run(self) -> None:
        while True:
            try:
                self._waiting.get()()
            except Exception:
                log.exception("An errand failed, and is left to the reconciler")
            finally:
                self._waiting.task_done()
