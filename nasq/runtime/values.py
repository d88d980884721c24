"""Convert what training code prints and returns to numbers, steps and JSON values. Does no I/O."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_WRAPPER = re.compile(r"""^(?:(?:\w+\.)*(?:[tT]ensor|[aA]rray|u?int\d*|b?float\d*|Decimal)\(|[(\[{'"*\s])+""")
"""What comes before the number in `tensor([0.5])`, `np.float32(0.5)` or `'0.5'`."""
_PUNCTUATION = ",;:.|*!)]}'\" "
_KEYWORDS = re.compile(r",\s*(?:grad_fn|device|dtype|shape|requires_grad)=.*")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_NUMBER = re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+(?!\d)|\d+)(\.\d+)?([eE][-+]?\d+)?")
_COUNTS = ("params", "parameters", "flops", "macs", "bytes", "count")
"""A metric whose name ends in one of these words is a whole number, so its comma is no decimal comma."""
_MAX_ITEMS = 1000
_MAX_DEPTH = 8


def matched_text(found: re.Match[str]) -> str:
    """Return a pattern's group, with the rest of its number if the pattern ends in the middle of one.

    So a group of digits and points does not take 29 from `29,290`, or 1.2 from `1.2e-05`.
    """
    whole = _NUMBER.match(found.string, max(found.start(1), 0))
    is_open = found.end(1) == found.end() and "(?=" not in found.re.pattern
    if whole and is_open and whole.end() > found.end():
        return whole[0]
    return found[1]


def why_no_number(given: object) -> str:
    """Say why a value could not be read, as the end of a sentence that quotes it."""
    if isinstance(given, str) and _THOUSANDS.fullmatch(_bare(given)):
        return "whose comma could be a decimal comma; if it is not, end the metric's name in `_count`"
    return "which is not a number"


def printed_number(text: str, name: str) -> float | None:
    """Return the one number that a script has printed for the metric `name`, or None if there is none.

    Whatever could mean two numbers gives None, as do `0,5`, `1,234` and `2M`. So does a unit, which a script
    may change from trial to trial, unless the metric's name ends with it. For a count, `1,234` is 1234.
    """
    if text.count("[") > text.count("]") or re.fullmatch(r"\([^)]*,", text):  # the start of a list
        return None
    text, last_word = _bare(text), re.split(r"[\W_]", name.lower())[-1]
    unit = re.search(r"(?<=[\d ])(%|[^\W\d_]+)$", text)
    if unit and (unit[1] == "%" or last_word == unit[1].lower()):
        text = text[: unit.start()]
    if _THOUSANDS.fullmatch(text) and ("." in text or text.count(",") > 1 or last_word in _COUNTS):
        text = text.replace(",", "")
    with suppress(ValueError, ZeroDivisionError):
        part, slash, whole = text.partition("/")
        if slash:
            return float(part) / int(whole)
        return float(text)
    return None


def as_step(given: Any) -> float | None:
    """Return a step, as an int if it is whole, or None if it is no finite number. `3/10` is step 3."""
    if isinstance(given, str):
        given = _bare(given.partition("/")[0])
        if _THOUSANDS.fullmatch(given):
            given = given.replace(",", "")
    with suppress(TypeError):
        return operator.index(given)
    number = as_number(given)
    if number is None or not math.isfinite(number):
        return None
    if number.is_integer():
        return int(number)
    return number


def best_step(curve: Mapping[float, float], goal: str) -> float | None:
    """Return the step with a curve's best finite value, or None if it has none. The earliest wins a tie."""
    sign = -1 if goal == "maximize" else 1
    finite = [(sign * value, step) for step, value in curve.items() if math.isfinite(value)]
    if not finite:
        return None
    return min(finite)[1]


def as_number(value: Any) -> float | None:
    """Convert a number, its text, or a tensor or an array of one number to a float. Otherwise return None."""
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if not hasattr(value, "item") and hasattr(value, "numpy"):
            value = value.numpy()
        if hasattr(value, "item"):
            value = value.item()
        return float(value)
    return None


def as_json(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """Convert any value to JSON's types. NaN and infinity become null, and an unknown object its text."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return float(value)
    if value is None or isinstance(value, (int, str)):
        return value
    shape = getattr(value, "shape", ())
    with suppress(Exception):  # the methods of users' objects may raise anything
        if depth and hasattr(value, "tolist") and math.prod(shape) <= _MAX_ITEMS:
            return as_json(value.tolist(), depth - 1)
        if depth and isinstance(value, Mapping) and len(value) <= _MAX_ITEMS:
            return {str(key): as_json(item, depth - 1) for key, item in value.items()}
        if depth and isinstance(value, (list, tuple)) and len(value) <= _MAX_ITEMS:
            return [as_json(item, depth - 1) for item in value]
        return str(value)[:_MAX_ITEMS]
    return type(value).__name__


def _bare(text: str) -> str:
    """Remove what surrounds a printed number: a type's name, brackets, quotes and punctuation."""
    text = _KEYWORDS.sub("", _WRAPPER.sub("", text.replace("\u2212", "-")))
    return text.strip().rstrip(_PUNCTUATION)
