"""Notice that a machine's copy of a job's data was damaged while a trial read it."""

from contextlib import ExitStack

from nasq.model.progress import Outcome
from nasq.spec.resources import data_asset
from nasq.worker.attempt.observers.base import Observed, Observer
from nasq.worker.attempt.outcome import outcomes

_FEW_FILES = 1000
"""So many files take some milliseconds to look through."""
_MOST_EXCUSES = 2
_DAMAGED = "copy of data."


class DataDamage(Observer):
    """Makes a failure on a damaged copy the machine's fault, and adds a warning to any other result.

    A large copy is looked through only after a failure. Otherwise the worker's own checks of it count.
    """

    def __init__(self, attempt: Observed) -> None:
        self._attempt, self._assets = attempt, attempt.context.assets
        self._sent = {name: data.stored for name, data in attempt.spec.data.items() if data.stored}
        self._ready_since: dict[str, int | None] = {}

    def before_launch(self, until_exit: ExitStack) -> None:
        for name, stored in self._sent.items():
            self._ready_since[name] = self._assets.ready_since(data_asset(stored.digest).name)

    def after_exit(self, outcome: Outcome) -> Outcome:
        context, has_failed = self._attempt.context, outcome.cause == "trial_error"
        for name, stored in self._sent.items():
            asset = data_asset(stored.digest).name
            if (has_failed or stored.files <= _FEW_FILES) and not context.data.is_intact(stored):
                self._assets.report_damage(asset)
            if self._assets.ready_since(asset) != self._ready_since[name]:
                damage = f"on worker {context.member.name}, the {_DAMAGED}{name} was damaged"
                if has_failed:
                    return self._failure(damage, outcome)
                self._attempt.capture.warn(f"{damage} while this trial ran")
        return outcome

    def _failure(self, damage: str, failure: Outcome) -> Outcome:
        context, lease = self._attempt.context, self._attempt.lease
        earlier = context.retry(context.ledger.read.attempts, lease.job, lease.trial)
        if sum(_DAMAGED in (each.reason or "") for each in earlier) < _MOST_EXCUSES:
            return outcomes.asset_broken(f"{damage}: {failure.reason}")
        reason = f"{damage} once more, so this trial seems to change it: {failure.reason}"
        return outcomes.trial_error(reason).model_copy(update={"would_harm_another_worker": True})
