"""Let a pruned trial end by itself, if it has finished its training."""

import time


class FinishingTime:
    """Delays the SIGTERM of a pruned trial by up to `patience` seconds, unless it shows that it still trains.

    Trials may differ in length, so a trial can be pruned at its last step. Only one that has had no signal
    can be trusted to have come to its own end.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._ends_at: float | None = None
        self._step: float | None = None

    def is_over(self, step: float | None) -> bool:
        """Whether to stop the trial, which is now at `step`. The time starts with the first call."""
        if self._ends_at is None:
            self._ends_at, self._step = time.monotonic() + self._patience, step
        return step != self._step or time.monotonic() >= self._ends_at
