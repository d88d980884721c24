"""Make programs' output and numbers readable."""

import re

_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|\([A-Z0-9])")


def without_escapes(text: str) -> str:
    """Remove a terminal's escape sequences, such as colours, cursor movements and links."""
    return _ESCAPE.sub("", text)


def number(value: float | None) -> str:
    """Format a metric's value with 5 significant digits, or with all that it has before the point."""
    if value is None:
        return ""
    return f"{value:,.0f}" if 10**4 <= abs(value) < 10**15 else f"{value:,.5g}"
