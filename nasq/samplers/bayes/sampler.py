"""Bayesian optimization: maximize the expected improvement times the probability of being feasible."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from nasq.samplers.base import History
from nasq.samplers.bayes.features import Features
from nasq.samplers.bayes.gp import Kernel, Posterior, Predictor
from nasq.samplers.bayes.improvement import HypervolumeImprovement, Improvement, ImprovementOnBest
from nasq.samplers.bayes.surrogates import ConstraintModel, FailureModel, ObjectiveModel, TradeoffModel
from nasq.samplers.bayes.trend import Trend
from nasq.samplers.encoding.genome import Array
from nasq.samplers.model_based import ModelBasedSampler
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params

_MIN_RESULTS = 4
"""Until there are this many results, proposals are only chosen to be far from each other."""
_MAX_ASSUMED = 128
"""The model accounts for at most this many trials that are pending or have no value: the latest ones."""
TOP_RESULTS, _MUTATED_CANDIDATES, _RANDOM_CANDIDATES = 10, 160, 40
"""The first candidates are random, or mutations of this many of the best results or of the Pareto front."""
_LOCAL_ROUNDS, _LOCAL_PARENTS, _LOCAL_CANDIDATES = 2, 6, 70
"""Each round of local search adds mutations of the candidates with the highest acquisition values."""
_LOW_PROBABILITY, _LOW_PROBABILITY_PENALTY = 0.25, 30
"""Below this probability of being feasible, a penalty outweighs any expected improvement.

Without the penalty, a search that has found the best feasible architecture would spend the rest of its trials
on architectures that violate a constraint.
"""
_FIRST_MEASURING_COST, _REJECTIONS_TO_LEARN = 0.003, 20
"""What a measure trial is taken to cost at first, as a share of a search trial.

So at first a promising architecture is measured even if it probably breaks a limit, which finds the best ones
next to the limit. The cost rises by a factor of e with each `_REJECTIONS_TO_LEARN` rejections.
"""
_EXPLORATION, _STALLED_EXPLORATION, _PATIENCE = 1.5, 3, 30
"""Multipliers of the posterior standard deviation: the normal one, and the one for a stalled search.

A stall shows that the model has been too confident. Each result since the best one adds `1 / _PATIENCE` to
the probability that a proposal uses the larger multiplier, up to one half.
"""
_MAX_FEATURE_VALUES = 1_000_000
"""The limit on a batch's size times the number of features. The rest of a larger batch is random."""
_COST_EXPONENT = 0.5
"""Where time matters, the expected improvement is divided by this power of a trial's predicted length."""
_MAX_TIMED = 128
"""That length is predicted from this many of the latest trials."""
_PRIOR_WEIGHT = 1.0
"""At full trust in the baseline, each gene that differs from it lowers the log acquisition value by this."""
_EXPLORATION_GIVEN_UP = 0.7
"""At full trust, exploration is lower by this share.

The first results are all near the baseline, so the model cannot know that distant architectures are worse.
"""
_PRIOR_CANDIDATES = 40
"""While the baseline is trusted, this many of the first candidates are drawn from the prior."""


class Aim(NamedTuple):
    """What makes an architecture promising, apart from being feasible."""

    predictors: Sequence[Predictor]
    """One for each objective."""
    improvement: Improvement
    top_rows: Array
    """The best architectures so far, encoded."""
    log_seconds: Trend
    draw_exploration: Callable[[np.random.Generator], float]
    """Returns a factor on the predictions' standard deviations, for one proposal."""


class BayesSampler(ModelBasedSampler):
    """Fits Gaussian processes to the results, and proposes architectures with high expected improvement."""

    def __init__(self, spec: NasJobSpec) -> None:
        super().__init__(spec)
        self.features = features = Features(self.genome)
        self._objective_model = ObjectiveModel(self.observations, features)
        qualities = [index for index, each in enumerate(spec.all_objectives) if each.goal == "maximize"]
        self._tradeoff_models: list[TradeoffModel] = []
        if spec.objectives:
            self._tradeoff_models = [
                TradeoffModel(self.observations, features, index, is_quality=index in (qualities or [0]))
                for index in range(len(spec.all_objectives))
            ]
        self._bounded_models = [
            FailureModel(self.observations, features),
            *(
                ConstraintModel(self.observations, features, index, each)
                for index, each in enumerate(spec.constraints)
            ),
        ]

    def candidates(self, history: History, count: int, rng: np.random.Generator) -> Iterator[Array]:
        pending = self.genome.encode(filterfalse(self.baseline.is_outside, history.pending.values()))
        if len(self.observations) < _MIN_RESULTS:
            return self._spread_out(np.vstack([self.observations.rows, pending]), count, rng)
        aim = self._fit_objectives(history, pending)
        return self._most_promising(aim, pending, self.trust(history), count, rng)

    def share_from_prior(self, history: History) -> float:
        """Return 0 once there is a model, since the prior then weights its acquisition function."""
        if len(self.observations) < _MIN_RESULTS:
            return super().share_from_prior(history)
        return 0

    def propose_for(
        self, aim: Aim, pending: Array, trust: float, history: History, count: int
    ) -> list[Params]:
        """Propose as `propose` does, but by the caller's model. `pending` is `history.pending`, encoded."""
        self.observations.update(history)
        return self.first_new(history, count, partial(self._most_promising, aim, pending, trust, count))

    def _most_promising(
        self, aim: Aim, pending: Array, trust: float, count: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        observations, features, improvement = self.observations, self.features, aim.improvement
        count = min(count, _MAX_FEATURE_VALUES // len(features.weights))
        taken = np.append(observations.hashes, self.genome.hashes(pending))
        feasibility = self._feasibility_weight(rejections=(self._has_no_value() & ~observations.broken).sum())

        def log_weight(rows: Array, points: Array) -> Array:
            weights: Array = feasibility(points) - _COST_EXPONENT * aim.log_seconds.at(points)
            if trust:
                weights -= _PRIOR_WEIGHT * trust * self.prior.distances(rows)
            return weights

        def draw_exploration() -> float:
            return aim.draw_exploration(rng) * (1 - _EXPLORATION_GIVEN_UP * trust)

        exploration = draw_exploration()

        def acquisition(rows: Array) -> Array:
            points = features.transform(rows)
            improvements = improvement.log_expected([each.at(points) for each in aim.predictors], exploration)
            return improvements + log_weight(rows, points)

        near = aim.top_rows[:0]
        if trust:
            near = self.prior.draw(_PRIOR_CANDIDATES, rng)
        rows = self._optimize_acquisition(acquisition, aim.top_rows, near, taken, count, rng)
        yield from rows[:1]
        # Each further row is chosen as if the previous ones had been observed, so the batch is diverse.
        rows = rows[: 100 + 2 * count]
        points = features.transform(rows)
        predictions, log_weights = [each.at(points) for each in aim.predictors], log_weight(rows, points)
        index = 0
        for _ in range(len(rows) - 1):
            for prediction in predictions:
                prediction.assume(index)
            improvement.assume(np.array([[each.means[index] for each in predictions]]))
            log_weights[index] = -np.inf
            improvements = improvement.log_expected(predictions, draw_exploration())
            index = int((improvements + log_weights).argmax())
            yield rows[index]

    def _has_no_value(self) -> Array:
        lacking: Array = np.isnan(self.observations.values[:, 0]) & ~self.observations.is_measurement
        return lacking

    def _fit_objectives(self, history: History, pending: Array) -> Aim:
        """Model each objective, and aim for an improvement over the results and `pending`."""
        observations, features, feasible = self.observations, self.features, self.observations.feasible
        # These count as observed at their predicted means, so that exploration does not return to them.
        if self.spec.measures_first:
            avoided = observations.broken
        else:
            avoided = self._has_no_value()
        assumed = np.vstack([observations.rows[avoided], pending])[-_MAX_ASSUMED:]
        fitness, top_count = observations.fitness(slice(None)), TOP_RESULTS
        improvement: Improvement
        if self._tradeoff_models:
            fits = [model.fit(assumed) for model in self._tradeoff_models]
            improvement = HypervolumeImprovement(self._tradeoff_models, fits, feasible, features.typical)
            points = features.transform(pending[-_MAX_ASSUMED:])
            improvement.assume(np.column_stack([fit.posterior.at(points).means for fit in fits]))
            top_count = max(top_count, (fitness == 0).sum())
        else:
            fits = [self._objective_model.fit(assumed)]
            targets = fits[0].targets
            improvement = ImprovementOnBest(
                targets[feasible[fits[0].chosen]].max(initial=targets.min(initial=0))
            )
        timed = np.flatnonzero(history.has_budget & ~np.isnan(observations.seconds))[-_MAX_TIMED:]
        return Aim(
            predictors=[fit.posterior for fit in fits],
            improvement=improvement,
            top_rows=observations.rows[np.argsort(-fitness, kind="stable")[:top_count]],
            log_seconds=Trend(
                features, features.transform(observations.rows[timed]), np.log(observations.seconds[timed])
            ),
            draw_exploration=self._draw_exploration,
        )

    def _feasibility_weight(self, rejections: int) -> Callable[[Array], Array]:
        """Return a function that gives each point's log weight, by its probability of being feasible.

        Breaking a limit that the measure stage checks costs no search trial. For such a limit, the weight is
        the share of the point's expected cost that is spent on training it.
        """
        limits = []
        for model in self._bounded_models:
            feasibility = model.feasibility()
            if feasibility:
                limits.append((feasibility, self.spec.measures_first and model.is_measured()))
        log_cost = min(np.log(_FIRST_MEASURING_COST) + rejections / _REJECTIONS_TO_LEARN, 0)

        def log_weight(points: Array) -> Array:
            in_training, in_measuring = np.zeros((2, len(points)))
            for limit, is_measured in limits:
                if is_measured:
                    in_measuring += limit.log_probability(points)
                else:
                    in_training += limit.log_probability(points)
            in_training += _LOW_PROBABILITY_PENALTY * (in_training - np.log(_LOW_PROBABILITY)).clip(max=0)
            if self.spec.measures_first:
                in_training += in_measuring - np.logaddexp(in_measuring, log_cost)
            weights: Array = in_training
            return weights

        return log_weight

    def _draw_exploration(self, rng: np.random.Generator) -> float:
        """Randomly choose how much the next proposal explores, as a factor on the model's standard deviation.

        The larger factor becomes more likely the longer the search has gone without a new best result.
        With several objectives, the gaps in the front cause enough exploration.
        """
        if self._tradeoff_models:
            return 1
        final = self.observations.final()
        stalled = 0
        if len(final):
            stalled = len(final) - 1 - int(self.observations.fitness(final).argmax())
        if rng.random() < min(stalled / _PATIENCE, 0.5):
            return _STALLED_EXPLORATION
        return _EXPLORATION

    def _optimize_acquisition(
        self,
        acquisition: Callable[[Array], Array],
        top_rows: Array,
        more_rows: Array,
        taken: Array,
        count: int,
        rng: np.random.Generator,
    ) -> Array:
        """Find encoded architectures with high acquisition values by local search. Return them best first.

        The search begins near `top_rows`, and at `more_rows`. Those whose hashes are in `taken` are skipped.
        """
        genome = self.genome
        rows, values = top_rows[:0], np.empty(0)

        def mutations(parents: Array, size: int) -> Array:
            changes = rng.geometric(0.6, size).clip(max=4)
            return genome.mutate(parents[rng.integers(len(parents), size=size)], changes, rng)

        mutated = mutations(top_rows, _MUTATED_CANDIDATES + 2 * count)
        new = np.vstack([mutated, more_rows, genome.random(_RANDOM_CANDIDATES + count, rng)])
        for local_round in range(_LOCAL_ROUNDS + 1):
            if local_round:
                new = mutations(rows[:_LOCAL_PARENTS], _LOCAL_CANDIDATES)
            hashes, first = np.unique(genome.hashes(new), return_index=True)
            repeats = taken[hashes[np.searchsorted(hashes[:-1], taken)] == taken]
            new = new[np.delete(first, np.searchsorted(hashes, repeats))]
            taken = np.append(taken, hashes)
            rows, values = np.vstack([rows, new]), np.append(values, acquisition(new))
            order = np.argsort(-values, kind="stable")
            rows, values = rows[order], values[order]
            if not len(rows):
                break
        return rows

    def _spread_out(self, known: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Yield encoded architectures that are far apart, for use while there are too few results to model.

        Each is the one, in a small random sample, that is least like those in `known` and those already
        yielded.
        """
        features = self.features
        count = min(count, _MAX_FEATURE_VALUES // len(features.weights))
        rows = self.genome.random(_RANDOM_CANDIDATES + 4 * count, rng)
        if not len(known):
            yield rows[0]
            known = rows[:1]
        known = known[-_MAX_ASSUMED:]
        kernel = Kernel(1.5 * features.weights, local=1, linear=0, noise=0.03)
        prediction = Posterior(kernel, features.transform(known), np.empty(0)).at(features.transform(rows))
        for _ in range(2 * count):
            index = int(prediction.variances.argmax())
            yield rows[index]
            prediction.assume(index)
