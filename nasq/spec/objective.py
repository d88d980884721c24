"""The objective of a search: the metric, the ranking of its values, and constraints on other metrics."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nasq.spec.fields import Real, Spec, one_of, refuse

Points = dict[tuple[float, str], float]
"""A trial's values, by step and by the metric's name. A whole step is an int."""

_USUALLY_MINIMIZED = re.compile(
    r"loss|error|entropy|perplexity|latency|(?<![a-z])(err|r?ms(l?e)|map?e|nll|ppl|wer|cer|fid)(?![a-z])",
    re.IGNORECASE,
)


def _not_step(name: str) -> str:
    if name == "step":
        raise ValueError("the name step is reserved for a report's step number; give the metric another name")
    return name


MetricName = Annotated[str, Field(min_length=1), AfterValidator(_not_step)]


class MetricSpec(Spec):
    """A metric that the search optimizes, and whether to maximize or to minimize it.

    The `use` of the job's metric says which step a trial's result is taken from: the `last`, or the `best`.
    """

    name: MetricName
    goal: Annotated[Literal["maximize", "minimize"], one_of("maximize", "minimize")] = "maximize"
    use: Annotated[Literal["last", "best"], one_of("last", "best")] = "last"

    @model_validator(mode="after")
    def _require_goal_if_usually_minimized(self) -> Self:
        if "goal" not in self.model_fields_set and _USUALLY_MINIMIZED.search(self.name):
            refuse(
                f"is missing, and {self.name!r} may be better when lower; give minimize or maximize", "goal"
            )
        return self

    def score(self, value: float) -> float:
        """Convert a value of the metric to a score, for which lower is always better."""
        if self.goal == "maximize":
            return -value
        return value


def scores_of(objectives: Iterable[MetricSpec], metrics: Mapping[str, float]) -> list[float]:
    """Return a trial's score for each objective, for which lower is always better."""
    return [each.score(metrics[each.name]) for each in objectives]


def ranks(values: Sequence[float]) -> list[float]:
    """Return each value's rank: 0.5 for the lowest, then 1.5, and so on. Ties share their mean rank."""
    ordered = sorted(values)
    return [(bisect_left(ordered, value) + bisect_right(ordered, value)) / 2 for value in values]


class Constraint(Spec):
    """A limit on a metric of a trial's result, in every stage. Both bounds are inclusive."""

    metric: MetricName
    min: Real | None = None
    max: Real | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs a min, a max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            refuse(f"{self.min} is above max, {self.max}", "min")
        return self

    def violation(self, value: float) -> str | None:
        """Describe how a value violates this constraint, or return None if it does not."""
        if not math.isfinite(value):
            return f"{self.metric} is {value}"
        if self.max is not None and value > self.max:
            return f"{self.metric} is {value:.15g}, above the limit of {self.max:.15g}"
        if self.min is not None and value < self.min:
            return f"{self.metric} is {value:.15g}, below the limit of {self.min:.15g}"
        return None


def violation(constraints: Iterable[Constraint], metrics: Mapping[str, float]) -> str | None:
    """Describe the first constraint that the metrics violate, or return None.

    A constraint whose metric is missing is not violated.
    """
    found = (each.violation(metrics[each.metric]) for each in constraints if each.metric in metrics)
    return next(filter(None, found), None)


def describe_goals(objectives: Iterable[MetricSpec]) -> str:
    """Say what a job optimizes, as in `maximize accuracy, minimize latency_ms`."""
    return ", ".join(f"{each.goal} {each.name}" for each in objectives)
