"""Predict each trial's final value and remaining cost from the trainings so far."""

from typing import NamedTuple

import numpy as np

from nasq.policies.stopping.curve_gp import LEVELS, LEVELS_PER_DOUBLING, CurvePosterior, CurvePrior, Observed
from nasq.policies.stopping.facts import SearchFacts
from nasq.policies.stopping.scale import Scale
from nasq.policies.stopping.trainings import Training
from nasq.samplers.bayes.features import Features
from nasq.samplers.bayes.trend import Trend
from nasq.samplers.encoding.genome import Array

_LEVELS_BETWEEN_POINTS = 7
"""Of each curve, the model uses the last value and about one in this many levels before it."""
_GUESSED_LENGTH = 3
"""Until a trial has ended, trainings are taken to be this many times as long as the furthest so far."""
_GUESSED_RESTART = 0.01
"""Until it has been measured, a restart is taken to cost this share of a typical training."""


def level_of(progress: Array) -> Array:
    """Return the level of unfinished trainings that have done these shares of their steps."""
    levels: Array = np.rint(-LEVELS_PER_DOUBLING * np.log2(progress.clip(min=1e-9))).clip(1, LEVELS - 1)
    return levels.astype(int)


class Ends(NamedTuple):
    """What is predicted for some trials, with an entry for each."""

    means: Array
    stds: Array
    """The mean and the standard deviation of the final target."""
    progress: Array
    lengths: Array
    """The share of its steps that a trial has done, and its last step."""
    seconds: Array
    """How long its whole training takes."""

    @property
    def remaining_seconds(self) -> Array:
        remaining: Array = self.seconds * (1 - self.progress)
        return remaining


class Model:
    """The model of one moment's trainings. The first `unfinished` of those may go on."""

    def __init__(self, features: Features, trainings: Training, unfinished: int, facts: SearchFacts) -> None:
        self.trainings, self._features, self._unfinished = trainings, features, unfinished
        self._points = points = features.transform(trainings.row)
        steps = trainings.steps
        self._first_step = 0.0
        if (steps <= 0).any():  # steps are counted from 0
            self._first_step = 1.0
        steps = steps + self._first_step
        last_steps = steps[:, -1]
        self._fit_lengths(last_steps, facts.max_step)
        lengths = np.maximum(self._lengths_at(points), last_steps * 1.02)
        is_late = last_steps * 1.02 >= lengths
        lengths = np.where(is_late & (facts.max_step is None), last_steps * 1.2, lengths)
        self._lengths = np.where(trainings.is_finished, last_steps, lengths)
        self._progress = np.nan_to_num(last_steps / self._lengths, nan=1).clip(min=1e-9)
        self._fit_seconds(facts.restart_seconds)

        levels = level_of(np.nan_to_num(steps / self._lengths[:, None]))
        levels[trainings.is_finished, -1] = 0
        groups = np.where(np.isnan(trainings.values), -1, (levels + 2) // _LEVELS_BETWEEN_POINTS)
        is_used = np.diff(groups, axis=1, prepend=-1) != 0
        is_used &= levels > levels[:, -1:] + 1
        is_used[:, -1] = True
        self.scale = Scale(trainings.values[is_used])
        self.observed = Observed(points, np.nonzero(is_used)[0], levels[is_used], self.scale.targets)
        self.last_targets = self.scale.targets[np.cumsum(is_used.sum(axis=1)) - 1]

    def _fit_lengths(self, last_steps: Array, max_step: float | None) -> None:
        is_known = self.trainings.is_finished & (last_steps > 0)
        self._longest = np.inf
        if max_step is not None:
            self._longest = max_step + self._first_step
        if not is_known.any():
            guess = self._longest
            if max_step is None:
                guess = _GUESSED_LENGTH * np.fmax.reduce(last_steps, initial=8)
            self._log_length = Trend(self._features, self._points[:1], np.log([guess]))
            return
        self._log_length = Trend(self._features, self._points[is_known], np.log(last_steps[is_known]))
        # The short trainings end first. One that has outlasted its prediction shows that others are longer.
        has_outlasted = ~self.trainings.is_finished & (last_steps >= self._lengths_at(self._points) * 0.999)
        if has_outlasted.any():
            lengths = np.where(is_known, last_steps, (_GUESSED_LENGTH * last_steps).clip(max=self._longest))
            is_used = is_known | has_outlasted
            self._log_length = Trend(self._features, self._points[is_used], np.log(lengths[is_used]))

    def _lengths_at(self, points: Array) -> Array:
        lengths: Array = np.exp(self._log_length.at(points)).clip(max=self._longest)
        return lengths

    def _fit_seconds(self, restart_seconds: float | None) -> None:
        trainings = self.trainings
        is_timed = trainings.seconds > 0
        training = trainings.seconds - trainings.starts * (restart_seconds or 0)
        whole = np.maximum(training, trainings.seconds / 10)[is_timed] / self._progress[is_timed]
        self.log_seconds = Trend(self._features, self._points[is_timed], np.log(whole))
        self._seconds = np.exp(self.log_seconds.at(self._points))
        self._seconds[is_timed] = whole
        self.typical_seconds = float(np.median(self._seconds))
        self.restart_seconds = restart_seconds or _GUESSED_RESTART * self.typical_seconds

    def condition(self, prior: CurvePrior, offsets: Array, under_way: Array) -> CurvePosterior:
        """Condition the process on the curves. `under_way` has the encoded architectures that are running."""
        self.posterior = CurvePosterior(
            *prior.parts_at(offsets), self.observed, self._features.transform(under_way)
        )
        return self.posterior

    def ends(self) -> Ends:
        """Predict how the unfinished trainings end."""
        part = slice(self._unfinished)
        means, stds = self.posterior.ends_of(np.arange(self._unfinished))
        return Ends(
            means, stds, self._progress[part], self._lengths[part] - self._first_step, self._seconds[part]
        )

    def ends_of_new(self, rows: Array) -> Ends:
        """Predict how trainings of some encoded architectures would end."""
        points = self._features.transform(rows)
        prediction = self.posterior.at(points)
        stds = np.sqrt(prediction.stds**2 + prediction.kernel.noise)
        seconds = np.exp(self.log_seconds.at(points))
        return Ends(prediction.means, stds, np.zeros(len(rows)), self._lengths_at(points), seconds)
