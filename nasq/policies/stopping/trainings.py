"""The search trials that the model learns from, as arrays. Their number is bounded, and so is its cost."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nasq._util.pareto import dominator_counts
from nasq.policies.stopping.facts import UnfinishedTrial
from nasq.samplers.base import Curve, Evaluation, History
from nasq.samplers.encoding.genome import Array, Genome
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params

MOST_POINTS = 20
_BEST, _LATEST, _OTHERS = 16, 32, 48
"""Of more ended trials than these in total, the model uses the best, the latest and evenly spaced others."""


class Training(NamedTuple):
    """One trial's training. In `Trainings.arrays`, each field is an array with a row for each trial."""

    row: Array
    """Its architecture, encoded."""
    steps: Array
    """Those of its curve, filled up to `MOST_POINTS` with NaN at the front."""
    values: Array
    """Its values there, signed so that higher is better, and minus infinity where it has diverged."""
    other_scores: Array
    """Its scores for the further objectives, for which lower is better. NaN where one is not known."""
    seconds: Array
    starts: Array
    is_finished: Array
    """Whether it has been trained to its end."""
    is_feasible: Array
    """Whether it is known to meet every constraint."""


class Trainings:
    """Reads the trainings of one job's trials. `genome` is None if its space is not known in advance."""

    def __init__(self, spec: NasJobSpec, genome: Genome | None) -> None:
        self._spec, self._genome = spec, genome
        self._ended: list[Training] = []
        self._best: list[int] = []
        self._finished: list[int] = []
        self._read = 0
        self._rows: dict[int, Array] = {}

    @property
    def ended_count(self) -> int:
        return len(self._ended)

    def encode(self, architectures: Sequence[Params]) -> Array:
        if self._genome is None:
            return np.zeros((len(architectures), 1))
        return self._genome.encode(architectures)

    def update(self, history: History) -> None:
        """Read what the history has gained since the last call."""
        for result in history.results[self._read :]:
            training = self._of_result(result)
            if training is None:
                continue
            if training.is_finished and training.is_feasible:
                self._finished.append(len(self._ended))
            self._ended.append(training)
        self._read = len(history.results)
        self._keep_only_leaders()
        known = self._rows
        self._rows = {trial: known[trial] for trial in history.pending if trial in known}
        for trial in history.pending.keys() - known.keys():
            self._rows[trial] = self.encode([history.pending[trial]])[0]

    def pending_rows(self, trials: Sequence[int] | Mapping[int, Params]) -> Array:
        """Return the encoded architectures of some of the history's pending trials."""
        return np.vstack([self.encode([]), *(self._rows[trial] for trial in trials)])

    def arrays(self, unfinished: Sequence[UnfinishedTrial]) -> Training | None:
        """Return the trainings of `unfinished`, which have all reported a step, and then some ended ones."""
        chosen = [
            self._training(self._rows[each.first_trial], each.curve, each.metrics) for each in unfinished
        ]
        chosen += [self._ended[index] for index in self._chosen_ended()]
        if not chosen:
            return None
        return Training(*map(np.array, zip(*chosen, strict=True)))

    def _chosen_ended(self) -> list[int]:
        count = len(self._ended)
        older = max(count - _LATEST, 0)
        others = range(0, older, 2 ** math.ceil(math.log2(max(older / _OTHERS, 1))))
        return sorted({*self._finished, *others, *range(older, count)})

    def _keep_only_leaders(self) -> None:
        """Shorten the list of finished trainings to the best. With several objectives, the front stays."""
        if len(self._finished) <= _BEST:
            return
        finished = [self._ended[index] for index in self._finished]
        scores = np.array([[-each.values[-1], *each.other_scores] for each in finished])
        order = np.lexsort((self._finished, scores[:, 0], dominator_counts(scores)))
        self._finished = [self._finished[index] for index in order[:_BEST]]

    def _of_result(self, result: Evaluation) -> Training | None:
        """Return a result's training, or None if it has no value to learn from."""
        curve, is_finished = result.curve, result.state == "succeeded"
        if is_finished:  # its final value may belong to no step
            last_step = curve.points[-1][0] if curve.points else math.nan
            final = result.metrics.get(self._spec.metric.name, math.nan)
            curve = curve._replace(points=[*curve.points[:-1], (last_step, final)])
        if not curve.points:
            return None
        training = self._training(self.encode([result.params])[0], curve, result.metrics)
        if is_finished:
            return training._replace(is_finished=np.True_, is_feasible=training.is_feasible and result.exact)
        return training._replace(is_feasible=np.False_)

    def _training(self, row: Array, curve: Curve, metrics: Mapping[str, float]) -> Training:
        spec, points = self._spec, np.full((MOST_POINTS, 2), np.nan)
        given = curve.points[-MOST_POINTS:]
        sign = -spec.metric.score(1)
        points[-len(given) :] = [
            (step, sign * value if math.isfinite(value) else -math.inf) for step, value in given
        ]
        others = [each.score(metrics.get(each.name, math.nan)) for each in spec.objectives]
        is_feasible = not any(each.violation(metrics.get(each.metric, math.nan)) for each in spec.constraints)
        return Training(
            row, points[:, 0], points[:, 1], others, curve.seconds, curve.starts, False, is_feasible
        )
