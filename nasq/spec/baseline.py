"""The baseline: the architecture that a job's winner has to beat. It need not be in the search space."""

import difflib
from contextlib import suppress
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from nasq.errors import InputError
from nasq.spec.distributions import Choice, Float, Int
from nasq.spec.fields import refuse
from nasq.spec.space import Node, Repeat, Space
from nasq.spec.values import Params, fingerprint, plain

_SIMILAR = 0.8
"""How alike two names must be for one to count as a mistyping of the other."""
_NUMBER: TypeAdapter[float] = TypeAdapter(int | FiniteFloat, config={"defer_build": True})


def checked_baseline(given: Any, space: Space) -> Params:
    """Validate a baseline. One that is in the space is returned in the form that samplers produce."""
    if not isinstance(given, dict):
        raise ValueError(f"expected a mapping of parameters, such as {{lr: 0.001}}, not {given!r:.80}")
    _check_names(given, space)
    params: Params = _with_numbers(plain(given), space)
    try:
        return space.check(params, ())
    except InputError:
        return params


def is_in_space(params: Params, space: Space) -> bool:
    """Return whether a sampler could propose exactly these params."""
    try:
        return fingerprint(space.check(params, ())) == fingerprint(params)
    except InputError:
        return False


def _with_numbers(value: Any, node: Node | None) -> Any:
    """Read a number that is in quotes as a number, wherever the space has only numbers."""
    if isinstance(node, Space) and isinstance(value, dict):
        return {name: _with_numbers(item, node.root.get(name)) for name, item in value.items()}
    if isinstance(node, Repeat) and isinstance(value, list):
        return [_with_numbers(item, node.of) for item in value]
    has_numbers = isinstance(node, Int | Float)
    if isinstance(node, Choice):
        has_numbers = all(type(each) in (int, float) for each in node.values)
    if has_numbers and isinstance(value, str):
        with suppress(ValidationError):
            return _NUMBER.validate_python(value)
    return value


def _check_names(params: dict[Any, Any], space: Space, *path: str) -> None:
    """Refuse a name that is probably meant as one of the space's, since that parameter would go unset."""
    left_out = {name.lower(): name for name in space.root if name not in params}
    for name, value in params.items():
        if not isinstance(name, str):
            refuse("a name must be text; put it in quotes", *path, str(name))
        node = space.root.get(name)
        if isinstance(node, Space) and isinstance(value, dict):
            _check_names(value, node, *path, name)
        if node is not None or not space.root:
            continue
        group, dot, rest = name.partition(".")
        if dot and group in space.root:
            refuse(f"has a dot; write it as {group}: {{{rest}: ...}}", *path, name)
        similar = difflib.get_close_matches(name.lower(), left_out, n=1, cutoff=_SIMILAR)
        if similar:
            refuse(f"is not in the space; did you mean {left_out[similar[0]]!r}?", *path, name)
