"""Decide which search trials go on, are suspended or are stopped, and what gets the next free slots.

`model.py` predicts how each trial would end, `gain.py` rates what it may gain for its cost, `standings.py`
adds the rules that override those rates, and `choice.py` hands out the slots.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from nasq.policies.lookahead import batch_size, lookahead
from nasq.policies.stopping.choice import Standing, choose
from nasq.policies.stopping.curve_gp import CurvePrior
from nasq.policies.stopping.facts import Decisions, Outlook, SearchFacts, UnfinishedTrial
from nasq.policies.stopping.model import Model
from nasq.policies.stopping.standings import Judge
from nasq.policies.stopping.trainings import Trainings
from nasq.samplers.base import Evaluation, History
from nasq.samplers.bayes.features import Features
from nasq.samplers.bayes.improvement import ImprovementOnBest
from nasq.samplers.bayes.sampler import TOP_RESULTS, Aim, BayesSampler
from nasq.samplers.encoding.genome import Array, Genome
from nasq.samplers.registry import sampler_for
from nasq.spec.job import NasJobSpec
from nasq.spec.space import Space

_MIN_CURVES = (2, 4)
"""All trials go on until as many have a value as the search runs at once, within these bounds."""
_MOST_RUNNING, _MOST_ASSUMED = 48, 32
"""One decision models at most this many running trials, and keeps proposals away from this many."""
_FIRST_FIT, _FIT_GROWTH = 16, 1.15
"""The model is first fitted at this amount of data, and again whenever that has grown by this factor."""
_BEGUN_PER_FINISHED = 12
"""New trials lose priority once there are more than this many for each finished one. Only finished trials
show the model how curves end."""
_EXPLORATION, _EXPLORATION_SPREAD = 1.5, 0.5
"""A factor on the model's standard deviations for choosing a new architecture, and how far its logarithm
varies from one to the next."""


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
        trials = _modelled(
            [each for each in facts.unfinished if not self._trainings.is_outside(each.first_trial)]
        )
        baselines = [
            each for each in facts.unfinished if each.first_trial in self._trainings.pending_baselines
        ]
        due = {each.id: each.step for each in [*trials, *baselines] if each.is_due}
        ahead = max(lookahead(self._spec), 1)
        count = batch_size(ahead, facts.room + len(due), facts.proposals_left)
        suspended = [each for each in facts.unfinished if each.state == "suspended"]
        trainings = self._trainings.arrays(trials)
        if trainings is None or len(trainings.row) < np.clip(facts.parallel, *_MIN_CURVES):
            proposals = self._sampler.propose(history, count)
            upcoming = [each.id for each in suspended]
            return Decisions(judged=due, next=[*upcoming, *proposals], is_short=len(proposals) < count)

        model = Model(self._features, trainings, len(trials), facts)
        offsets, fit = self._fit(model, facts, len(trials))
        under_way = [each.first_trial for each in facts.unfinished if each.state != "suspended"]
        model.condition(self._prior, offsets, self._trainings.pending_rows(under_way[-_MOST_ASSUMED:]))
        judge = Judge(model, trials, facts)
        outlooks = self._outlooks(model, judge, trials)
        expected = self._with_predictions(history, trials, outlooks)
        if isinstance(self._sampler, BayesSampler) and not self._spec.objectives:
            pending = self._trainings.pending_rows(list(history.pending))
            trust = self._sampler.trust(expected)
            proposals = self._sampler.propose_for(_aim(model, judge), pending, trust, history, count)
        else:
            proposals = self._sampler.propose(expected, count)
        penalty = self._penalty_for_new(len(trials))
        priorities = [each - penalty for each in judge.priorities_of_new(self._trainings.encode(proposals))]
        standings = _with_baselines_first(judge.standings(is_closing=not proposals), baselines)
        decisions = choose(standings, list(zip(priorities, proposals, strict=True)), facts)
        without_curve = [each.id for each in suspended if not each.curve.points]
        return replace(
            decisions,
            next=[*without_curve, *decisions.next],
            is_short=len(proposals) < count,
            outlooks=outlooks,
            fit=fit,
        )

    def _penalty_for_new(self, unfinished: int) -> float:
        allowed = _BEGUN_PER_FINISHED * (self._trainings.finished_count + 2)
        return math.log(max((self._trainings.ended_count + unfinished) / allowed, 1))

    def _fit(self, model: Model, facts: SearchFacts, unfinished: int) -> tuple[Array, str | None]:
        """Return the model's parameters, and their JSON if they have been fitted again."""
        fitted_at, offsets = 0, np.zeros(self._prior.size)
        if facts.fit:
            stored_at, stored = json.loads(facts.fit)
            if len(stored) == len(offsets):  # another release may have stored them
                fitted_at, offsets = stored_at, np.array(stored)
        amount = self._trainings.ended_count + unfinished + len(model.observed.targets)
        if amount < max(fitted_at * _FIT_GROWTH, _FIRST_FIT):
            return offsets, None
        offsets = self._prior.fit(model.observed, offsets).round(3)
        return offsets, json.dumps([amount, offsets.tolist()])

    def _outlooks(self, model: Model, judge: Judge, trials: Sequence[UnfinishedTrial]) -> dict[int, Outlook]:
        ends, sign = judge.ends, -self._spec.metric.score(1)
        spread = sign * ndtri(0.9) * ends.stds
        values = model.scale.values_at(np.array([ends.means, ends.means - spread, ends.means + spread]))
        rows = np.vstack([sign * values, ends.lengths, ends.remaining_seconds]).T.tolist()
        return {
            trial.id: Outlook(*row)
            for trial, row, has_diverged in zip(trials, rows, judge.has_diverged, strict=True)
            if not has_diverged
        }

    def _with_predictions(
        self, history: History, trials: Sequence[UnfinishedTrial], outlooks: Mapping[int, Outlook]
    ) -> History:
        """Return the history with what is predicted for the unfinished trials."""
        predicted = []
        for trial in trials:
            if trial.id in outlooks:
                metrics = {**trial.metrics, self._spec.metric.name: outlooks[trial.id].value}
                predicted.append(Evaluation(history.pending[trial.first_trial], "stopped", metrics))
        return history.with_predicted(predicted)


def _modelled(unfinished: Sequence[UnfinishedTrial]) -> list[UnfinishedTrial]:
    """Return the trials to model: the suspended, those that are due, and the furthest of the others."""
    begun = [each for each in unfinished if each.curve.points]
    others = [each for each in begun if each.state != "suspended"]
    others.sort(key=lambda each: (not each.is_due, -each.step, each.id))
    return [each for each in begun if each.state == "suspended"] + others[:_MOST_RUNNING]


def _with_baselines_first(
    standings: Sequence[Standing], baselines: Sequence[UnfinishedTrial]
) -> list[Standing]:
    """Return standings in which the baseline runs before all others, whatever is predicted for it."""
    first = [
        Standing(each, "must_run", math.inf)
        for each in baselines
        if each.is_due or (each.state == "suspended" and each.curve.points)
    ]
    return first + [each for each in standings if each.trial not in baselines]


def _aim(model: Model, judge: Judge) -> Aim:
    """Have the Bayesian sampler look for architectures by the model of the curves."""
    promise = np.where(model.trainings.is_finished, model.last_targets, -np.inf)
    promise[: len(judge.ends.means)] = judge.ends.means
    return Aim(
        predictors=[model.posterior],
        improvement=ImprovementOnBest(judge.new_to_beat),
        top_rows=model.trainings.row[np.argsort(-promise, kind="stable")[:TOP_RESULTS]],
        log_seconds=model.log_seconds,
        draw_exploration=lambda rng: _EXPLORATION * np.exp(_EXPLORATION_SPREAD * rng.uniform(-1, 1)),
    )
