"""The basic decisions of a search space: choice, int, float and subset.

Every node of a space, here and in `space.py`, has the same four methods:

- `count()` returns the number of distinct values, or None if the node is continuous.
- `at(index)` returns value number `index`, for 0 <= index < count(). Distinct indexes give distinct values.
- `sample(rng)` returns a random value. Each decision is drawn uniformly, or log-uniformly with `log`.
- `check(value, path)` returns `value` in the canonical form that `at` and `sample` produce. If the node does
  not allow the value, it raises an InputError that names `path`.
"""

import json
import math
from fractions import Fraction
from random import Random
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import AfterValidator, Field, model_validator

from nasq.errors import InputError
from nasq.spec.fields import Integer, Real, Spec, dotted, refuse
from nasq.spec.values import Json, fingerprint

FieldPath = tuple[str | int, ...]


def reject_value(path: FieldPath, cause: str) -> NoReturn:
    """Raise an InputError for a value that the space does not allow."""
    raise InputError(f"{dotted(path)}: {cause}")


def short_json(value: Any) -> str:
    """Format a value as JSON for an error message, cut to 200 characters."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) <= 200:
        return text
    return text[:200] + "..."


def _distinct(values: list[Any]) -> list[Any]:
    seen = set()
    for index, value in enumerate(values):
        key = fingerprint(value)
        if key in seen:
            refuse(f"{short_json(value)} is listed twice", index)
        seen.add(key)
    return values


def _index_of(value: Any, values: list[Any], path: FieldPath) -> int:
    key = fingerprint(value)
    for index, known in enumerate(values):
        if fingerprint(known) == key:
            return index
    reject_value(path, f"{short_json(value)} is not one of {short_json(values)}")


Values = Annotated[list[Json], Field(min_length=1), AfterValidator(_distinct)]


class Choice(Spec):
    """A searchable parameter that takes one of `values`."""

    type: Literal["choice"] = "choice"
    values: Values

    def count(self) -> int:
        return len(self.values)

    def at(self, index: int) -> Any:
        return self.values[index]

    def sample(self, rng: Random) -> Any:
        return rng.choice(self.values)

    def check(self, value: Any, path: FieldPath) -> Any:
        return self.values[_index_of(value, self.values, path)]


class Subset(Spec):
    """A searchable parameter whose value is a list of `size` different items of `values`.

    The items keep their order in `values`. With `ordered`, their order is searched too.
    """

    type: Literal["subset"] = "subset"
    values: Values
    size: Annotated[Integer, Field(ge=0)]
    ordered: bool = False

    @model_validator(mode="after")
    def _enough_values(self) -> Self:
        if self.size > len(self.values):
            refuse(f"is {self.size}, but there are only {len(self.values)} values", "size")
        return self

    def count(self) -> int:
        if self.ordered:
            return math.perm(len(self.values), self.size)
        return math.comb(len(self.values), self.size)

    def at(self, index: int) -> list[Any]:
        picked: list[Any] = []
        if self.ordered:
            left = list(self.values)
            while len(picked) < self.size:
                position, index = divmod(index, math.perm(len(left) - 1, self.size - len(picked) - 1))
                picked.append(left.pop(position))
            return picked
        for position, value in enumerate(self.values):
            if len(picked) == self.size:
                break
            subsets_with_value = math.comb(len(self.values) - position - 1, self.size - len(picked) - 1)
            if index < subsets_with_value:
                picked.append(value)
            else:
                index -= subsets_with_value
        return picked

    def sample(self, rng: Random) -> list[Any]:
        return self._values_at(rng.sample(range(len(self.values)), self.size))

    def check(self, value: Any, path: FieldPath) -> list[Any]:
        if isinstance(value, list) and len(value) == self.size:
            positions = [_index_of(item, self.values, path) for item in value]
            if len(set(positions)) == self.size:
                return self._values_at(positions)
        reject_value(path, f"expected a list of {self.size} different values, not {short_json(value)}")

    def _values_at(self, positions: list[int]) -> list[Any]:
        if not self.ordered:
            positions = sorted(positions)
        return [self.values[i] for i in positions]


class _Range(Spec):
    """The base class of `Int` and `Float`: a range of numbers from `low` to `high`, both included.

    Steps are added in exact decimal arithmetic, so 0.1 + 0.2 is 0.3.
    """

    low: Real
    high: Real
    step: Annotated[Real, Field(gt=0)] | None = None
    log: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low > self.high:
            refuse(f"{self.low} is above high, {self.high}", "low")
        if self.log and self.low <= 0:
            refuse("must be above 0 with log: true", "low")
        if self.step and self.step < math.ulp(max(abs(self.low), abs(self.high))):
            refuse("is too small to tell numbers of this size apart", "step")
        return self

    def count(self) -> int | None:
        if self.step is None:
            if self.low != self.high:
                return None
            return 1
        return (_exact(self.high) - _exact(self.low)) // _exact(self.step) + 1

    def at(self, index: int) -> float:
        if isinstance(self, Int):
            return self.low + int(index) * self.step
        return float(_exact(self.low) + index * _exact(self.step or 0))

    def sample(self, rng: Random) -> float:
        count = self.count()
        if count is not None and not self.log:
            return self.at(rng.randrange(count))
        quantile = rng.random()
        if self.log:
            # A step is drawn for the whole interval up to the next step, so the last needs an interval too.
            if count and self.step:
                top = self.at(count - 1) + self.step
            else:
                top = self.high
            value = math.exp((1 - quantile) * math.log(self.low) + quantile * math.log(top))
        else:
            value = (1 - quantile) * self.low + quantile * self.high
        if count and self.step:
            return self.at(min(max(int((value - self.low) // self.step), 0), count - 1))
        return min(max(value, self.low), self.high)

    def check(self, value: Any, path: FieldPath) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float):
            reject_value(path, f"expected a number, not {short_json(value)}")
        if self.step is None:
            if not self.low <= value <= self.high:
                reject_value(path, f"{value} is not between {self.low} and {self.high}")
            return float(value)
        steps = (_exact(value) - _exact(self.low)) / _exact(self.step)
        index = round(steps)
        if not 0 <= index < (self.count() or 0) or (abs(steps - index) > 1e-9 and self.at(index) != value):
            reject_value(path, f"{value} is not among {self.low} to {self.high} in steps of {self.step}")
        return self.at(index)


def _exact(number: float) -> Fraction:
    """Return the exact value of a number's decimal form: 1/10 for 0.1."""
    return Fraction(repr(number))


_SafeInteger = Annotated[Integer, Field(gt=-(2**53), lt=2**53)]


class Int(_Range):
    """A searchable integer from `low` to `high`, both included, in steps of `step`."""

    type: Literal["int"] = "int"
    low: _SafeInteger
    high: _SafeInteger
    step: Annotated[_SafeInteger, Field(gt=0)] = 1


class Float(_Range):
    """A searchable number from `low` to `high`, both included. It is continuous unless `step` is given."""

    type: Literal["float"] = "float"
