"""Validation errors in the user's terms: the file, the line, the field's path and the cause."""

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nasq.spec.fields import dotted

Lines = dict[tuple[str | int, ...], int]
"""The line on which each field of a file starts, by its path."""

_MOST_SHOWN = 10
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
    messages = [located(source, lines, each["loc"], cause(each)) for each in error.errors()[:_MOST_SHOWN]]
    if error.error_count() > _MOST_SHOWN:
        messages.append(f"and {error.error_count() - _MOST_SHOWN} more")
    return "\n".join(messages)


def located(source: str, lines: Lines, path: tuple[str | int, ...], text: str) -> str:
    line = next((lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in lines), None)
    return ": ".join(filter(None, [f"{source}:{line}" if line else source, dotted(path), text]))


def cause(problem: ErrorDetails) -> str:
    if problem["type"] in ("refused", "value_error"):
        return problem["msg"].removeprefix("Value error, ")
    if problem["type"] in _CAUSES:
        return _CAUSES[problem["type"]]
    text = problem["msg"].removeprefix("Input ").split(", unable to")[0]
    given = problem["input"]
    return f"{text} (got {given!r:.80})" if isinstance(given, str | int | float | None) else text
