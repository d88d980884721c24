"""Bayesian optimization: the expected improvement of the value, times the chance of being feasible."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import erfcx

from nasq.samplers.base import History
from nasq.samplers.bayes.features import Features
from nasq.samplers.bayes.gp import Kernel, Posterior, Prediction
from nasq.samplers.bayes.surrogates import Health, Limit, Value
from nasq.samplers.encoding.genome import Array
from nasq.samplers.model_based import ModelBasedSampler
from nasq.spec.job import NasJobSpec

_FIRST_RESULTS = 4
"""Until there are so many, proposals only keep away from each other."""
_MOST_ASSUMED = 128
"""Of the trials in flight and those without a value, the latest that a model takes into account."""
_LEADERS, _MUTANTS, _STRANGERS = 10, 160, 40
_CLIMBS, _CLIMBERS, _STEPS = 2, 6, 70
"""Candidates are mutants of the leaders and random strangers, and then mutants of the most promising."""
_LONG_SHOT, _LONG_SHOT_PENALTY = 0.25, 30
"""Below this chance of being feasible, no promise makes up for it. Otherwise a search that has found
the best feasible architecture would spend the rest of its trials past the limit."""
_BOLD, _BOLDER, _PATIENCE = 1.5, 3, 30
"""The model's doubt is multiplied by the first. In a stall it has been too sure, so up to half of the
proposals use the second: one more in `_PATIENCE` for each result that has not beaten the best."""
_MOST_NUMBERS = 1_000_000
"""Bounds a batch's features. In a vast space the rest of a large batch is drawn at random."""


class BayesSampler(ModelBasedSampler):
    def __init__(self, spec: NasJobSpec) -> None:
        super().__init__(spec)
        self._features = features = Features(self.genome)
        self._value = Value(self.evidence, features)
        self._bounded = [
            Health(self.evidence, features),
            *(Limit(self.evidence, features, index, each) for index, each in enumerate(spec.constraints)),
        ]

    def offers(self, history: History, count: int, rng: np.random.Generator) -> Iterator[Array]:
        evidence, features = self.evidence, self._features
        count = min(count, _MOST_NUMBERS // len(features.weights))
        pending = self.genome.encode(history.pending.values())
        taken = np.append(evidence.keys, self.genome.keys(pending))
        if len(evidence) < _FIRST_RESULTS:
            yield from self._spread_out(np.vstack([evidence.rows, pending]), count, rng)
            return
        # These count as observed at their predicted means, which takes away the lure of their surroundings.
        assumed = np.vstack([evidence.rows[np.isnan(evidence.values)], pending])[-_MOST_ASSUMED:]
        posterior, chosen, targets = self._value.posterior(assumed)
        windows = [window for each in self._bounded if (window := each.window())]
        best = targets[evidence.feasible[chosen]].max(initial=targets.min(initial=0))

        def log_chance(points: Array) -> Array:
            chance: Array = sum((window.log_chance(points) for window in windows), np.zeros(len(points)))
            chance += _LONG_SHOT_PENALTY * (chance - np.log(_LONG_SHOT)).clip(max=0)
            return chance

        boldness = self._boldness(rng)

        def promise(rows: Array) -> Array:
            points = features.of(rows)
            return _log_improvement(posterior.at(points), best, boldness) + log_chance(points)

        rows = self._candidates(promise, taken, count, rng)
        yield from rows[:1]
        points = features.of(rows := rows[: 100 + 2 * count])
        forecast, chances = posterior.at(points), log_chance(points)
        index = 0
        for _ in range(len(rows) - 1):
            forecast.assume(index)
            chances[index] = -np.inf
            index = int((_log_improvement(forecast, best, self._boldness(rng)) + chances).argmax())
            yield rows[index]

    def _boldness(self, rng: np.random.Generator) -> float:
        stalled = len(self.evidence) - 1 - self.evidence.merits(slice(None)).argmax()
        return _BOLDER if rng.random() < min(stalled / _PATIENCE, 0.5) else _BOLD

    def _candidates(
        self, promise: Callable[[Array], Array], taken: Array, count: int, rng: np.random.Generator
    ) -> Array:
        """New rows, the most promising first."""
        genome, evidence = self.genome, self.evidence
        rows, promises = evidence.rows[:0], np.empty(0)
        leaders = evidence.rows[np.argsort(-evidence.merits(slice(None)), kind="stable")[:_LEADERS]]

        def brood(parents: Array, size: int) -> Array:
            changes = rng.geometric(0.6, size).clip(max=4)
            return genome.mutants(parents[rng.integers(len(parents), size=size)], changes, rng)

        new = np.vstack([brood(leaders, _MUTANTS + 2 * count), genome.random(_STRANGERS + count, rng)])
        for climb in range(_CLIMBS + 1):
            if climb:
                new = brood(rows[:_CLIMBERS], _STEPS)
            known = len(taken)
            taken, first = np.unique(np.append(taken, genome.keys(new)), return_index=True)
            new = new[first[first >= known] - known]
            rows, promises = np.vstack([rows, new]), np.append(promises, promise(new))
            order = np.argsort(-promises, kind="stable")
            rows, promises = rows[order], promises[order]
            if not len(rows):
                break
        return rows

    def _spread_out(self, known: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Of a few random rows, each time the one that is least like those before."""
        features = self._features
        rows = self.genome.random(_STRANGERS + 4 * count, rng)
        yield from rows[: 0 if len(known) else 1]
        known = known[-_MOST_ASSUMED:] if len(known) else rows[:1]
        kernel = Kernel(1.5 * features.weights, local=1, linear=0, noise=0.03)
        forecast = Posterior(kernel, features.of(known), np.empty(0)).at(features.of(rows))
        for _ in range(2 * count):
            yield rows[index := int(forecast.variances.argmax())]
            forecast.assume(index)


def _log_improvement(forecast: Prediction, best: float, boldness: float) -> Array:
    """The logarithm of the expected improvement in the reported value. It stays finite far below the best."""
    spreads = np.sqrt((boldness * forecast.spreads) ** 2 + forecast.kernel.noise)
    lead = ((forecast.means - best) / spreads).clip(-1e3, 30)
    gain: Array = np.log(spreads * (np.sqrt(2 / np.pi) + lead * erfcx(-lead / np.sqrt(2)))) - lead**2 / 2
    return gain
