"""Predict how much time and how many GPU hours the rest of a job will take."""

import heapq
import math
from collections.abc import Iterable
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

from nasq.policies.budget_facts import Facts, OpenTrial, StageFacts

_START_SECONDS = 1.0
"""The time that it takes to notice that a trial is due, and to start it."""
_FINISH_MARGIN = 1.2
"""If a model stops trials, the best may be unfinished until last. It gets this many times what it needs."""


class Spending(NamedTuple):
    """An amount of wall-clock time and of GPU time."""

    seconds: float = 0
    gpu_seconds: float = 0

    def plus(self, other: "Spending") -> "Spending":
        return Spending(self.seconds + other.seconds, self.gpu_seconds + other.gpu_seconds)

    def times(self, factor: float) -> "Spending":
        return Spending(self.seconds * factor, self.gpu_seconds * factor)


class TrainRun(NamedTuple):
    """The training of one architecture: under way, waiting, or only expected."""

    parent: int | None
    """Its search trial, or None for an architecture that the search has yet to find."""
    length: float
    """The seconds that it is predicted to take from start to end."""
    trial: OpenTrial | None = None

    @property
    def running(self) -> bool:
        return self.trial is not None and self.trial.running

    @property
    def is_baseline(self) -> bool:
        return self.trial is not None and self.trial.baseline

    @property
    def seconds_run(self) -> float:
        if not self.trial:
            return 0
        return self.trial.seconds

    def seconds_left(self, margin: float) -> float:
        """Return the time that it still needs, if it takes `margin` times as long as predicted."""
        return _rest(self.length * margin, self.seconds_run)


def _rest(length: float, seconds_run: float) -> float:
    """Return the time that a trial still needs. One that is overdue needs a tenth of its length."""
    return max(length - seconds_run, min(length, seconds_run) / 10)


class Forecast:
    """Predictions about one job, from the lengths of its trials that have ended."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.searches = [trial for trial in facts.open_trials if trial.stage == "search"]
        self.trains = [trial for trial in facts.open_trials if trial.stage == "train" and not trial.is_repeat]
        self._train = facts.train or StageFacts(parallel=1, gpus=0, capacity=1)

    def training_length(self, search_seconds: float) -> float:
        """Predict the length of a training, from that of its search trial.

        It is the median of the succeeded trainings, each scaled up if its own search trial was quicker. A
        search trial can be slow for other reasons, so after n trainings the prediction is at most 1 + 1/n
        times the longest of them. Until one has succeeded, it is only a guess: twice as long as any has run.
        """
        trainings = self.facts.trainings
        if not trainings:
            return 2 * max((trial.seconds for trial in self.trains), default=0)
        scaled = median(own * max(search_seconds / max(searched, 1e-3), 1) for searched, own in trainings)
        return min(scaled, max(own for _, own in trainings) * (1 + 1 / len(trainings)))

    @cached_property
    def newcomer(self) -> TrainRun:
        """The training of an architecture that has yet to enter the top, as slow as the slowest there."""
        return TrainRun(None, self.training_length(max((each.seconds for each in self.facts.top), default=0)))

    @cached_property
    def of_top(self) -> list[TrainRun]:
        """The trainings that the best architectures still need, best first."""
        trials = {trial.parent: trial for trial in self.trains}
        return [
            TrainRun(leader.id, self.training_length(leader.seconds), trials.get(leader.id))
            for leader in self.facts.top
            if leader.id in trials or leader.train_state in (None, "cancelled")
        ]

    @cached_property
    def outside_top(self) -> list[TrainRun]:
        """The queued and running trainings of other architectures, the furthest advanced first."""
        top, length = {leader.id for leader in self.facts.top}, self.training_length(0)
        others = [TrainRun(trial.parent, length, trial) for trial in self.trains if trial.parent not in top]
        return sorted(others, key=lambda each: -each.seconds_run)

    @cached_property
    def open_repeats(self) -> list[TrainRun]:
        """The finalists' trainings with new seeds that are running or queued, in that order."""
        repeats = sorted((t for t in self.facts.open_trials if t.is_repeat), key=lambda t: not t.running)
        return [TrainRun(trial.parent, trial.predicted_seconds or 0, trial) for trial in repeats]

    @cached_property
    def repeats(self) -> list[TrainRun]:
        """All the trainings with new seeds that the finalists still need.

        The first two are the fewest that give a verdict: the winner's, and the baseline's or the runner-up's.
        """
        facts = self.facts
        lengths = [self.training_length(leader.seconds) for leader in facts.top]
        if not facts.is_confirming and self.searches_left != 0:
            lengths += [self.newcomer.length] * (self._train.parallel - len(lengths))
        if facts.has_baseline:
            lengths.insert(1, facts.baseline_seconds or self.newcomer.length)
        planned = [TrainRun(None, length) for length in lengths] * (facts.seeds - 1)
        return self.open_repeats + planned[facts.repeats_done + len(self.open_repeats) :]

    def room(self, stage: StageFacts) -> int:
        """Return how many trials of a stage can run at once beside other jobs' trials.

        If no worker serves the stage now, assume that enough of them will come.
        """
        if not stage.capacity:
            return stage.parallel
        return max(int(stage.capacity * (1 - self.facts.share_of_others) + 1e-6), 1)

    def schedule(self, trainings: Iterable[TrainRun], margin: float, in_rounds: bool = False) -> list[float]:
        """Return in how many seconds each training would end: first the running ones, then the others.

        Each takes `margin` times its predicted length. With `in_rounds`, a round waits for earlier rounds.
        Otherwise, those of a waiting round are taken to be promoted outside the rounds.
        """
        trainings = list(trainings)
        slots = [0.0] * min(self.room(self._train), len(trainings))
        lane = [0.0] * min(self._train.parallel + self.facts.has_baseline, len(trainings))
        current = min((t.round for t in self.trains if t.round is not None), default=None)
        round_start, round_end, ends = 0.0, 0.0, []
        for training in sorted(trainings, key=lambda t: (not t.running, _round_of(t) or math.inf)):
            number = _round_of(training)
            if in_rounds and number not in (None, current):
                current, round_start = number, round_end
            in_lane = number is None or number != current
            if training.running:
                start = 0.0
            elif in_lane:
                start = max(slots[0], lane[0]) + _START_SECONDS
            else:
                start = max(slots[0], round_start) + _START_SECONDS
            end = start + training.seconds_left(margin)
            heapq.heapreplace(slots, end)
            if in_lane:
                heapq.heapreplace(lane, end)
            else:
                round_end = max(round_end, end)
            ends.append(end)
        return ends

    def cost(self, trainings: list[TrainRun], margin: float, in_rounds: bool = False) -> Spending:
        """Return what it takes to finish these trainings. The arguments are those of `schedule`."""
        work = sum(each.seconds_left(margin) for each in trainings)
        return Spending(max(self.schedule(trainings, margin, in_rounds), default=0), work * self._train.gpus)

    def search_slots(self) -> int:
        """Return how many search trials can run at once."""
        return min(self.room(self.facts.search), self.facts.search.parallel)

    @cached_property
    def slow_search(self) -> float:
        """The seconds of a slow search trial. If a model stops trials, of one that runs to its end.

        Predictions stand in until one has. The early ones err widely, so their median is taken.
        """
        lengths = self.facts.search_seconds
        if self.facts.stops_by_model:
            lengths = self.facts.full_search_seconds
        if lengths:
            return sorted(lengths)[len(lengths) * 9 // 10]
        return median([trial.predicted_seconds for trial in self.searches if trial.predicted_seconds] or [0])

    @cached_property
    def best_unfinished(self) -> dict[int, float]:
        """The search trials with the best predictions, by id, each with the seconds that it still needs."""
        predicted = [trial for trial in self.searches if trial.predicted_score is not None]
        predicted.sort(key=lambda trial: trial.predicted_score or 0)
        return {
            trial.id: _rest(trial.predicted_seconds or 0, trial.seconds)
            for trial in predicted[: self._train.parallel]
        }

    def _rests(self, trials: Iterable[OpenTrial], length: float) -> list[float]:
        """Return the seconds that search trials still need, if they take `length` unless they are the best.

        Of the suspended trials, only the best are expected to continue.
        """
        rests = []
        for trial in trials:
            if trial.id in self.best_unfinished:
                rests.append(self.best_unfinished[trial.id])
            elif trial.suspended:
                rests.append(0)
            else:
                rests.append(_rest(length, trial.seconds))
        return rests

    def last_searches(self) -> Spending:
        """Return what it takes to finish the search trials that have started, and one that starts now."""
        slow = self.slow_search
        work = slow + sum(self._rests([trial for trial in self.searches if trial.started], slow))
        seconds = slow
        if self.facts.stops_by_model:  # a suspended trial must wait for a slot
            best = self.best_unfinished.values()
            seconds = max(slow, sum(best) / self.search_slots(), *best) * _FINISH_MARGIN
        return Spending(seconds + _START_SECONDS, work * self.facts.search.gpus)

    def newcomers(self, searches: int) -> float:
        """Return how many of `searches` more search trials are expected to end up in the top."""
        return min(self._train.parallel * searches / max(self.facts.completions + searches, 1), searches)

    @cached_property
    def searches_left(self) -> int | None:
        """How many search trials have yet to end, or None if only a budget limits them."""
        if self.facts.sampling_stopped:
            return len(self.searches)
        if self.facts.trials_left is None:
            return None
        return self.facts.trials_left + len(self.searches)

    def rest_of_search(self) -> Spending | None:
        """Return what the remaining search trials take, or None if their number or length is unknown."""
        facts, count = self.facts, self.searches_left
        if count == 0:
            return Spending()
        if count is None or not facts.search_seconds:
            return None
        length = fmean(facts.search_seconds)
        rests = self._rests(self.searches, length)
        work = sum(rests) + (count - len(rests)) * length
        at_once = min(self.search_slots(), count)
        if facts.stops_by_model and count > len(rests):  # one of those to come may run to its end
            rests.append(self.slow_search)
        return Spending(max([work / at_once, *rests]), work * facts.search.gpus)

    def rest_of_job(self) -> Spending | None:
        """Return what the job takes from now if no budget cuts it short, or None if that is unknown."""
        facts, search, count = self.facts, self.rest_of_search(), self.searches_left
        if search is None or count is None or not facts.train:
            return search
        if not facts.trainings:
            return None
        return self._search_and_rounds(facts.train, search, count).plus(self.cost(self.repeats, 1))

    def _search_and_rounds(self, train: StageFacts, search: Spending, count: int) -> Spending:
        """Return what `count` more search trials take with their rounds. Alone, they would take `search`."""
        facts = self.facts
        known = self.cost(self.of_top + self.outside_top, 1, in_rounds=True)
        if not count or facts.is_confirming:
            return known
        # The n-th completion enters the top N with a chance of about N / n.
        every, size = facts.frequency or 1, train.parallel
        total, rounds = facts.completions + count, math.ceil(count / every)
        entries = max(size * math.log(total / max(facts.completions, every)), self.newcomers(count))
        entries = min(entries, count, rounds * size)
        length, room = self.newcomer.length, min(self.room(train), size)
        in_turn = known.seconds + length * max(entries / room, min(entries, rounds))
        last_round = length * min(self.newcomers(min(count, every)), 1)
        share = min(facts.search.parallel / self.room(facts.search), 1)
        sharing = search.seconds * share + length * (entries + len(self.trains) / 2) / self.room(train)
        gpu_seconds = search.gpu_seconds + known.gpu_seconds + entries * length * train.gpus
        return Spending(max(search.seconds + last_round, in_turn, sharing), gpu_seconds)


def _round_of(training: TrainRun) -> int | None:
    if not training.trial:
        return None
    return training.trial.round
