"""Explain a command that could not start, if it or its environment is too long for the system."""

import os
import struct
import sys
from collections.abc import Mapping

_POINTER_BYTES = struct.calcsize("P")


def exceeded_limit(command: list[str], env: Mapping[str, str]) -> str | None:
    """Return why a command is too long to start with these environment variables, or None if it is not."""
    total_limit = os.sysconf("SC_ARG_MAX")
    if sys.platform == "linux":
        each_limit = 32 * os.sysconf("SC_PAGE_SIZE")
    else:
        each_limit = total_limit
    texts = [*command, *(f"{name}={value}" for name, value in env.items())]
    sizes = [len(text.encode(errors="replace")) + 1 for text in texts]
    advice = "read large values from NASQ_PARAMS_FILE, or from a file in the job's code"
    largest = max(sizes)
    if largest > each_limit:
        index = sizes.index(largest)
        if index < len(command):
            what = f"argument {index} of the command, which starts with {texts[index][:30]!r},"
        else:
            what = f"the variable {texts[index].partition('=')[0]}"
        return f"{what} has {largest:,} bytes, and the system allows {each_limit:,}; {advice}"
    total = sum(sizes) + _POINTER_BYTES * len(sizes)
    if total > total_limit:
        return (
            f"the command and its variables have {total:,} bytes, and the system allows {total_limit:,}; "
            f"{advice}"
        )
    return None
