"""The leaves of a search space: choice, int, float and subset.

Every node of a space, here and in `space.py`, answers the same four questions:

- `count()`: how many distinct values it has, or None if they are endless.
- `at(index)`: value number `index`, for 0 <= index < count(). Distinct indexes give distinct values.
- `sample(rng)`: a random value, each decision drawn evenly (in the logarithm with `log`).
- `check(value, path)`: `value` as `at` and `sample` would spell it, or an InputError naming `path`.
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

Where = tuple[str | int, ...]


def outside(path: Where, cause: str) -> NoReturn:
    raise InputError(f"{dotted(path)}: {cause}")


def shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else text[:200] + "..."


def _distinct(values: list[Any]) -> list[Any]:
    seen = set()
    for index, value in enumerate(values):
        if (key := fingerprint(value)) in seen:
            refuse(f"{shown(value)} is listed twice", index)
        seen.add(key)
    return values


def _position(value: Any, values: list[Any], path: Where) -> int:
    key = fingerprint(value)
    for index, known in enumerate(values):
        if fingerprint(known) == key:
            return index
    outside(path, f"{shown(value)} is not one of {shown(values)}")


Values = Annotated[list[Json], Field(min_length=1), AfterValidator(_distinct)]


class Choice(Spec):
    """One of `values`."""

    type: Literal["choice"] = "choice"
    values: Values

    def count(self) -> int:
        return len(self.values)

    def at(self, index: int) -> Any:
        return self.values[index]

    def sample(self, rng: Random) -> Any:
        return rng.choice(self.values)

    def check(self, value: Any, path: Where) -> Any:
        return self.values[_position(value, self.values, path)]


class Subset(Spec):
    """`size` different ones of `values`, in their declared order unless the order is decided too."""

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
        return (math.perm if self.ordered else math.comb)(len(self.values), self.size)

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
            with_it = math.comb(len(self.values) - position - 1, self.size - len(picked) - 1)
            if index < with_it:
                picked.append(value)
            else:
                index -= with_it
        return picked

    def sample(self, rng: Random) -> list[Any]:
        return self._picked(rng.sample(range(len(self.values)), self.size))

    def check(self, value: Any, path: Where) -> list[Any]:
        if isinstance(value, list) and len(value) == self.size:
            positions = [_position(item, self.values, path) for item in value]
            if len(set(positions)) == self.size:
                return self._picked(positions)
        outside(path, f"expected a list of {self.size} different values, not {shown(value)}")

    def _picked(self, positions: list[int]) -> list[Any]:
        return [self.values[i] for i in (positions if self.ordered else sorted(positions))]


class _Range(Spec):
    """Numbers from `low` to `high`, both included. Steps are counted in decimal: 0.1 + 0.2 is 0.3."""

    low: Real
    high: Real
    step: Annotated[Real, Field(gt=0)] | None = None
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            refuse(f"{self.low} is above high, {self.high}", "low")
        if self.log and self.low <= 0:
            refuse("must be above 0 with log: true", "low")
        if self.step and self.step < math.ulp(max(abs(self.low), abs(self.high))):
            refuse("is too small to tell numbers of this size apart", "step")
        return self

    def count(self) -> int | None:
        if self.step is None:
            return 1 if self.low == self.high else None
        return (_exact(self.high) - _exact(self.low)) // _exact(self.step) + 1

    def at(self, index: int) -> float:
        value = _exact(self.low) + index * _exact(self.step or 0)
        return int(value) if isinstance(self, Int) else float(value)

    def sample(self, rng: Random) -> float:
        count = self.count()
        if count is not None and not self.log:
            return self.at(rng.randrange(count))
        share = rng.random()
        if self.log:
            # Each step owns the stretch up to the next one, the last step too.
            top = self.at(count - 1) + self.step if count and self.step else self.high
            value = math.exp((1 - share) * math.log(self.low) + share * math.log(top))
        else:
            value = (1 - share) * self.low + share * self.high
        if count and self.step:
            return self.at(min(max(int((value - self.low) // self.step), 0), count - 1))
        return min(max(value, self.low), self.high)

    def check(self, value: Any, path: Where) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float):
            outside(path, f"expected a number, not {shown(value)}")
        if self.step is None:
            if not self.low <= value <= self.high:
                outside(path, f"{value} is not between {self.low} and {self.high}")
            return float(value)
        steps = (_exact(value) - _exact(self.low)) / _exact(self.step)
        index = round(steps)
        if not 0 <= index < (self.count() or 0) or (abs(steps - index) > 1e-9 and self.at(index) != value):
            outside(path, f"{value} is not among {self.low} to {self.high} in steps of {self.step}")
        return self.at(index)


def _exact(number: float) -> Fraction:
    return Fraction(repr(number))


_Whole = Annotated[Integer, Field(gt=-(2**53), lt=2**53)]


class Int(_Range):
    type: Literal["int"] = "int"
    low: _Whole
    high: _Whole
    step: Annotated[_Whole, Field(gt=0)] = 1


class Float(_Range):
    type: Literal["float"] = "float"
