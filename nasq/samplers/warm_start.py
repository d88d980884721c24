"""Adapt an earlier job's results to a new job, whose space or constraints may differ."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from random import Random
from typing import Any

from nasq.errors import InputError
from nasq.samplers.base import Evaluation
from nasq.samplers.baseline import Baseline
from nasq.spec.baseline import is_in_space
from nasq.spec.distributions import Choice, Float, Int
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import violation
from nasq.spec.space import Branch, Node, Repeat, Space, flat_decisions
from nasq.spec.values import Params, fingerprint, flatten


def transfer_results(results: Iterable[Evaluation], old: NasJobSpec, new: NasJobSpec) -> list[Evaluation]:
    """Convert the results of the job `old` so that the sampler of the job `new` can learn from them.

    Results that say nothing about the new job are dropped, and the rest are checked against the new
    constraints. A result gets `exact=False`, so that its architecture may be tried again, if its params had
    to change to fit the new space, if it was infeasible only under the old constraints, or if it has no value
    of one of the new objectives. A baseline outside the old space is kept only if it is in the new one.
    """
    rng, kept = Random(new.seed), []
    objectives = [each.name for each in new.all_objectives]
    names = {*objectives, *(constraint.metric for constraint in new.constraints)}
    baseline = Baseline(old)
    for result in results:
        if baseline.is_outside(result.params) and (
            new.learns_space or not is_in_space(result.params, new.space)
        ):
            continue
        if old.learns_space:
            result = _renamed(result, old, new)
        state = _new_state(result, old, new)
        if state is None:
            continue
        suggested: Mapping[str, Any] = {}
        if new.learns_space:
            suggested = result.suggested or _as_suggestions(result.params, old.space)
        if old.learns_space and not new.learns_space:
            given = _nested(result.params)
        else:
            given = result.params
        params = given
        if not new.learns_space:
            try:
                params = new.space.check(_adapt(given, new.space, rng), ())
            except InputError:  # the new space does not allow one of the values
                continue
        metrics = {name: value for name, value in result.metrics.items() if name in names}
        no_longer_infeasible = result.state == "infeasible" and state != "infeasible"
        is_whole = state == "infeasible" or all(math.isfinite(metrics.get(n, math.nan)) for n in objectives)
        exact = is_whole and not no_longer_infeasible and fingerprint(params) == fingerprint(given)
        kept.append(Evaluation(params, state, metrics, exact, suggested))
    return kept


def _renamed(result: Evaluation, old: NasJobSpec, new: NasJobSpec) -> Evaluation:
    """Give an Optuna objective's values the new job's names. In Optuna they have only positions."""
    old_names = {each.name for each in old.all_objectives}
    pairs = zip(old.all_objectives, new.all_objectives, strict=False)
    names = {was.name: now.name for was, now in pairs if was.goal == now.goal and now.name not in old_names}
    renamed = {names[name]: value for name, value in result.metrics.items() if name in names}
    return result._replace(metrics={**renamed, **result.metrics})


def _as_suggestions(params: Params, space: Space) -> dict[str, Any]:
    """Describe an architecture's plain decisions as if an Optuna objective had asked for them."""
    values = flatten(params)
    return {
        name: {"value": values[name], "distribution": node.model_dump()}
        for name, node in flat_decisions(space).items()
        if isinstance(node, Choice | Int | Float) and name in values
    }


def _nested(params: Params) -> Params:
    """Turn an Optuna objective's dotted names into nested mappings."""
    nested: Params = {}
    for name, value in params.items():
        *groups, last = name.split(".")
        with suppress(AttributeError, TypeError):  # another name is the start of this one
            reduce(lambda group, key: group.setdefault(key, {}), groups, nested)[last] = value
    return nested


def _new_state(result: Evaluation, old: NasJobSpec, new: NasJobSpec) -> str | None:
    """Return the state, such as `infeasible`, that an old job's trial would have had in the new job.

    Return None if the result is of no use to the new job. A failed trial is of no use, because the cause may
    have been a bug.
    """
    if result.state == "failed":
        return None
    if violation(new.constraints, result.metrics):
        return "infeasible"
    if result.state == "infeasible":
        if violation(old.constraints, result.metrics):
            return "stopped"
        return "infeasible"
    if not math.isfinite(result.metrics.get(new.metric.name, math.nan)):
        return None
    return result.state


def _adapt(value: Any, node: Node, rng: Random) -> Any:
    """Fit an old job's parameter values to `node`, a part of the new job's search space.

    Parameters that the new space lacks are dropped, and those that it adds are drawn at random.
    """
    if isinstance(node, Space) and isinstance(value, dict) and (not value or value.keys() & node.root.keys()):
        adapted = {}
        for name, part in node.root.items():
            if name in value:
                adapted[name] = _adapt(value[name], part, rng)
            else:
                adapted[name] = part.sample(rng)
        return adapted
    if isinstance(node, Repeat) and isinstance(value, list):
        return [_adapt(item, node.of, rng) for item in value]
    if isinstance(node, Branch) and isinstance(value, dict):
        kind = value.get("kind")
        if isinstance(kind, str) and kind in node.options:
            option = node.options[kind]
            own = {name: item for name, item in value.items() if name in option.root}
            return {"kind": kind, **_adapt(own, option, rng)}
    return value
