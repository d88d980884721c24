"""Format validation errors for the user, with the file, the line, the field's path and the cause."""

import re

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nasq.spec.fields import dotted

Lines = dict[tuple[str | int, ...], int]
"""The line number at which each field of a file starts, by the field's path."""

_MAX_ERRORS_SHOWN = 10
_CAUSES = {
    "missing": "is missing",
    "model_type": "expected a mapping of keys to values",
    "dict_type": "expected a mapping of keys to values",
    "list_type": "expected a list",
    "too_short": "may not be empty",
    "string_too_short": "may not be empty",
    "path_type": "expected the path of a folder",
    "extra_forbidden": "is given twice, under two names",
    "recursion_loop": "is nested too deeply",
}


def explain(error: ValidationError, source: str, lines: Lines) -> str:
    """Format pydantic's errors, one on each line. `source` names the file or object that was validated."""
    messages = [
        format_error(source, lines, each["loc"], cause(each)) for each in error.errors()[:_MAX_ERRORS_SHOWN]
    ]
    if error.error_count() > _MAX_ERRORS_SHOWN:
        messages.append(f"and {error.error_count() - _MAX_ERRORS_SHOWN} more")
    return hide_urls("\n".join(messages))


def hide_urls(message: str) -> str:
    """Replace all but the scheme of each URL in an error message.

    A `notify` URL holds a password or a token, and a typing mistake can move it into any key or value.
    """
    return re.sub(r"""://\S*?(?=['"):;]*(\s|$))""", "://***", message)


def format_error(source: str, lines: Lines, path: tuple[str | int, ...], text: str) -> str:
    """Format `source:line: path: text`. A field that is not in the file gets its nearest parent's line."""
    nearest = path
    while nearest and nearest not in lines:
        nearest = nearest[:-1]
    if nearest:
        source = f"{source}:{lines[nearest]}"
    return ": ".join(filter(None, [source, dotted(path), text]))


def cause(problem: ErrorDetails) -> str:
    """Describe one of pydantic's errors in plain words, without its location."""
    if problem["type"] in ("refused", "value_error"):
        return problem["msg"].removeprefix("Value error, ")
    if problem["type"] in _CAUSES:
        return _CAUSES[problem["type"]]
    text = problem["msg"].removeprefix("Input ").split(", unable to")[0]
    given = problem["input"]
    if isinstance(given, str | int | float | None):
        return f"{text} (got {given!r:.80})"
    return text
