"""Have a trial run again alone if other trials may have spoilt its timing; see `policies/timings.py`."""

import time
from contextlib import ExitStack

from nasq._util.timer import RepeatingTimer
from nasq.compat.vertex.latency import LATENCY
from nasq.model.members import Member
from nasq.model.progress import Outcome
from nasq.policies.timings import limited_timings, ranked_timings, too_slow
from nasq.scheduling.allocation import builders
from nasq.spec.job import NasJobSpec
from nasq.spec.stages import stages_of
from nasq.worker.attempt.observers.base import Observed, Observer
from nasq.worker.attempt.outcome import outcomes

_POLL_SECONDS = 0.25
_SHORT_TRAINING_IN_LEASES = 10
"""A training that is timed only at its end is repeated for that timing if it was no longer than this."""


def measures_apart(spec: NasJobSpec, workers: list[Member]) -> bool:
    """Whether no machine that can run the job's measure trials can also run its other trials.

    A Vertex AI trainer keeps its slot until its model is measured, so its machine would never be empty.
    """
    measuring: set[str] = set()
    training: set[str] = set()
    for stage in stages_of(spec).values():
        machines = {worker.kernel for worker in builders(stage.job.resources, workers)}
        if stage.measures:
            measuring |= machines
        else:
            training |= machines
    return measuring.isdisjoint(training)


class AttemptTimings(Observer):
    """The timings of one attempt. This does nothing if its stage sets `exclusive`, either way."""

    def __init__(self, attempt: Observed) -> None:
        self._context, self._lease, self._spec, self._stage, self._capture = attempt
        lease, spec = attempt.lease, attempt.spec
        self._started = time.monotonic()
        # A trainer that ran alone could keep its own measure trial off the machine.
        may_wait_for_one = spec.measures_on_request and not self._stage.measures
        self._is_watched = self._stage.job.exclusive is None and lease.rank == 0 and not may_wait_for_one
        self._must_share = self._is_watched and lease.resources.exclusive and not self._stage.measures

    def before_launch(self, until_exit: ExitStack) -> None:
        if self._must_share:
            until_exit.enter_context(
                RepeatingTimer(_POLL_SECONDS, self._share_machine_once_timed, at_once=False)
            )

    def _share_machine_once_timed(self) -> None:
        """Let other trials onto the machine of one that goes on to train."""
        if not self._must_share:
            return
        settled, reports = self._capture.settled(), self._capture.metrics.reports
        own = [name for name in limited_timings(self._spec.constraints) if not reports.is_measured(name)]
        known = [name for name in own if name in settled]
        if known == own or (known and reports.step is not None):
            self._context.apply(self._context.ledger.worker.share_machine(self._lease))
            self._must_share = False

    def after_exit(self, outcome: Outcome) -> Outcome:
        """Return the outcome of an attempt that has ended, or one that runs the trial again alone."""
        if not self._is_watched or self._lease.resources.exclusive:
            return outcome
        names = self._in_doubt(outcome)
        if not names:
            return outcome
        if self._stage.source == "request" and not measures_apart(self._spec, self._workers()):
            self._capture.warn(
                f"its {names[0]} was timed on a machine that also trains, so it may be too high"
            )
            return outcome
        return outcomes.timed_beside_others(names[0], self._lease)

    def _in_doubt(self, outcome: Outcome) -> list[str]:
        """Return the trial's own timings on which `outcome` rests, if it is worth repeating for them."""
        metrics = self._capture.metrics
        if outcome.cause == "succeeded" and self._stage.source == "request":
            return [LATENCY]  # which the trainer works into its reward
        if outcome.cause == "succeeded" and self._stage.measures:
            return [name for name in ranked_timings(self._spec.all_objectives) if name in metrics.values]
        if outcome.cause != "infeasible" or metrics.rejection is not None:
            return []
        # Before its end, only the values that are settled can have stopped it.
        names = too_slow(self._spec.constraints, self._capture.settled())
        names = names or too_slow(self._spec.constraints, metrics.values)
        if any(metrics.reports.is_measured(name) or not self._is_cheap_to_repeat(name) for name in names):
            return []
        return names

    def _is_cheap_to_repeat(self, name: str) -> bool:
        leases = (time.monotonic() - self._started) / self._context.member.lease_seconds
        if self._stage.measures or (self._lease.attempt == 1 and leases < _SHORT_TRAINING_IN_LEASES):
            return True
        settled, result = self._capture.settled(), self._capture.metrics.reports.result()
        came_before_any_step = name in settled and name not in result.final_after
        return came_before_any_step and self._spec.metric.name not in settled

    def _workers(self) -> list[Member]:
        return self._context.retry(self._context.ledger.read.fleet).workers(self._context.member.fleet)
