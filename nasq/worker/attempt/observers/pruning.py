"""Have a trial judged at each rung, and let one that is pruned end by itself if it will."""

import json
import math
import time
from contextlib import ExitStack
from pathlib import Path

from nasq._util.files import replacing
from nasq.policies.pruning import Pruner
from nasq.worker.attempt.lease import LeaseRenewer
from nasq.worker.attempt.observers.base import Observed, Observer


class Pruning(Observer):
    """Early stopping, as one attempt sees it. `pruner` is None unless this rank judges the trial."""

    def __init__(self, attempt: Observed, pruner: Pruner | None, renewer: LeaseRenewer) -> None:
        self._pruner, self._renewer = pruner, renewer
        self._metrics, self._grace = attempt.capture.metrics, attempt.context.grace_seconds
        self._answered = 0
        self._was_told_to_stop = False
        self._stop_at = math.inf
        self._pruned_at_step: float | None = None
        self.answer_file: Path | None = None
        """Where an Optuna objective reads the answers to its `should_prune`."""
        if pruner and attempt.stage.job.protocol == "optuna":
            self.answer_file = attempt.context.workspace.slot_folder() / "should_prune.json"

    def before_launch(self, until_exit: ExitStack) -> None:
        self._write_answer()

    def on_tick(self) -> None:
        if not self._pruner:
            return
        if self._pruner.reaches_new_rung(self._metrics.reports.step):
            self._renewer.renew_now()
        is_asked = self._metrics.prune_requests > self._answered
        if self._pruner.reason and not self._was_told_to_stop:
            self._was_told_to_stop = True
            self._write_answer()
        elif is_asked and self._renewer.values_judged < self._metrics.count:
            self._renewer.renew_now()
        elif is_asked:
            self._answered = self._metrics.prune_requests
            self._write_answer()

    def may_end_by_itself(self) -> bool:
        """Whether a pruned trial gets more time before SIGTERM. It has the grace period from the first call.

        Trials may differ in length, so one can be pruned at its last step. Only a trial that has had no
        signal can be trusted to have come to its own end. One that goes on to another step is stopped,
        unless it is an Optuna objective, which ends itself.
        """
        step = self._metrics.reports.step
        if self._stop_at == math.inf:
            self._stop_at, self._pruned_at_step = time.monotonic() + self._grace, step
        will_stop_itself = bool(self._pruner and self._pruner.reason and self._metrics.prune_requests)
        return time.monotonic() < self._stop_at and (will_stop_itself or step == self._pruned_at_step)

    def _write_answer(self) -> None:
        if self._pruner and self.answer_file:
            next_rung = self._pruner.next_rung(self._metrics.reports.step)
            answer = {"requests": self._answered, "prune": bool(self._pruner.reason), "next_rung": next_rung}
            with replacing(self.answer_file) as draft:
                draft.write_text(json.dumps(answer))
