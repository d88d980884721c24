"""Amounts of memory, as users write them and as nasq shows them."""

import re
from typing import Annotated

from pydantic import BeforeValidator

MB, GB = 2**20, 2**30
"""The units in which GPUs are sold, and in which `nvidia-smi` counts."""

_UNITS = {"m": MB, "g": GB, "t": 2**40}
_LARGEST = 2**46


def parse_memory(given: object) -> int:
    """Return the bytes in text such as `6GB` or `512 MiB`. An integer is taken as bytes.

    Raises:
        ValueError: If there is no unit, or the amount is below 1 MB or beyond any machine's.
    """
    text = str(given).strip()
    found = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*([mgt])i?b?", text, re.IGNORECASE)
    if found:
        size = round(float(found[1]) * _UNITS[found[2].lower()])
    elif isinstance(given, int) and given >= MB:
        size = int(given)
    elif re.fullmatch(r"[\d.]+", text):
        raise ValueError(f"{text:.40} has no unit; write it like 6GB or 512MB")
    else:
        raise ValueError(f"{given!r:.80} is not an amount of memory; write it like 6GB, 1.5GB or 512MB")
    if not MB <= size <= _LARGEST:
        raise ValueError(f"{text:.40} is not between 1MB and {_LARGEST >> 40}TB")
    return size


def describe_memory(size: int) -> str:
    """Format a number of bytes, as in `6 GB`, `79.6 GB` or `512 MB`."""
    if size >= GB:
        return f"{round(size / GB, 1):g} GB"
    return f"{size / MB:.0f} MB"


Memory = Annotated[int, BeforeValidator(parse_memory, json_schema_input_type=int | str)]
