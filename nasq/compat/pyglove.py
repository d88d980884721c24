"""PyGlove's search spaces as nasq's, and architectures as PyGlove's `nas_params_str`.

The space alone holds all that the way back needs:

- A name is the decision's PyGlove path, with `/` for each dot. One that starts with `/` is not counted from
  its branch. `%` escapes what a name may not hold, and alone it is the empty path.
- A value is the candidate's own, if all are plain and different. Otherwise it is PyGlove's `1/3 (literal)`.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from nasq.compat.reader import Field
from nasq.spec.distributions import Choice, Subset
from nasq.spec.space import MAX_DECISIONS, Branch, Node, Repeat, Space
from nasq.spec.values import Params, fingerprint

_NUMBERED = re.compile(r"(\d+/\d+)( \(.*\))?", re.DOTALL)
_MOST_SPELT_OUT = 12
"""Picks of one multi-choice that become nested branches, each of which is three levels of a job file."""


def is_space(document: Field) -> bool:
    return document["_type"].is_given


def space_of(root: Field) -> dict[str, Any]:
    space = _Reader().decisions(root, "", absolute=False)
    root.leave_the_rest()
    return space


class _Reader:
    def __init__(self) -> None:
        self._count = 0

    def decisions(self, template: Field, above: str, *, absolute: bool) -> dict[str, Any]:
        """`above` is the path of the candidate that holds them."""
        template["index"].raw()
        space = {}
        for element in template["elements"] if _kind(template) in ("Template", "Space") else [template]:
            location = element["location"].text()
            path = _joined(above, location)
            if (name := "/" + _escaped(path) if absolute else _escaped(location)) in space:
                element["location"].refuse(f"{location!r} is given twice")
            space[name] = self._decision(element, path)
        return space

    def _decision(self, element: Field, path: str) -> Any:
        self._counted(element)
        if (kind := _kind(element)) == "Float":
            low, high = (element[end].required().number() for end in ("min_value", "max_value"))
            if (scale := element["scale"].text()) not in ("", "linear", "log"):
                element["scale"].note("left out; values are drawn evenly")
            return {"type": "float", "low": low, "high": high, "log": scale == "log"}
        if kind != "Choices":
            element["_type"].refuse(f"a {kind} cannot be searched; expected Choices or Float")
        candidates = list(element["candidates"].required())
        labels, values = _labels(element, len(candidates))
        picks = element["num_choices"].whole(1) if element["num_choices"].is_given else 1
        distinct, ordered = element["distinct"].flag(True), not element["sorted"].flag()
        if distinct and picks > len(candidates):
            element["num_choices"].refuse(f"is {picks}, but there are only {len(candidates)} candidates")
        inner = [
            self.decisions(each, f"{path}[={i}/{len(labels)}]", absolute=False)
            for i, each in enumerate(candidates)
        ]
        one = {"type": "branch", "options": dict(zip(labels, inner, strict=True))} if any(inner) else values
        if picks == 1:
            return one
        if ordered and not distinct:
            return {"type": "repeat", "min": picks, "max": picks, "of": one}
        if distinct and not any(inner):
            return {
                "type": "subset",
                "values": values,
                "size": picks,
                **({"ordered": True} if ordered else {}),
            }
        if picks > _MOST_SPELT_OUT:
            element["num_choices"].refuse(
                f"a multi-choice of this kind may have up to {_MOST_SPELT_OUT} picks"
            )

        def pick(earlier: list[int]) -> dict[str, Any]:
            """The grammar has no word for the rest, so each pick is a branch that holds the next."""
            left, here = picks - len(earlier) - 1, f"{path}[{len(earlier)}]"
            first = 0 if ordered or not earlier else earlier[-1] + distinct
            last = len(labels) - (left if distinct and not ordered else 0)
            options = {}
            for index in range(first, last):
                if not (distinct and index in earlier):
                    self._counted(element)
                    own = self.decisions(candidates[index], f"{here}[={index}/{len(labels)}]", absolute=True)
                    options[labels[index]] = own | (pick([*earlier, index]) if left else {})
            return {"/" + _escaped(here): {"type": "branch", "options": options}}

        return pick([])

    def _counted(self, element: Field) -> None:
        self._count += 1
        if self._count > MAX_DECISIONS:
            element.refuse(f"makes the space larger than {MAX_DECISIONS:,} decisions, which is the limit")


def _kind(node: Field) -> str:
    return node["_type"].required().text().rpartition(".")[2]


def _labels(choices: Field, count: int) -> tuple[list[str], list[Any]]:
    """The candidates as PyGlove numbers them, and as a job file lists them."""
    given = [each.raw() for each in choices["literal_values"]]
    literals = [each if isinstance(each, str) else repr(_built_in(each)) for each in given]
    if not count or len(literals) not in (0, count):
        choices["candidates"].refuse(f"there are {count}, with {len(literals)} literal_values")
    labels = [f"{i}/{count}" + (f" ({literals[i]})" if literals else "") for i in range(count)]
    with suppress(ValueError, SyntaxError, TypeError):
        values = [ast.literal_eval(text) for text in literals if len(text) < 200 and text[:1] not in "([{"]
        are_plain = all(_is_plain(value) and not _NUMBERED.fullmatch(str(value)) for value in values)
        if are_plain and list(map(repr, values)) == literals and len(set(map(fingerprint, values))) == count:
            return labels, values
    return labels, labels


def _built_in(value: Any) -> Any:
    """A number that was read from a file also keeps its spelling."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    return int(value) if isinstance(value, int) else float(value)


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float | None)


def _escaped(path: str) -> str:
    name = re.sub(r"[%/{}]|^k(?=ind$)|^[.]", lambda found: f"%{ord(found[0]):02X}", path).replace(".", "/")
    # These would be read as the fields of a decision.
    return f"%{ord(name[0]):02X}{name[1:]}" if name in ("values", "options") else name or "%"


def _joined(above: str, location: str) -> str:
    return above + ("." if above and location and location[0] != "[" else "") + location


def nas_params(space: Space, params: Params) -> dict[str, Any]:
    return dict(_flat(space, params, ""))


def _flat(node: Node, value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, Space):
        for name, part in node.root.items():
            location = "" if name == "%" else unquote(name.removeprefix("/").replace("/", "."))
            yield from _flat(part, value[name], _joined("" if name[0] == "/" else path, location))
    elif isinstance(node, Repeat):
        for index, item in enumerate(value):
            yield from _flat(node.of, item, f"{path}[{index}]")
    elif isinstance(node, Subset):
        for index, item in enumerate(value):
            yield f"{path}[{index}]", _numbered(item, node.values)
    elif isinstance(node, Branch):
        yield path, (label := _numbered(value["kind"], list(node.options)))
        yield from _flat(node.options[value["kind"]], value, f"{path}[={label.partition(' ')[0]}]")
    else:
        yield path, _numbered(value, node.values) if isinstance(node, Choice) else value


def _numbered(value: Any, values: list[Any]) -> str:
    if isinstance(value, str) and _NUMBERED.fullmatch(value):
        return value
    index = list(map(fingerprint, values)).index(fingerprint(value))
    return f"{index}/{len(values)}" + (f" ({values[index]!r})" if _is_plain(value) else "")
