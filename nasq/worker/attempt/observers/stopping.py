"""What both kinds of early stopping do: answer `should_prune`, and let a stopped trial end by itself."""

import json
import math
import time
from pathlib import Path

from nasq._util.files import replacing
from nasq.model.lease import LeaseStatus
from nasq.worker.attempt.observers.base import Observed, Observer


class Stopping(Observer):
    """Early stopping, as one rank of an attempt sees it.

    A rank that does not report for its trial uses this class itself. `answers` says that this rank does.
    """

    tick_seconds = math.inf
    """The longest pause until `on_tick` must be called again."""

    def __init__(self, attempt: Observed, *, answers: bool = False) -> None:
        self._metrics, self._grace = attempt.capture.metrics, attempt.context.grace_seconds
        self._answered = 0
        self._was_told_to_stop = False
        self._stop_at = math.inf
        self._pruned_at_step: float | None = None
        self.answer_file: Path | None = None
        """Where an Optuna objective reads the answers to its `should_prune`."""
        if answers and attempt.stage.job.protocol == "optuna":
            self.answer_file = attempt.context.workspace.slot_folder() / "should_prune.json"

    def delays_signal(self, status: LeaseStatus) -> bool:
        """Return whether the trial runs on for now, although `status` may say that it must stop.

        In a gang, rank 0 chooses the moment of a suspension, and then ends the other ranks.
        """
        if status == "stopped":
            return self._may_end_by_itself()
        return status == "suspended"

    def while_stopping(self) -> None:
        """Called repeatedly, from just before SIGTERM."""

    @property
    def _is_asked(self) -> bool:
        """Whether an Optuna objective waits in `should_prune`."""
        return self._metrics.prune_requests > self._answered

    def _may_end_by_itself(self) -> bool:
        """Whether a pruned trial gets more time before SIGTERM. It has the grace period from the first call.

        Trials may differ in length, so one can be pruned at its last step. Only a trial that has had no
        signal can be trusted to have come to its own end. One that goes on to another step is stopped,
        unless it is an Optuna objective, which ends itself.
        """
        step = self._metrics.reports.step
        if self._stop_at == math.inf:
            self._stop_at, self._pruned_at_step = time.monotonic() + self._grace, step
        will_stop_itself = self._was_told_to_stop and self._metrics.prune_requests > 0
        return time.monotonic() < self._stop_at and (will_stop_itself or step == self._pruned_at_step)

    def _write_answer(self, next_rung: float) -> None:
        if self.answer_file:
            answer = {"requests": self._answered, "prune": self._was_told_to_stop, "next_rung": next_rung}
            with replacing(self.answer_file) as draft:
                draft.write_text(json.dumps(answer))
