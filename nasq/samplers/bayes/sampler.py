"""Bayesian optimization: maximize the expected improvement times the probability of being feasible."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import erfcx

from nasq.samplers.base import History
from nasq.samplers.bayes.features import Features
from nasq.samplers.bayes.gp import Kernel, Posterior, Prediction
from nasq.samplers.bayes.surrogates import ConstraintModel, FailureModel, ObjectiveModel
from nasq.samplers.encoding.genome import Array
from nasq.samplers.model_based import ModelBasedSampler
from nasq.spec.job import NasJobSpec

_MIN_RESULTS = 4
"""Until there are this many results, proposals are only chosen to be far from each other."""
_MAX_ASSUMED = 128
"""The model accounts for at most this many trials that are pending or have no value: the latest ones."""
_TOP_RESULTS, _MUTATED_CANDIDATES, _RANDOM_CANDIDATES = 10, 160, 40
"""The first candidates are mutations of this many of the best results, and random architectures."""
_LOCAL_ROUNDS, _LOCAL_PARENTS, _LOCAL_CANDIDATES = 2, 6, 70
"""Each round of local search adds mutations of the candidates with the highest acquisition values."""
_LOW_PROBABILITY, _LOW_PROBABILITY_PENALTY = 0.25, 30
"""Below this probability of being feasible, a penalty outweighs any expected improvement.

Without the penalty, a search that has found the best feasible architecture would spend the rest of its trials
on architectures that violate a constraint.
"""
_EXPLORATION, _STALLED_EXPLORATION, _PATIENCE = 1.5, 3, 30
"""Multipliers of the posterior standard deviation: the normal one, and the one for a stalled search.

A stall shows that the model has been too confident. Each result since the best one adds `1 / _PATIENCE` to
the probability that a proposal uses the larger multiplier, up to one half.
"""
_MAX_FEATURE_VALUES = 1_000_000
"""The limit on a batch's size times the number of features. The rest of a larger batch is random."""


class BayesSampler(ModelBasedSampler):
    """Fits Gaussian processes to the results, and proposes architectures with high expected improvement."""

    def __init__(self, spec: NasJobSpec) -> None:
        super().__init__(spec)
        self._features = features = Features(self.genome)
        self._objective_model = ObjectiveModel(self.observations, features)
        self._bounded_models = [
            FailureModel(self.observations, features),
            *(
                ConstraintModel(self.observations, features, index, each)
                for index, each in enumerate(spec.constraints)
            ),
        ]

    def candidates(self, history: History, count: int, rng: np.random.Generator) -> Iterator[Array]:
        observations, features = self.observations, self._features
        count = min(count, _MAX_FEATURE_VALUES // len(features.weights))
        pending = self.genome.encode(history.pending.values())
        taken = np.append(observations.hashes, self.genome.hashes(pending))
        if len(observations) < _MIN_RESULTS:
            yield from self._spread_out(np.vstack([observations.rows, pending]), count, rng)
            return
        # These count as observed at their predicted means, so that exploration does not return to them.
        assumed = np.vstack([observations.rows[np.isnan(observations.values)], pending])[-_MAX_ASSUMED:]
        posterior, chosen, targets = self._objective_model.posterior(assumed)
        feasibilities = [feasibility for each in self._bounded_models if (feasibility := each.feasibility())]
        best = targets[observations.feasible[chosen]].max(initial=targets.min(initial=0))

        def log_probability(points: Array) -> Array:
            log_p: Array = sum(
                (each.log_probability(points) for each in feasibilities), np.zeros(len(points))
            )
            log_p += _LOW_PROBABILITY_PENALTY * (log_p - np.log(_LOW_PROBABILITY)).clip(max=0)
            return log_p

        exploration = self._draw_exploration(rng)

        def acquisition(rows: Array) -> Array:
            points = features.transform(rows)
            improvements = _log_expected_improvement(posterior.at(points), best, exploration)
            return improvements + log_probability(points)

        rows = self._optimize_acquisition(acquisition, taken, count, rng)
        yield from rows[:1]
        # Each further row is chosen as if the previous ones had been observed, so the batch is diverse.
        points = features.transform(rows := rows[: 100 + 2 * count])
        prediction, log_probabilities = posterior.at(points), log_probability(points)
        index = 0
        for _ in range(len(rows) - 1):
            prediction.assume(index)
            log_probabilities[index] = -np.inf
            improvements = _log_expected_improvement(prediction, best, self._draw_exploration(rng))
            index = int((improvements + log_probabilities).argmax())
            yield rows[index]

    def _draw_exploration(self, rng: np.random.Generator) -> float:
        """Randomly choose how much the next proposal explores, as a factor on the model's standard deviation.

        The larger factor becomes more likely the longer the search has gone without a new best result.
        """
        stalled = len(self.observations) - 1 - self.observations.fitness(slice(None)).argmax()
        return _STALLED_EXPLORATION if rng.random() < min(stalled / _PATIENCE, 0.5) else _EXPLORATION

    def _optimize_acquisition(
        self, acquisition: Callable[[Array], Array], taken: Array, count: int, rng: np.random.Generator
    ) -> Array:
        """Find encoded architectures with high acquisition values by local search. Return them best first.

        Architectures whose hashes are in `taken` are skipped.
        """
        genome, observations = self.genome, self.observations
        rows, scores = observations.rows[:0], np.empty(0)
        ranking = np.argsort(-observations.fitness(slice(None)), kind="stable")
        top_rows = observations.rows[ranking[:_TOP_RESULTS]]

        def mutations(parents: Array, size: int) -> Array:
            changes = rng.geometric(0.6, size).clip(max=4)
            return genome.mutate(parents[rng.integers(len(parents), size=size)], changes, rng)

        mutated = mutations(top_rows, _MUTATED_CANDIDATES + 2 * count)
        new = np.vstack([mutated, genome.random(_RANDOM_CANDIDATES + count, rng)])
        for local_round in range(_LOCAL_ROUNDS + 1):
            if local_round:
                new = mutations(rows[:_LOCAL_PARENTS], _LOCAL_CANDIDATES)
            known = len(taken)
            taken, first = np.unique(np.append(taken, genome.hashes(new)), return_index=True)
            new = new[first[first >= known] - known]
            rows, scores = np.vstack([rows, new]), np.append(scores, acquisition(new))
            order = np.argsort(-scores, kind="stable")
            rows, scores = rows[order], scores[order]
            if not len(rows):
                break
        return rows

    def _spread_out(self, known: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Yield encoded architectures that are far apart, for use while there are too few results to model.

        Each is the one, in a small random sample, that is least like those in `known` and those already
        yielded.
        """
        features = self._features
        rows = self.genome.random(_RANDOM_CANDIDATES + 4 * count, rng)
        yield from rows[: 0 if len(known) else 1]
        known = known[-_MAX_ASSUMED:] if len(known) else rows[:1]
        kernel = Kernel(1.5 * features.weights, local=1, linear=0, noise=0.03)
        prediction = Posterior(kernel, features.transform(known), np.empty(0)).at(features.transform(rows))
        for _ in range(2 * count):
            yield rows[index := int(prediction.variances.argmax())]
            prediction.assume(index)


def _log_expected_improvement(prediction: Prediction, best: float, exploration: float) -> Array:
    """Return the log expected improvement over `best` at each predicted point, including observation noise.

    The result stays finite even for predictions far below `best`.
    """
    stds = np.sqrt((exploration * prediction.stds) ** 2 + prediction.kernel.noise)
    z = ((prediction.means - best) / stds).clip(-1e3, 30)
    gain: Array = np.log(stds * (np.sqrt(2 / np.pi) + z * erfcx(-z / np.sqrt(2)))) - z**2 / 2
    return gain
