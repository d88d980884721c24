"""The parameters that an Optuna objective asks for, in the form that trials and the sampler share.

A suggestion is `{"value": ..., "distribution": ...}`, and its distribution is a `choice`, an `int` or a
`float`, written as in a job file. This module does no I/O.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from random import Random
from typing import Any

from nasq.runtime.values import as_json

SUGGESTED = "nasq.suggested"
"""The key in the metrics file for new suggestions, by name."""
SHOULD_PRUNE = "nasq.should_prune"
"""The key in the metrics file by which a trial asks whether it should stop early."""

SERIAL = "nasq.serial"
"""The only key of a proposal that leaves every parameter to the trial. It gives that a seed of its own."""
REPEAT = "nasq.repeat"
"""A key in the params of a pilot's trial that repeats another's architecture, with a seed of its own."""
BY_USER = "nasq.by_user"
"""A key in the params that a user has enqueued, which are used even outside the range that is asked for."""

_PARTS_OF_A_RANGE = 8


def without_markers(proposal: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in proposal.items() if name not in (SERIAL, REPEAT, BY_USER)}


def values_of(suggestions: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each["value"] for name, each in suggestions.items()}


def choice(choices: Iterable[Any]) -> dict[str, Any]:
    """Return the distribution of a categorical parameter. It has a distinct JSON value for each choice."""
    values: list[Any] = []
    for index, each in enumerate(choices):
        if isinstance(each, float) and not math.isfinite(each):
            each = str(each)
        label = json.loads(
            re.sub(r" at 0x[0-9a-f]+", "", json.dumps(as_json(getattr(each, "__name__", each))))
        )
        if index_of(label, values) is not None:
            label = f"{label} ({index})"
        values.append(label)
    return {"type": "choice", "values": values}


def numbers(kind: type, low: float, high: float, step: float | None, log: bool) -> dict[str, Any]:
    """Return the distribution of an `int` or a `float` parameter."""
    if step:
        step = kind(step)
    return {"type": kind.__name__, "low": kind(low), "high": kind(high), "step": step, "log": bool(log)}


def index_of(value: Any, values: list[Any]) -> int | None:
    """Return the position of a JSON value in a list, where 1 and true differ."""
    for index, each in enumerate(values):
        if each == value and isinstance(each, bool) == isinstance(value, bool):
            return index
    return None


def allows(distribution: Mapping[str, Any], value: Any) -> bool:
    if distribution["type"] == "choice":
        return index_of(value, distribution["values"]) is not None
    low, step = distribution["low"], distribution["step"]
    if type(value) not in (int, float) or not low <= value <= distribution["high"]:
        return False
    return not step or abs((value - low) / step - round((value - low) / step)) < 1e-8


def can_extend_to(distribution: Mapping[str, Any], value: Any) -> bool:
    """Return whether a value that a distribution lacks is a number of the kind that it has.

    Code that chooses by name may take an unknown name for another, so only numbers can be passed on.
    """
    if type(value) not in (int, float):
        return False
    if distribution["type"] == "choice":
        return all(type(each) in (int, float) for each in distribution["values"])
    return bool(distribution["type"] == "float" or value == int(value))


def place_of(proposal: Mapping[str, Any], job_seed: int) -> tuple[int, int] | None:
    """Return the job's seed and the serial number of a proposal that leaves everything to the trial."""
    if SERIAL not in proposal:
        return None
    return job_seed, proposal[SERIAL]


def draw(distribution: Mapping[str, Any], name: str, seed: int, place: Sequence[int] | None = None) -> Any:
    """Draw a parameter's value. It depends on nothing but the arguments, so every rank draws the same.

    With `place`, from `place_of`, a job's first trials form a Latin hypercube: they take a choice's values,
    or the parts of a range, in a shuffled order. That teaches the sampler more than independent draws.
    """
    share, is_choice = Random(f"{seed}:{name}").random(), distribution["type"] == "choice"
    if place:
        if is_choice:
            parts = len(distribution["values"])
        else:
            parts = _PARTS_OF_A_RANGE
        cycle, position = divmod(place[1], parts)
        rng = Random(f"{place[0]}:{name}:{cycle}")
        order = sorted(range(parts), key=lambda _: rng.random())  # `shuffle` may differ between Pythons
        share = min((order[position] + share) / parts, 1 - 1e-12)
    if is_choice:
        return distribution["values"][int(share * len(distribution["values"]))]
    low, high, step = distribution["low"], distribution["high"], distribution["step"]
    if distribution["log"]:
        margin = 0.0
        if distribution["type"] == "int":
            margin = 0.5
        value = math.exp((1 - share) * math.log(low - margin) + share * math.log(high + margin))
        if distribution["type"] == "int":
            value = round(value)
        return min(max(value, low), high)
    if not step:
        return min(max((1 - share) * low + share * high, low), high)
    first, last, exact_step = (Decimal(repr(each)) for each in (low, high, step))
    return type(low)(first + int(share * (int((last - first) / exact_step) + 1)) * exact_step)
