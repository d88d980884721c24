"""Judge the unfinished trials and the proposals by what the model predicts for them."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from nasq.policies.stopping.choice import Standing, Verdict
from nasq.policies.stopping.facts import SearchFacts, UnfinishedTrial
from nasq.policies.stopping.gain import log_gain_rates
from nasq.policies.stopping.model import Ends, Model
from nasq.policies.stopping.trainings import MOST_LEADERS
from nasq.samplers.encoding.genome import Array

_AHEAD, _BEHIND = 0.1, -0.6
"""An unfinished trial must be beaten at its mean plus this many standard deviations: the first if it is
running and will end sooner than the trial that must beat it."""
_NEW_BONUS, _RUNNING_BONUS, _LAST_CHANCE_BONUS = -1.2, 0.2, 0.5
"""What is added to the log gain rate of a proposal, of a running trial, and of one that cannot resume."""
_LEAST_PROGRESS = 0.03
"""No trial gives way before it has done this share of its steps."""
_HOPELESS, _WORTH_FINISHING = 1e-3, 0.03
"""A trial is stopped if it is less likely than this to join the leaders: the second once none can start."""
_TOO_LATE = -1e7
"""A priority below any log gain rate."""


class Judge:
    """Rates `trials`, which are the model's unfinished trainings, and new architectures."""

    def __init__(self, model: Model, trials: Sequence[UnfinishedTrial], facts: SearchFacts) -> None:
        self._model, self._trials, self._facts = model, trials, facts
        self.ends = model.ends()
        self.has_diverged = np.isneginf(model.trainings.values[: len(trials), -1])
        self._is_running = np.array([each.state != "suspended" for each in trials], bool)
        self._leaders = min(facts.leaders, MOST_LEADERS)
        rivals = self._rivals()
        to_beat = _nth_highest(rivals, self._leaders).clip(min=model.scale.targets.min())
        self._to_beat = to_beat[:-1]
        self.new_to_beat = float(to_beat[-1])
        """The target with which a new architecture would join the leaders."""
        self._finished_to_beat = _nth_highest(rivals[:-1, len(trials) :], self._leaders)

    def priorities_of_new(self, rows: Array) -> list[float]:
        """Return the priorities of some encoded architectures, the highest first."""
        ends = self._model.ends_of_new(rows)
        priorities = self._priorities(ends, np.full(len(rows), self.new_to_beat), np.ones(len(rows), bool))
        return sorted((priorities + _NEW_BONUS).tolist(), reverse=True)

    def standings(self, is_closing: bool) -> list[Standing]:
        """Return those of the trials that are due or suspended. With `is_closing`, no new trial can start."""
        ends, trials = self.ends, self._trials
        priorities = self._priorities(ends, self._to_beat, ~self._is_running)
        can_resume = np.array([each.can_resume for each in trials], bool)
        priorities += self._is_running * np.where(can_resume, _RUNNING_BONUS, _LAST_CHANCE_BONUS)
        verdicts = self._verdicts(is_closing)
        return [
            Standing(trial, verdict, priority)
            for trial, verdict, priority in zip(trials, verdicts, priorities.tolist(), strict=True)
            if trial.is_due or trial.state == "suspended"
        ]

    def _rivals(self) -> Array:
        """Return the targets that each trial is compared with, in a row for each, and a last for a new one.

        The columns are the unfinished trials and then the finished. A rival counts only if it meets the
        constraints, and is at least as good in every further objective. Otherwise it has minus infinity.
        """
        model, ends, count = self._model, self.ends, len(self._trials)
        trainings = model.trainings
        ends_sooner = ends.remaining_seconds <= np.append(ends.remaining_seconds, np.inf)[:, None]
        expected = ends.means + np.where(ends_sooner & self._is_running, _AHEAD, _BEHIND) * ends.stds
        expected[:, self.has_diverged | ~self._ends_in_time(ends)] = -np.inf
        np.fill_diagonal(expected, -np.inf)
        finished = np.flatnonzero(trainings.is_finished)
        targets = np.hstack([expected, np.tile(model.last_targets[finished], (count + 1, 1))])
        columns, scores = np.append(np.arange(count), finished), trainings.other_scores
        typical = np.sort(scores, axis=0)[len(scores) // 2]
        is_as_good = (scores[columns] <= np.vstack([scores[:count], typical])[:, None]).all(axis=2)
        return np.where(trainings.can_lead[columns] & is_as_good, targets, -np.inf)

    def _ends_in_time(self, ends: Ends) -> Array:
        if self._facts.seconds_left is None:
            return np.ones(len(ends.means), bool)
        return ends.remaining_seconds <= self._facts.seconds_left

    def _priorities(self, ends: Ends, to_beat: Array, must_start: Array) -> Array:
        """Return the log gain rates. What cannot end in time comes last, the shortest first."""
        rates = log_gain_rates(self._model, ends, to_beat, must_start)
        return np.where(self._ends_in_time(ends), rates, _TOO_LATE - np.log1p(ends.remaining_seconds))

    def _verdicts(self, is_closing: bool) -> list[Verdict]:
        ends, in_time = self.ends, self._ends_in_time(self.ends)
        chances = ndtr((ends.means - self._finished_to_beat) / ends.stds)
        must_stop = self.has_diverged | (chances < _HOPELESS)
        may_wait = np.zeros(len(chances), bool)
        if is_closing:
            has_better_use = np.isfinite(self._finished_to_beat) | (in_time & ~self.has_diverged).any()
            must_stop |= (chances < _WORTH_FINISHING) | (~in_time & has_better_use)
            may_wait = ndtr((ends.means - self._to_beat) / ends.stds) < _WORTH_FINISHING
            if (may_wait | must_stop).all():  # nothing would run, so nothing would change
                may_wait[:] = False
        verdicts = np.select(
            [self._must_run(in_time), must_stop, may_wait], ["must_run", "must_stop", "may_wait"], "may_run"
        )
        as_list: list[Verdict] = verdicts.tolist()
        return as_list

    def _must_run(self, in_time: Array) -> Array:
        """Return which trials run whatever their rates.

        They are those that have hardly begun, those with an objective that is not known yet, and the best
        few that are expected to join the leaders, so that some trials are always being finished.
        """
        ends = self.ends
        must_run: Array = self._is_running & (ends.progress < _LEAST_PROGRESS) & ~self.has_diverged
        must_run |= np.isnan(self._model.trainings.other_scores[: len(self._trials)]).any(axis=1)
        is_baseline = self._model.trainings.is_baseline[: len(self._trials)]
        means = np.where(in_time & ~self.has_diverged & ~is_baseline, ends.means, -np.inf)
        best = np.argsort(-means, kind="stable")[: self._leaders]
        must_run[best] |= means[best] > self._finished_to_beat[best]
        return must_run


def _nth_highest(rows: Array, place: int) -> Array:
    """Return the value at `place`, from 1, in each row, or minus infinity if the rows are shorter."""
    if rows.shape[1] < place:
        return np.full(len(rows), -np.inf)
    return np.partition(rows, -place, axis=1)[:, -place]
