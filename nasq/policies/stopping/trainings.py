"""The search trials that the model learns from, as arrays. Their number is bounded, and so is its cost."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nasq._util.pareto import dominator_counts
from nasq.policies.stopping.facts import UnfinishedTrial
from nasq.policies.stopping.rungs import MOST_POINTS
from nasq.samplers.base import Curve, Evaluation, History
from nasq.samplers.baseline import Baseline
from nasq.samplers.encoding.genome import Array, Genome
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params

MOST_LEADERS, _LATEST, _OTHERS = 16, 32, 48
"""Of the ended trials, the model uses this many of the best, the latest and evenly spaced others."""


class Training(NamedTuple):
    """One trial's training. In `Trainings.arrays`, each field is an array with a row for each trial."""

    row: Array
    """Its architecture, encoded."""
    steps: Array
    """Those of its curve, filled up to `MOST_POINTS` with NaN at the front."""
    values: Array
    """Its values there, signed so that higher is better, and minus infinity where it has diverged."""
    other_scores: Any
    """Its scores for the further objectives, for which lower is better. NaN where one is not known."""
    seconds: Any
    starts: Any
    is_finished: Any
    """Whether it has been trained to its end."""
    can_lead: Any
    """Whether it is a trial of this job that meets every constraint, and has succeeded or may yet."""
    is_baseline: Any = False
    """Whether it is the unfinished baseline. No baseline can lead: it is trained beside the leaders."""


class Trainings:
    """Reads the trainings of one job's trials, but for a baseline outside the space.

    `genome` is None if the space is not known in advance.
    """

    def __init__(self, spec: NasJobSpec, genome: Genome | None) -> None:
        self._spec, self._genome = spec, genome
        self._baseline = Baseline(spec)
        self._ended: list[Training] = []
        self._best: dict[bool, list[int]] = {True: [], False: []}  # finished ones, by their `can_lead`
        self._results_read = 0
        self.finished_count = 0
        self._pending_rows: dict[int, Array] = {}
        self.pending_baselines: set[int] = set()
        """The key of the baseline in `History.pending`, while it is there."""
        self._unfinished: dict[int, tuple[UnfinishedTrial, Training]] = {}

    @property
    def ended_count(self) -> int:
        return len(self._ended)

    def encode(self, architectures: Sequence[Params]) -> Array:
        if self._genome is None:
            return np.zeros((len(architectures), 1))
        return self._genome.encode(architectures)

    def update(self, history: History) -> None:
        """Read what the history has gained since the last call."""
        for index in range(self._results_read, len(history.results)):
            self._add(history.results[index], is_own=index >= history.earlier_count)
        self._results_read = len(history.results)
        known = self._pending_rows
        self._pending_rows = {trial: known[trial] for trial in history.pending if trial in known}
        self.pending_baselines.intersection_update(history.pending)
        for trial in history.pending.keys() - known.keys():
            params = history.pending[trial]
            if self._baseline.matches(params):
                self.pending_baselines.add(trial)
            if not self._baseline.is_outside(params):
                self._pending_rows[trial] = self.encode([params])[0]

    def is_outside(self, first_trial: int) -> bool:
        """Return whether a pending trial is a baseline outside the space."""
        return first_trial in self.pending_baselines and first_trial not in self._pending_rows

    def pending_rows(self, trials: Sequence[int]) -> Array:
        """Return the encoded architectures of some of the history's pending trials."""
        rows = [self._pending_rows[trial] for trial in trials if not self.is_outside(trial)]
        if not rows:
            return self.encode([])
        return np.array(rows)

    def arrays(self, unfinished: Sequence[UnfinishedTrial]) -> Training | None:
        """Return the trainings of `unfinished`, which have all reported a step, and then some ended ones."""
        known, self._unfinished = self._unfinished, {}
        for trial in unfinished:
            entry = known.get(trial.id)
            if not entry or entry[0] != trial:
                training = self._training(self._pending_rows[trial.first_trial], trial.curve, trial.metrics)
                if trial.first_trial in self.pending_baselines:
                    training = training._replace(can_lead=False, is_baseline=True)
                entry = (trial, training)
            self._unfinished[trial.id] = entry
        chosen = [training for _, training in self._unfinished.values()]
        chosen += [self._ended[index] for index in self._chosen_ended()]
        if not chosen:
            return None
        return Training(*map(np.array, zip(*chosen, strict=True)))

    def _chosen_ended(self) -> list[int]:
        count = len(self._ended)
        older = max(count - _LATEST, 0)
        others = range(0, older, 2 ** math.ceil(math.log2(max(older / _OTHERS, 1))))
        return sorted({*self._best[True], *self._best[False], *others, *range(older, count)})

    def _add(self, result: Evaluation, is_own: bool) -> None:
        """Keep a result's training, if it has a value to learn from."""
        if self._baseline.is_outside(result.params):
            return
        curve, is_finished = result.curve, result.state == "succeeded"
        if is_finished:  # its final value may belong to no step
            last_step = math.nan
            if curve.points:
                last_step = curve.points[-1][0]
            final = result.metrics.get(self._spec.metric.name, math.nan)
            curve = curve._replace(points=[*curve.points[:-1], (last_step, final)])
        if not curve.points:
            return
        training = self._training(self.encode([result.params])[0], curve, result.metrics)
        can_lead = is_finished and is_own and not self._baseline.matches(result.params)
        self._ended.append(training._replace(is_finished=is_finished, can_lead=can_lead))
        self.finished_count += is_finished
        if is_finished:
            self._best[can_lead] = self._best_of([*self._best[can_lead], len(self._ended) - 1])

    def _best_of(self, indexes: list[int]) -> list[int]:
        """Return the best of some finished trainings. With several objectives, the front comes first."""
        finished = [self._ended[index] for index in indexes]
        scores = np.array([[-each.values[-1], *each.other_scores] for each in finished])
        keys: list[Any] = [indexes, scores[:, 0]]
        if self._spec.objectives:
            keys.append(dominator_counts(scores))
        return [indexes[place] for place in np.lexsort(keys)[:MOST_LEADERS]]

    def _training(self, row: Array, curve: Curve, metrics: Mapping[str, float]) -> Training:
        spec, given = self._spec, np.array(curve.points[-MOST_POINTS:], float)
        steps, values = np.full((2, MOST_POINTS), np.nan)
        steps[-len(given) :] = given[:, 0]
        values[-len(given) :] = np.where(
            np.isfinite(given[:, 1]), -spec.metric.score(1) * given[:, 1], -np.inf
        )
        others = [each.score(metrics.get(each.name, math.nan)) for each in spec.objectives]
        is_feasible = not any(each.violation(metrics.get(each.metric, math.nan)) for each in spec.constraints)
        return Training(row, steps, values, others, curve.seconds, curve.starts, False, is_feasible)
