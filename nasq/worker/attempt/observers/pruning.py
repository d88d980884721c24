"""Have a trial judged by successive halving at each rung."""

from contextlib import ExitStack

from nasq.policies.pruning import Pruner
from nasq.worker.attempt.lease import LeaseRenewer
from nasq.worker.attempt.observers.base import Observed
from nasq.worker.attempt.observers.stopping import Stopping


class Pruning(Stopping):
    """Successive halving, as rank 0 of a search trial sees it."""

    def __init__(self, attempt: Observed, pruner: Pruner, renewer: LeaseRenewer) -> None:
        super().__init__(attempt, answers=True)
        self._pruner, self._renewer = pruner, renewer

    def before_launch(self, until_exit: ExitStack) -> None:
        self._answer()

    def on_tick(self) -> None:
        if self._pruner.reaches_new_rung(self._metrics.reports.step):
            self._renewer.renew_now()
        is_asked = self._is_asked
        if self._pruner.reason and not self._was_told_to_stop:
            self._answer()
        elif is_asked and self._renewer.values_judged < self._metrics.count:
            self._renewer.renew_now()
        elif is_asked:
            self._answered = self._metrics.prune_requests
            self._answer()

    def _answer(self) -> None:
        self._was_told_to_stop = bool(self._pruner.reason)
        self._write_answer(self._pruner.next_rung(self._metrics.reports.step))
