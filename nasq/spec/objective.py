"""What makes a trial good: the metric, and the constraints on other metrics."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nasq.spec.fields import Real, Spec, one_of, refuse

_SOUNDS_LIKE_A_COST = re.compile(
    r"loss|error|entropy|perplexity|latency|(?<![a-z])(err|r?ms(l?e)|map?e|nll|ppl|wer|cer|fid)(?![a-z])",
    re.IGNORECASE,
)


def _not_step(name: str) -> str:
    if name == "step":
        raise ValueError("step numbers the reports, so it cannot be the metric")
    return name


MetricName = Annotated[str, Field(min_length=1), AfterValidator(_not_step)]


class MetricSpec(Spec):
    name: MetricName
    goal: Annotated[Literal["maximize", "minimize"], one_of("maximize", "minimize")] = "maximize"

    @model_validator(mode="after")
    def _no_search_for_the_worst(self) -> Self:
        if "goal" not in self.model_fields_set and _SOUNDS_LIKE_A_COST.search(self.name):
            refuse(
                f"is missing, and {self.name!r} may be better when lower; give minimize or maximize", "goal"
            )
        return self

    def score(self, value: float) -> float:
        """The value, negated where higher is better."""
        return -value if self.goal == "maximize" else value


class Constraint(Spec):
    """A limit on the last value that a search trial reports for a metric. Both ends are allowed."""

    metric: MetricName
    min: Real | None = None
    max: Real | None = None

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs a min, a max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            refuse(f"{self.min} is above max, {self.max}", "min")
        return self

    def breach(self, value: float) -> str | None:
        """How a value breaks the limit, if it does."""
        if not math.isfinite(value):
            return f"{self.metric} is {value}"
        if self.max is not None and value > self.max:
            return f"{self.metric} is {value:.15g}, above the limit of {self.max:.15g}"
        if self.min is not None and value < self.min:
            return f"{self.metric} is {value:.15g}, below the limit of {self.min:.15g}"
        return None


def breach(constraints: Iterable[Constraint], metrics: Mapping[str, float]) -> str | None:
    """The first constraint that these metrics break. One that they lack is not broken."""
    found = (each.breach(metrics[each.metric]) for each in constraints if each.metric in metrics)
    return next(filter(None, found), None)
