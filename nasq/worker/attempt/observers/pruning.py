"""Answer an Optuna objective's `should_prune`, through a file that the trial reads."""

import json
import time
from pathlib import Path

from nasq._util.files import replacing
from nasq.policies.pruning import Pruner
from nasq.worker.attempt.capture.metrics import Metrics
from nasq.worker.attempt.lease import LeaseRenewer


class PruneAnswers:
    """Tells a trial what the pruner has decided, so that the objective can end itself as it does in Optuna.

    `patience` is how many seconds it has for that, before it is stopped like any other trial.
    """

    def __init__(
        self, path: Path, pruner: Pruner, metrics: Metrics, renewer: LeaseRenewer, patience: float
    ) -> None:
        self.path = path
        self._pruner, self._metrics, self._renewer = pruner, metrics, renewer
        self._patience = patience
        self._answered = 0
        self._told_to_stop_at: float | None = None
        self._write()

    def answer(self) -> None:
        """Answer the trial's request, once the pruner has seen every value before it. Call this often."""
        is_asked = self._metrics.prune_requests > self._answered
        if self._pruner.reason and self._told_to_stop_at is None:
            self._told_to_stop_at = time.monotonic()
            self._write()
        elif is_asked and self._renewer.values_judged < self._metrics.count:
            self._renewer.renew_now()
        elif is_asked:
            self._answered = self._metrics.prune_requests
            self._write()

    @property
    def trial_will_stop_itself(self) -> bool:
        told_at = self._told_to_stop_at or time.monotonic()
        return bool(self._pruner.reason and self._metrics.prune_requests) and (
            time.monotonic() - told_at < self._patience
        )

    def _write(self) -> None:
        next_rung = self._pruner.next_rung(self._metrics.reports.step)
        answer = {"requests": self._answered, "prune": bool(self._pruner.reason), "next_rung": next_rung}
        with replacing(self.path) as draft:
            draft.write_text(json.dumps(answer))
