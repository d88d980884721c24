"""Learn a search space from the parameters that trials have asked for. This module does no I/O."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from pydantic import ValidationError

from nasq.errors import InputError
from nasq.runtime.suggestions import values_of
from nasq.spec.distributions import Choice, Float, Int
from nasq.spec.space import MAX_DECISIONS
from nasq.spec.values import Params, fingerprint

Decision = Choice | Int | Float

_MOST_PARENT_VALUES = 64
"""A parameter with more values than this is not taken to switch others on and off."""
_TYPES: dict[str, type[Decision]] = {"choice": Choice, "int": Int, "float": Float}


class Dependency(NamedTuple):
    """A parameter is asked for only if `parent` is, and has none of the values with these hashes."""

    parent: str
    absent_for: frozenset[str]


@dataclass(frozen=True)
class LearnedSpace:
    """Flat parameters in the order in which they are asked for, some of which depend on an earlier one."""

    decisions: dict[str, Decision]
    rules: dict[str, Dependency]

    def count(self) -> None:
        """Return None, as an endless `Space` does, since trials may yet ask for more."""

    def sample(self, rng: Random) -> Params:
        return self.active({name: node.sample(rng) for name, node in self.decisions.items()})

    def active(self, params: Params) -> Params:
        """Return those of the params that a trial is expected to ask for."""
        kept: Params = {}
        for name in filter(params.__contains__, self.decisions):
            rule = self.rules.get(name)
            if not rule or (rule.parent in kept and fingerprint(kept[rule.parent]) not in rule.absent_for):
                kept[name] = params[name]
        return kept

    def known(self, params: Params) -> Params:
        """Return those of the params that lie in this space, in the form that samplers produce."""
        kept = {}
        for name in filter(self.decisions.__contains__, params):
            with suppress(InputError):
                kept[name] = self.decisions[name].check(params[name], ())
        return kept


class SpaceLearner:
    """Gathers trials' suggestions. `declared` are the job's own decisions, which no suggestion changes."""

    def __init__(self, declared: Mapping[str, Decision]) -> None:
        self._declared = declared
        self._distributions: dict[str, dict[str, Any]] = {}
        self._asked_by_own: set[str] = set()
        self._last_place: dict[str, int] = {}
        self._values_by_names: dict[frozenset[str], dict[str, set[str]]] = {}
        """For each set of names that a finished trial has asked for, the hashes of the values of each."""

    def add(self, suggested: Mapping[str, Any], *, is_finished: bool, is_own: bool) -> None:
        """Take in one trial. Only one that `is_finished` shows what is not asked for.

        The ranges of this job's own trials replace those of a warm start.
        """
        for place, (name, each) in enumerate(suggested.items()):
            earlier = self._distributions.get(name)
            replaces_warm_start = is_own and name not in self._asked_by_own
            if earlier and not replaces_warm_start:
                self._distributions[name] = _union(earlier, each["distribution"])
            else:
                self._distributions[name] = each["distribution"]
            self._last_place[name] = max(self._last_place.get(name, 0), place)
        if is_own:
            self._asked_by_own.update(suggested)
        if is_finished:
            seen = self._values_by_names.setdefault(frozenset(suggested), {name: set() for name in suggested})
            for name, value in values_of(suggested).items():
                if len(seen[name]) <= _MOST_PARENT_VALUES:
                    seen[name].add(fingerprint(value))

    def space(self) -> LearnedSpace:
        """Return the space as it is known now."""
        decisions: dict[str, Decision] = {}
        for name in sorted(self._distributions, key=self._last_place.__getitem__)[:MAX_DECISIONS]:
            given = self._distributions[name]
            with suppress(ValidationError):  # such as a range too wide to search; trials go on drawing it
                decisions[name] = self._declared.get(name) or _TYPES[given["type"]].model_validate(given)
        rules: dict[str, Dependency] = {}
        for name in decisions:
            rule = self._rule_for(name, decisions)
            if rule:
                rules[name] = rule
        return LearnedSpace(decisions | dict(self._declared), rules)

    def _rule_for(self, name: str, decisions: dict[str, Decision]) -> Dependency | None:
        """Find the earlier parameter whose value tells whether finished trials have asked for `name`.

        If chance has left several, the one with the fewest values is the likeliest.
        """
        having = [values for names, values in self._values_by_names.items() if name in names]
        lacking = [values for names, values in self._values_by_names.items() if name not in names]
        if not having or not lacking:
            return None
        found = []
        for parent, node in decisions.items():
            if parent == name:
                break
            count = node.count() or _MOST_PARENT_VALUES + 1
            if count <= _MOST_PARENT_VALUES and all(parent in values for values in having):
                present = set[str]().union(*(values[parent] for values in having))
                absent = set[str]().union(*(values.get(parent, ()) for values in lacking))
                if present.isdisjoint(absent):
                    found.append((not absent, count, Dependency(parent, _extended(node, present, absent))))
        if not found:
            return None
        return min(found, key=lambda each: each[:2])[2]


def _extended(parent: Decision, present: set[str], absent: set[str]) -> frozenset[str]:
    """Return `absent`, and if it lies below `present`, as for a number of layers, all lower values too."""
    keys = [fingerprint(parent.at(index)) for index in range(parent.count() or 0)]
    if isinstance(parent, Int) and absent:
        last = max((index for index, key in enumerate(keys) if key in absent), default=0)
        if present.isdisjoint(keys[:last]):
            return frozenset(absent | set(keys[:last]))
    return frozenset(absent)


def _union(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """Return a distribution that covers two, as when a range depends on another parameter."""
    if one == other or (one["type"] == "choice") != (other["type"] == "choice"):
        return one
    if one["type"] == "choice":
        values = {fingerprint(value): value for value in (*one["values"], *other["values"])}
        return one | {"values": list(values.values())}
    are_ints = one["type"] == other["type"] == "int"
    step = 1 if are_ints else None
    if one["step"] and one["step"] == other["step"]:
        offset = (one["low"] - other["low"]) / one["step"]
        if abs(offset - round(offset)) < 1e-8:  # both lie on one grid
            step = one["step"]
    return {
        "type": "int" if are_ints else "float",
        "low": min(one["low"], other["low"]),
        "high": max(one["high"], other["high"]),
        "step": step,
        "log": one["log"] and other["log"],
    }
