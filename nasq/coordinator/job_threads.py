"""Run a function for each job on a thread of its own, so that a slow job delays no other."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)


class JobThreads:
    """Calls `work(job)` in the background. Calls for one job never overlap, and those for different jobs do.

    All the requests for a job that arrive during its call are served by one more call.
    """

    def __init__(self, work: Callable[[str], None]) -> None:
        self._work = work
        self._lock = threading.Lock()
        self._repeat: dict[str, bool] = {}  # for each job that has a thread, whether another call is due

    def request(self, job: str) -> None:
        with self._lock:
            if job not in self._repeat:
                threading.Thread(target=self._run, args=[job], daemon=True).start()
            self._repeat[job] = True

    def is_busy(self, job: str) -> bool:
        return job in self._repeat

    def _run(self, job: str) -> None:
        while self._take_request(job):
            try:
                self._work(job)
            except Exception:
                log.exception("Job %s cannot be advanced", job)

    def _take_request(self, job: str) -> bool:
        with self._lock:
            due = self._repeat.pop(job)
            if due:
                self._repeat[job] = False
            return due
