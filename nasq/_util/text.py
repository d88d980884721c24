"""Make programs' output, numbers and times readable."""

import re
from datetime import UTC, datetime, timedelta, timezone

_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|\([A-Z0-9])")


def without_escapes(text: str) -> str:
    """Remove a terminal's escape sequences, such as colours, cursor movements and links."""
    return _ESCAPE.sub("", text)


def number(value: float | None) -> str:
    """Format a metric's value with 5 significant digits, or with all that it has before the point."""
    if value is None:
        return ""
    if 10**4 <= abs(value) < 10**15:
        return f"{value:,.0f}"
    return f"{value:,.5g}"


def describe_deadline(at: datetime) -> str:
    """Describe a time in this machine's zone, as in `Monday 2027-01-04 09:00 CET (UTC+01:00), in 2d 12h`."""
    local = at.astimezone()
    offset = timezone(local.utcoffset() or timedelta()).tzname(None)
    name = local.tzname() or ""
    if name.isalpha() and name != offset:
        zone = f"{name} ({offset})"
    else:
        zone = offset
    clock = f"{local:%A %Y-%m-%d %H:%M:%S}".removesuffix(":00")
    left = (at - datetime.now(UTC)).total_seconds()
    if left > 0:
        return f"{clock} {zone}, in {describe_duration(left)}"
    return f"{clock} {zone}, {describe_duration(-left)} ago"


def describe_duration(seconds: float) -> str:
    """Write a duration in its two largest units, such as `2d 12h`."""
    for large, size, small, step in (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        count, rest = divmod(round(seconds / step) * step, size)
        if count and round(seconds) >= size:
            if rest:
                return f"{count}{large} {rest // step}{small}"
            return f"{count}{large}"
    return f"{round(seconds)}s"
