"""Run slow tasks on a background thread, so that the caller can go on."""

import logging
import queue
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)

_MAX_WAITING = 16


class BackgroundExecutor:
    """Runs tasks in order on one thread, which starts with the first task. Errors are logged.

    `when_idle` runs on that thread before each wait for a task. It returns the seconds after which it must
    run again even if no task comes, or None.
    """

    def __init__(self, when_idle: Callable[[], float | None] = lambda: None) -> None:
        self._when_idle = when_idle
        self._waiting: queue.Queue[Callable[[], None]] = queue.Queue(_MAX_WAITING)
        self._start_lock = threading.Lock()
        self._started = False  # the executor is built before the fork, so each pool process starts a thread

    def submit(self, task: Callable[[], None]) -> None:
        """Queue a task. Block while the queue is full, which limits how far the thread can fall behind."""
        self._start()
        self._waiting.put(task)

    def try_submit(self, task: Callable[[], None]) -> bool:
        """Queue a task without blocking. Return False if the task was dropped instead."""
        try:
            self._start()
            self._waiting.put_nowait(task)
        except (queue.Full, RuntimeError):  # RuntimeError: the machine is out of threads
            return False
        return True

    def join(self) -> None:
        """Wait until every queued task has run."""
        self._waiting.join()

    def _start(self) -> None:
        with self._start_lock:
            if not self._started:
                threading.Thread(target=self._run, daemon=True).start()
                self._started = True

    def _run(self) -> None:
        while True:
            try:
                self._run_next()
            except Exception:
                log.exception("A background task failed, and is left to the reconciler")

    def _run_next(self) -> None:
        try:
            task = self._waiting.get(timeout=self._when_idle())
        except queue.Empty:
            return
        try:
            task()
        finally:
            self._waiting.task_done()
