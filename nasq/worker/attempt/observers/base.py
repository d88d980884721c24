"""The hooks through which optional behaviour attaches to an attempt."""

from contextlib import ExitStack
from typing import NamedTuple

from nasq.model.lease import Lease
from nasq.model.progress import Outcome
from nasq.spec.job import NasJobSpec
from nasq.spec.stages import Stage
from nasq.worker.attempt.capture.capture import Capture
from nasq.worker.context import WorkerContext


class Observed(NamedTuple):
    """The attempt that an observer watches."""

    context: WorkerContext
    lease: Lease
    spec: NasJobSpec
    stage: Stage
    capture: Capture


class Observer:
    """Watches an attempt, and may end it or change its outcome.

    An attempt calls these hooks in this order, on the slot's main thread. Each does nothing by default.
    """

    def before_prepare(self, until_end: ExitStack) -> None:
        """Called first. `until_end` closes just before the attempt's outcome is recorded."""

    def before_launch(self, until_exit: ExitStack) -> None:
        """Called once the files are restored. `until_exit` closes when the trial's processes are gone."""

    def on_tick(self) -> Outcome | None:
        """Called often while the trial runs, and must not block. An outcome stops the trial."""
        return None

    def after_crash(self, failure: Outcome) -> Outcome:
        """Called if the trial has exited with an error. Return the outcome that counts instead."""
        return failure

    def after_exit(self, outcome: Outcome) -> Outcome:
        """Called however the trial has ended. Return the outcome that counts instead."""
        return outcome
