"""Convert PyGlove search spaces to nasq spaces, and architectures back to PyGlove's `nas_params_str`.

The converted space holds everything that is needed to convert an architecture back:

- Each searchable parameter is named after its PyGlove path, with `/` for each dot: `a.b` becomes `a/b`.
  Inside a `Branch` (a choice whose options have their own parameters), the name is relative to the option,
  unless it starts with `/`. Characters that a name may not contain are percent-encoded, as in a URL. The
  empty path is named `%`.
- A choice keeps its original values if they are distinct scalars. Otherwise its values are PyGlove's labels,
  in the form `index/count (value)`. For example, `1/3 ([3, 3])` is the second of three options, `[3, 3]`.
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
_MAX_NESTED_PICKS = 12
"""The maximum `num_choices` of a PyGlove multi-choice that has to be converted to nested branches.

Each pick adds three levels of nesting to the job file.
"""


def is_space(document: Field) -> bool:
    """Return whether a document is a serialized PyGlove search space."""
    return document["_type"].is_given


def space_of(root: Field) -> dict[str, Any]:
    """Convert a PyGlove search space to the `space` field of a job file."""
    space = _SpaceConverter().decisions(root, "", absolute=False)
    root.drop_unread()
    return space


class _SpaceConverter:
    """Converts PyGlove's decisions to nasq's, and rejects a space with too many."""

    def __init__(self) -> None:
        self._count = 0

    def decisions(self, container: Field, parent_path: str, *, absolute: bool) -> dict[str, Any]:
        """Convert a PyGlove `Template`, `Space` or single decision to a nasq space.

        `parent_path` is the PyGlove path of the choice's candidate that contains `container`. With
        `absolute`, each parameter is named by its whole path, and otherwise by its path relative to that
        candidate.
        """
        container["index"].raw()
        space = {}
        elements = [container]
        if _kind(container) in ("Template", "Space"):
            elements = list(container["elements"])
        for element in elements:
            location = element["location"].text()
            path = _joined(parent_path, location)
            if absolute:
                name = "/" + _escaped(path)
            else:
                name = _escaped(location)
            if name in space:
                element["location"].refuse(f"{location!r} is given twice")
            space[name] = self._decision(element, path)
        return space

    def _decision(self, element: Field, path: str) -> Any:
        """Convert one PyGlove `Float` or `Choices` to the simplest nasq parameter with the same values."""
        self._count_decision(element)
        kind = _kind(element)
        if kind == "Float":
            low, high = (element[end].required().number() for end in ("min_value", "max_value"))
            scale = element["scale"].text()
            if scale not in ("", "linear", "log"):
                element["scale"].note("left out; values are drawn evenly")
            return {"type": "float", "low": low, "high": high, "log": scale == "log"}
        if kind != "Choices":
            element["_type"].refuse(f"a {kind} cannot be searched; expected Choices or Float")
        candidates = list(element["candidates"].required())
        labels, values = _labels(element, len(candidates))
        if element["num_choices"].is_given:
            picks = element["num_choices"].integer(1)
        else:
            picks = 1
        distinct, ordered = element["distinct"].flag(True), not element["sorted"].flag()
        if distinct and picks > len(candidates):
            element["num_choices"].refuse(f"is {picks}, but there are only {len(candidates)} candidates")
        inner = [
            self.decisions(each, f"{path}[={i}/{len(labels)}]", absolute=False)
            for i, each in enumerate(candidates)
        ]
        single_pick: object = values
        if any(inner):
            single_pick = {"type": "branch", "options": dict(zip(labels, inner, strict=True))}
        if picks == 1:
            return single_pick
        if ordered and not distinct:
            return {"type": "repeat", "min": picks, "max": picks, "of": single_pick}
        if distinct and not any(inner):
            subset = {"type": "subset", "values": values, "size": picks}
            if ordered:
                subset["ordered"] = True
            return subset
        if picks > _MAX_NESTED_PICKS:
            element["num_choices"].refuse(
                f"a multi-choice of this kind may have up to {_MAX_NESTED_PICKS} picks"
            )

        def pick(earlier: list[int]) -> dict[str, Any]:
            """Convert the remaining picks of a PyGlove multi-choice to nested branches, one for each pick.

            Each option of a branch contains the branch for the following pick. This is for the kinds of
            multi-choice that no single nasq parameter can express. `earlier` holds the indexes of the
            candidates picked so far.
            """
            left, here = picks - len(earlier) - 1, f"{path}[{len(earlier)}]"
            first, last = 0, len(labels)
            if earlier and not ordered:
                first = earlier[-1]
            if distinct and not ordered:
                last -= left
            options = {}
            for index in range(first, last):
                if not (distinct and index in earlier):
                    self._count_decision(element)
                    own = self.decisions(candidates[index], f"{here}[={index}/{len(labels)}]", absolute=True)
                    if left:
                        own |= pick([*earlier, index])
                    options[labels[index]] = own
            return {"/" + _escaped(here): {"type": "branch", "options": options}}

        return pick([])

    def _count_decision(self, element: Field) -> None:
        self._count += 1
        if self._count > MAX_DECISIONS:
            element.refuse(f"makes the space larger than {MAX_DECISIONS:,} decisions, which is the limit")


def _kind(node: Field) -> str:
    """Return a node's PyGlove class name, without its module."""
    return node["_type"].required().text().rpartition(".")[2]


def _labels(choices: Field, count: int) -> tuple[list[str], list[Any]]:
    """Return PyGlove's labels for the candidates of a choice, and their values for the job file."""
    given = [each.raw() for each in choices["literal_values"]]
    literals = [each if isinstance(each, str) else repr(each) for each in given]
    if not count or len(literals) not in (0, count):
        choices["candidates"].refuse(f"there are {count}, with {len(literals)} literal_values")
    labels = [f"{i}/{count}" for i in range(count)]
    for i, literal in enumerate(literals):
        labels[i] += f" ({literal})"
    with suppress(ValueError, SyntaxError, TypeError):
        values = [ast.literal_eval(text) for text in literals if len(text) < 200 and text[:1] not in "([{"]
        are_plain = all(_is_plain(value) and not _NUMBERED.fullmatch(str(value)) for value in values)
        if are_plain and list(map(repr, values)) == literals and len(set(map(fingerprint, values))) == count:
            return labels, values
    return labels, labels


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float | None)


def _escaped(path: str) -> str:
    """Convert a PyGlove path to a valid parameter name for a nasq search space."""
    name = re.sub(r"[%/{}]|^k(?=ind$)|^[.]", lambda found: f"%{ord(found[0]):02X}", path).replace(".", "/")
    # Unescaped, these two names would make the space look like a decision that lacks its type.
    if name in ("values", "options"):
        return f"%{ord(name[0]):02X}{name[1:]}"
    return name or "%"


def _joined(parent_path: str, location: str) -> str:
    """Join two parts of a PyGlove path."""
    if parent_path and location and not location.startswith("["):
        return f"{parent_path}.{location}"
    return parent_path + location


def nas_params(space: Space, params: Params) -> dict[str, Any]:
    """Convert an architecture to the mapping that a Vertex AI trainer gets as `--nas_params_str`."""
    return dict(_pyglove_items(space, params, ""))


def _pyglove_items(node: Node, value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the PyGlove path and the PyGlove value of each parameter that an architecture uses."""
    if isinstance(node, Space):
        for name, part in node.root.items():
            location = ""
            if name != "%":
                location = unquote(name.removeprefix("/").replace("/", "."))
            if not name.startswith("/"):
                location = _joined(path, location)
            yield from _pyglove_items(part, value[name], location)
    elif isinstance(node, Repeat):
        for index, item in enumerate(value):
            yield from _pyglove_items(node.of, item, f"{path}[{index}]")
    elif isinstance(node, Subset):
        for index, item in enumerate(value):
            yield f"{path}[{index}]", _label_of(item, node.values)
    elif isinstance(node, Branch):
        label = _label_of(value["kind"], list(node.options))
        yield path, label
        yield from _pyglove_items(node.options[value["kind"]], value, f"{path}[={label.partition(' ')[0]}]")
    elif isinstance(node, Choice):
        yield path, _label_of(value, node.values)
    else:
        yield path, value


def _label_of(value: Any, values: list[Any]) -> str:
    """Return PyGlove's label for one of a choice's values, such as `1/3 ('relu')`."""
    if isinstance(value, str) and _NUMBERED.fullmatch(value):
        return value
    index = list(map(fingerprint, values)).index(fingerprint(value))
    label = f"{index}/{len(values)}"
    if _is_plain(value):
        label += f" ({values[index]!r})"
    return label
