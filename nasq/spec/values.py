"""The JSON values that are sent to trials: how they are converted, compared and flattened."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import BeforeValidator

Params = dict[str, Any]
"""The parameters of one architecture, as nested JSON values.

Parameters that do not apply, such as those of a branch that was not chosen, are absent.
"""


def plain(value: Any) -> Any:
    """Convert a value to JSON's types, including NumPy's numbers and arrays, or raise a ValueError."""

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


def as_word(value: Any) -> str:
    """Return text as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def fingerprint(value: Any) -> str:
    """Return a hash that is equal for equal JSON values.

    Key order is ignored, and 1 equals 1.0. But 1, true and "1" all differ.
    """
    text = json.dumps(_whole_numbers(value), sort_keys=True, separators=(",", ":"))
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def trial_seed(job_seed: int, params: Params, replicate: int = 0) -> int:
    """Return the seed of an architecture's trials. Every library accepts a seed below 2**31.

    The seed of a `replicate` above 0 is the same for all architectures.
    """
    return int(fingerprint([job_seed, replicate or params]), 16) % 2**31


def _whole_numbers(value: Any) -> Any:
    """Replace each float that has no fraction with an int, at any depth."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def flatten(value: Any, path: str = "") -> dict[str, Any]:
    """Return every item inside a nested value, keyed by its dotted path, such as `blocks.0.op`.

    Inner lists and dicts get an entry too, as well as the items in them.
    """
    if not isinstance(value, dict | list):
        return {}
    parts = {}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        parts[f"{path}{key}"] = item
        parts.update(flatten(item, f"{path}{key}."))
    return parts
