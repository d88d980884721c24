"""Notice that a machine's copy of a job's data was damaged while a trial read it."""

from contextlib import ExitStack

from nasq.model.progress import Outcome
from nasq.spec.resources import data_asset
from nasq.worker.attempt.observers.base import Observed, Observer
from nasq.worker.attempt.outcome import outcomes


class DataDamage(Observer):
    """Makes a failure on a damaged copy the machine's fault, and adds a warning to any other result.

    Only a failure is worth a look at every file. Otherwise this goes by what the worker's own checks found.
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
            if has_failed and not context.data.is_intact(stored):
                self._assets.report_damage(asset)
            if self._assets.ready_since(asset) != self._ready_since[name]:
                damage = f"on worker {context.member.name}, the copy of data.{name} was damaged"
                if has_failed:
                    return outcomes.asset_broken(f"{damage}: {outcome.reason}")
                self._attempt.capture.warn(f"{damage} while this trial ran")
        return outcome
