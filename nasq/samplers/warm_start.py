"""Carrying an earlier job's results into a job whose space or constraints may differ."""

import math
from collections.abc import Iterable
from random import Random
from typing import Any

from nasq.errors import InputError
from nasq.samplers.base import Result
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import breach
from nasq.spec.space import Branch, Node, Repeat, Space
from nasq.spec.values import fingerprint


def carried_over(results: Iterable[Result], old: NasJobSpec, new: NasJobSpec) -> list[Result]:
    """The results that say something under `new`, as it would have judged them."""
    rng, kept = Random(new.seed), []
    names = {new.metric.name, *(constraint.metric for constraint in new.constraints)}
    for result in results:
        if (state := _state(result, old, new)) is None:
            continue
        try:
            params = new.space.check(_fitted(result.params, new.space, rng), ())
        except InputError:  # it has a value that the space no longer allows
            continue
        metrics = {name: value for name, value in result.metrics.items() if name in names}
        pardoned = result.state == "infeasible" and state != "infeasible"
        kept.append(
            Result(params, state, metrics, not pardoned and fingerprint(params) == fingerprint(result.params))
        )
    return kept


def _state(result: Result, old: NasJobSpec, new: NasJobSpec) -> str | None:
    """None if it says nothing: a failure may have been a bug."""
    if result.state == "failed":
        return None
    if breach(new.constraints, result.metrics):
        return "infeasible"
    if result.state == "infeasible":
        return "stopped" if breach(old.constraints, result.metrics) else "infeasible"
    return result.state if math.isfinite(result.metrics.get(new.metric.name, math.nan)) else None


def _fitted(value: Any, node: Node, rng: Random) -> Any:
    """Without the decisions that have gone, and with a random value for each that is new."""
    if isinstance(node, Space) and isinstance(value, dict) and (not value or value.keys() & node.root.keys()):
        return {
            name: _fitted(value[name], part, rng) if name in value else part.sample(rng)
            for name, part in node.root.items()
        }
    if isinstance(node, Repeat) and isinstance(value, list):
        return [_fitted(item, node.of, rng) for item in value]
    if (
        isinstance(node, Branch)
        and isinstance(value, dict)
        and (kind := value.get("kind")) in [*node.options]
    ):
        option = node.options[str(kind)]
        return {"kind": kind, **_fitted({k: v for k, v in value.items() if k in option.root}, option, rng)}
    return value
