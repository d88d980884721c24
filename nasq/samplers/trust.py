"""How much a sampler trusts the job's baseline as a guide to good architectures."""

import math
from itertools import chain, islice

from nasq.samplers.base import MEASURED, Evaluation, History
from nasq.samplers.baseline import Baseline
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import violation

_SHARE_NEAR = {"bayes": 0.75, "evolution": 0.3, "reinforce": 0.3}
"""At full trust, this share of the proposals is drawn near the baseline.

The others show whether the baseline is poor. A larger share gains more from a good baseline, and loses more
from a poor one. Only `bayes` recovers quickly from that.
"""
_LAST_RESULT = 60
"""Trust falls with each result, and is gone at this many."""
_KEPT_WHEN_BEATEN = 0.5
"""Each result that is better than the baseline's own also multiplies the trust by this."""


def share_near_baseline(spec: NasJobSpec, trust: float) -> float:
    """Return the share of the proposals to draw near the baseline."""
    return _SHARE_NEAR.get(spec.algorithm, 0) * trust


def trust_in_baseline(spec: NasJobSpec, baseline: Baseline, history: History) -> float:
    """Return a number from 1, before any result, down to 0. It is 0 for a job without a baseline.

    Predicted results count too, and so do those of a warm start.
    """
    if spec.baseline is None:
        return 0
    if history.trust is not None:
        return history.trust
    trained = (each for each in chain(history.results, history.predicted) if each.state != MEASURED)
    results = list(islice(trained, _LAST_RESULT))
    trust = (1 - len(results) / _LAST_RESULT) ** 2
    if not trust:
        return 0
    own = [each for each in results if baseline.matches(each.params)]
    if not own:
        return trust
    to_beat = _scores(spec, own[-1])
    beaten = sum(_dominates(_scores(spec, each), to_beat) for each in results)
    return trust * _KEPT_WHEN_BEATEN**beaten


def _scores(spec: NasJobSpec, result: Evaluation) -> list[float]:
    """Return a score for each objective, of which lower is better. All are infinite for a useless result."""
    scores = [each.score(result.metrics.get(each.name, math.nan)) for each in spec.all_objectives]
    has_values = result.state in ("succeeded", "stopped") and all(map(math.isfinite, scores))
    if not has_values or violation(spec.constraints, result.metrics):
        return [math.inf] * len(scores)
    return scores


def _dominates(scores: list[float], others: list[float]) -> bool:
    return scores != others and all(one <= other for one, other in zip(scores, others, strict=True))
