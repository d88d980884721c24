"""The errors that nasq raises on purpose. Each message is written for the user."""

import difflib
from collections.abc import Iterable


class NasqError(Exception):
    """The base class of nasq's errors. The message says what went wrong, and is meant for the user."""


class InputError(NasqError, ValueError):
    """A job, an argument or a setting was refused, and nothing was changed."""


class UnreachableError(NasqError, ConnectionError):
    """Redis or S3 does not answer, or cannot take writes for now."""


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """Return a hint for an error about an unknown name: a similar known name, or else a list of them all."""
    names = list(known)
    by_lower = {each.lower(): each for each in names}
    close = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    if close:
        return f"did you mean {by_lower[close[0]]!r}?"
    if names:
        return f"expected one of: {', '.join(names)}"
    return "none is expected here"


def last_line(output: str) -> str:
    """Return the last line of a program's output, which usually says why the program stopped."""
    return output.strip().rpartition("\n")[2]
