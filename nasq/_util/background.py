"""A background thread for the work after a trial, so that a slot can start its next trial sooner."""

import logging
import queue
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)

_MOST_QUEUED_TASKS = 16


class BackgroundExecutor:
    """An executor that runs tasks in order on one thread, and logs their errors."""

    def __init__(self) -> None:
        self._tasks: queue.Queue[Callable[[], None]] = queue.Queue(_MOST_QUEUED_TASKS)
        self._thread: threading.Thread | None = None  # started lazily, since threads do not survive a fork

    def add(self, task: Callable[[], None]) -> None:
        """Queue a task. Block while the queue is full, so that the caller cannot get far ahead."""
        if self._thread is None:
            thread = threading.Thread(target=self._run, daemon=True)
            thread.start()
            self._thread = thread
        self._tasks.put(task)

    def finish(self) -> None:
        """Block until every queued task has run."""
        self._tasks.join()

    def _run(self) -> None:
        while True:
            try:
                self._tasks.get()()
            except Exception:
                log.exception("A background task failed; the reconciler will redo its work")
            finally:
                self._tasks.task_done()
