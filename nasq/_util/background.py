"""Run slow tasks on a background thread, so that the caller can go on."""

import logging
import queue
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)


class BackgroundExecutor:
    """Runs tasks in order on one thread, which starts with the first task. Errors are logged."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def submit(self, task: Callable[[], None]) -> None:
        if not self._thread or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()
        self._waiting.put(task)

    def join(self) -> None:
        """Wait until every queued task has run."""
        done = threading.Event()
        self.submit(done.set)
        done.wait()

    def _run(self) -> None:
        while True:
            try:
                self._waiting.get()()
            except Exception:
                log.exception("A background task failed, and is left to the reconciler")
