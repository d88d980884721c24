import time


class SteppedTimer:
    """Stands in for a lease renewer's thread, since one process cannot run thousands of those."""

    def __init__(self, seconds, tick):
        self._seconds, self._tick, self._due = seconds, tick, time.monotonic() + seconds

    def tick_now(self):
        self._due = 0

    def step(self):
        if (now := time.monotonic()) >= self._due:
            self._due = now + self._seconds
            self._tick()
