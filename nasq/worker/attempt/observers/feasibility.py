"""Stop a trial as soon as it is known to be infeasible."""

from collections.abc import Sequence

from nasq.model.progress import Outcome
from nasq.spec.objective import Constraint
from nasq.worker.attempt.observers.base import Observed, Observer
from nasq.worker.attempt.outcome import outcomes


class FeasibilityCheck(Observer):
    """Checks `constraints` against the metrics that no later step can change."""

    def __init__(self, attempt: Observed, constraints: Sequence[Constraint]) -> None:
        self._attempt, self._constraints = attempt, constraints

    def on_tick(self) -> Outcome | None:
        capture = self._attempt.capture
        if self._attempt.lease.gang and capture.metrics.rejection is not None:
            return outcomes.rejected(capture.metrics)  # its exit may wait for the other ranks
        return outcomes.check_constraints(self._constraints, capture.settled())
