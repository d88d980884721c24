"""Decide which search trials go on, are suspended or are stopped, and what gets the next free slots."""

import json
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from nasq.policies.lookahead import batch_size, lookahead
from nasq.policies.stopping.curve_gp import CurvePrior
from nasq.policies.stopping.facts import Decisions, Outlook, SearchFacts, UnfinishedTrial, most_suspended
from nasq.policies.stopping.gain import log_gain_rates
from nasq.policies.stopping.model import Ends, Model
from nasq.policies.stopping.rungs import is_due
from nasq.policies.stopping.trainings import Trainings
from nasq.samplers.base import History
from nasq.samplers.bayes.features import Features
from nasq.samplers.bayes.improvement import ImprovementOnBest
from nasq.samplers.bayes.sampler import TOP_RESULTS, Aim, BayesSampler
from nasq.samplers.encoding.genome import Array, Genome
from nasq.samplers.registry import sampler_for
from nasq.spec.job import NasJobSpec
from nasq.spec.space import Space
from nasq.spec.values import Params

_MIN_CURVES = 4
_MOST_RUNNING = 48
_MOST_ASSUMED = 32
_FIRST_FIT, _FIT_GROWTH = 16, 1.12
_EXPLORATION = 1.0
_NEW_EXPLORATION = 1.0
_AHEAD, _BEHIND = 0.0, -1.0
_NEW_BONUS, _RUNNING_BONUS, _LAST_CHANCE_BONUS = 0.0, 0.2, 0.5
_LEAST_PROGRESS = 0.015
_LEAST_CHANCE = 0.03
_HOPELESS = 1e-4
_FIRST, _LAST = 1e7, -1e7


def _is_due(trial: UnfinishedTrial) -> bool:
    return trial.state == "running" and is_due(trial.curve.points[-1][0], trial.judged_step)


def _modelled(unfinished: Sequence[UnfinishedTrial]) -> list[UnfinishedTrial]:
    """Return the trials to model: the suspended, those that are due, and the furthest of the others."""
    begun = [each for each in unfinished if each.curve.points]
    others = [each for each in begun if each.state != "suspended"]
    others.sort(key=lambda each: (not _is_due(each), -each.curve.points[-1][0], each.id))
    return [each for each in begun if each.state == "suspended"] + others[:_MOST_RUNNING]


class StoppingPolicy:
    """The early stopping policy of one job. It also proposes the job's new architectures."""

    def __init__(self, spec: NasJobSpec) -> None:
        self._spec = spec
        self._sampler = sampler_for(spec)
        genome = None
        if not spec.learns_space and spec.space.count() != 1:
            genome = Genome(spec.space)
        self._trainings = Trainings(spec, genome)
        self._features = Features(genome or Genome(Space.model_validate({"unknown": [0, 1]})))
        self._prior = CurvePrior(self._features)

    def decide(self, history: History, facts: SearchFacts) -> Decisions:
        """Return what to do now. That depends only on the spec and the arguments.

        Every call gets the same `History` object.
        """
        self._trainings.update(history)
        trials = _modelled(facts.unfinished)
        due = {each.id: each.curve.points[-1][0] for each in trials if _is_due(each)}
        silent = [each.id for each in facts.unfinished if each.state == "suspended" and not each.curve.points]
        count = batch_size(
            max(lookahead(self._spec) if self._spec.learns else facts.parallel // 2, 0),
            facts.room + len(due),
            facts.proposals_left,
        )
        trainings = self._trainings.arrays(trials)
        if trainings is None or len(trainings.row) < _MIN_CURVES:
            proposals = self._sampler.propose(history, count)
            suspended = [each.id for each in facts.unfinished if each.state == "suspended"]
            return Decisions(judged=due, next=[*suspended, *proposals], is_short=len(proposals) < count)

        model = Model(self._features, trainings, len(trials), facts)
        offsets, fit = self._fit(model, facts, len(trials))
        under_way = [each.first_trial for each in facts.unfinished if each.state != "suspended"]
        model.condition(self._prior, offsets, self._trainings.pending_rows(under_way[-_MOST_ASSUMED:]))
        ends = model.ends()
        states = np.array([each.state for each in trials], str)
        is_suspended = states == "suspended"
        has_diverged = np.isneginf(trainings.values[: len(trials), -1])
        to_beat, to_beat_finished, new_to_beat = _to_beat(model, ends, ~is_suspended, facts.leaders)

        proposals = self._propose(history, model, ends, new_to_beat, count)
        new = model.ends_of_new(self._trainings.encode(proposals))
        both = Ends(*map(np.append, ends, new))
        both = both._replace(stds=both.stds * _EXPLORATION)
        must_start = np.append(is_suspended, np.ones(len(proposals), bool))
        rates = log_gain_rates(
            model, both, np.append(to_beat, np.full(len(proposals), new_to_beat)), must_start
        )
        fits = both.remaining_seconds <= (np.inf if facts.seconds_left is None else facts.seconds_left)
        rates[~fits] = _LAST - np.log(both.remaining_seconds[~fits])
        rates, new_rates = rates[: len(trials)], np.sort(rates[len(trials) :])[::-1] + _NEW_BONUS
        fits = fits[: len(trials)]
        can_resume = np.array([each.can_resume for each in trials], bool)
        rates += ~is_suspended * np.where(can_resume, _RUNNING_BONUS, _LAST_CHANCE_BONUS)

        must_go_on = np.isnan(trainings.other_scores[: len(trials)]).any(axis=1)
        must_go_on |= ~is_suspended & (ends.progress < _LEAST_PROGRESS)
        is_leading = np.where(fits & ~has_diverged, ends.means, -np.inf)
        for index in np.argsort(-is_leading, kind="stable")[: facts.leaders]:
            must_go_on[index] |= is_leading[index] > to_beat_finished[index]
        rates[must_go_on] = _FIRST
        chances = ndtr((ends.means - to_beat) / ends.stds)
        final_chances = ndtr((ends.means - to_beat_finished) / ends.stds)
        is_closing = not proposals
        least = _LEAST_CHANCE if is_closing else _HOPELESS
        is_out = has_diverged | (final_chances < least)
        if is_closing:
            is_out |= ~fits & (np.isfinite(to_beat_finished) | fits.any())
        is_out &= ~must_go_on
        must_wait = is_closing & (chances < least) & ~must_go_on & (~is_suspended).any()

        is_open = is_suspended | np.array([each.id in due for each in trials], bool)
        queue: list[tuple[float, int | Params]] = [
            (rates[index], int(index)) for index in np.flatnonzero(is_open & ~is_out & ~must_wait)
        ]
        queue += zip(new_rates, proposals, strict=True)
        queue.sort(key=lambda each: -each[0])
        chosen = {item for _, item in queue[: len(due) + max(facts.room, 0)] if isinstance(item, int)}
        leaving = [
            i for i, each in enumerate(trials) if each.id in due and i not in chosen and not must_go_on[i]
        ]
        waiting = [*np.flatnonzero(is_suspended), *leaving]
        kept = [i for i in waiting if not is_out[i] and (can_resume[i] or is_suspended[i])]
        kept = sorted(kept, key=lambda i: -rates[i])[: most_suspended(facts.parallel) - len(silent)]
        upcoming: list[int | Params] = [*silent]
        for _, item in queue:
            if not isinstance(item, int):
                upcoming.append(item)
            elif item in kept:
                upcoming.append(trials[item].id)
        return Decisions(
            judged=due,
            suspend=[trials[i].id for i in leaving if i in kept],
            stop=[trials[i].id for i in waiting if i not in kept],
            next=upcoming,
            is_short=len(proposals) < count,
            outlooks=self._outlooks(model, trials, ends, has_diverged),
            fit=fit,
        )

    def _fit(self, model: Model, facts: SearchFacts, unfinished: int) -> tuple[Array, str | None]:
        """Return the process's parameters, and their JSON if they have been fitted again."""
        fitted_at, offsets = 0, np.zeros(self._prior.size)
        if facts.fit:
            fitted_at, stored = json.loads(facts.fit)
            offsets = np.array(stored)
        size = self._trainings.ended_count + unfinished + len(model.observed.targets)
        if size < max(fitted_at * _FIT_GROWTH, _FIRST_FIT):
            return offsets, None
        offsets = self._prior.fit(model.observed, offsets).round(3)
        return offsets, json.dumps([size, offsets.tolist()])

    def _propose(
        self, history: History, model: Model, ends: Ends, to_beat: float, count: int
    ) -> list[Params]:
        sampler = self._sampler
        if not isinstance(sampler, BayesSampler) or self._spec.objectives:
            return sampler.propose(history, count)
        promise = np.where(model.trainings.is_finished, model.last_targets, -np.inf)
        promise[: len(ends.means)] = ends.means
        aim = Aim(
            predictors=[model.posterior],
            improvement=ImprovementOnBest(to_beat),
            top_rows=model.trainings.row[np.argsort(-promise, kind="stable")[:TOP_RESULTS]],
            log_seconds=model.log_seconds,
            draw_exploration=lambda _: _NEW_EXPLORATION,
        )
        return sampler.propose_for(aim, self._trainings.pending_rows(history.pending), history, count)

    def _outlooks(
        self, model: Model, trials: Sequence[UnfinishedTrial], ends: Ends, has_diverged: Array
    ) -> dict[int, Outlook]:
        sign = -self._spec.metric.score(1)
        spread = ndtri(0.9) * ends.stds * sign
        values = sign * model.scale.values_at(
            np.array([ends.means, ends.means - spread, ends.means + spread])
        )
        table = np.vstack([values, ends.lengths, ends.remaining_seconds]).T.tolist()
        return {
            trial.id: Outlook(*row)
            for trial, row, is_lost in zip(trials, table, has_diverged, strict=True)
            if not is_lost
        }


def _to_beat(model: Model, ends: Ends, is_running: Array, leaders: int) -> tuple[Array, Array, float]:
    """Return the target that each trial must beat, the same among finished trials, and a new one's."""
    trainings, count = model.trainings, len(ends.means)
    finished = np.flatnonzero(trainings.is_finished & trainings.is_feasible)
    rivals = np.append(np.arange(count), finished)
    remaining = np.append(ends.remaining_seconds, np.inf)[:, None]
    ends_sooner = is_running & (ends.remaining_seconds <= remaining)
    expected = ends.means + np.where(ends_sooner, _AHEAD, _BEHIND) * ends.stds
    np.fill_diagonal(expected, -np.inf)
    targets = np.hstack([expected, np.tile(model.last_targets[finished], (count + 1, 1))])
    others = trainings.other_scores
    own = np.vstack([others[:count], np.median(np.nan_to_num(others, nan=np.inf), axis=0)])
    counts = trainings.is_feasible[rivals] & (others[rivals] <= own[:, None]).all(axis=2)
    targets = np.where(counts, targets, -np.inf)

    def among(columns: Array) -> Array:
        padded = np.hstack([columns, np.full((count + 1, leaders), -np.inf)])
        return -np.partition(-padded, leaders - 1, axis=1)[:, leaders - 1]

    to_beat = among(targets).clip(min=model.scale.targets.min())
    return to_beat[:-1], among(targets[:, count:])[:-1], float(to_beat[-1])
