"""The plain values that travel to trials, and when two of them are the same."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import BeforeValidator

Params = dict[str, Any]
"""One architecture: nested plain values, the active ones only."""


def plain(value: Any) -> Any:
    """`value` as it reads after a trip through JSON. NumPy's numbers and arrays are converted."""

    def convert(other: Any) -> Any:
        if hasattr(other, "tolist"):
            return other.tolist()
        raise ValueError(f"a {type(other).__name__} cannot be sent to a trial; use JSON's types")

    try:
        text = json.dumps(value, default=convert, ensure_ascii=False).encode()
    except (TypeError, UnicodeError) as error:
        raise ValueError(f"cannot be sent to a trial: {error}") from None
    return json.loads(text, parse_constant=_not_finite)


def _not_finite(name: str) -> None:
    raise ValueError(f"{name} cannot be sent to a trial; use a finite number")


Json = Annotated[Any, BeforeValidator(plain)]


def fingerprint(value: Any) -> str:
    """Equal for equal values: key order is ignored and 1 is 1.0, but 1 is neither true nor "1"."""
    text = json.dumps(_whole_numbers(value), sort_keys=True, separators=(",", ":"))
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def flatten(value: Any, path: str = "") -> dict[str, Any]:
    """Every part of `value` by its dotted path, such as `blocks.0.op`, containers included."""
    if not isinstance(value, dict | list):
        return {}
    parts = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        parts[f"{path}{key}"] = item
        parts.update(flatten(item, f"{path}{key}."))
    return parts
