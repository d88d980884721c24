"""Read a job's `deadline`, which is a duration or a time."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import PlainSerializer, PlainValidator

from nasq.spec.fields import MAX_SECONDS, AsWritten, parse_duration

_ADVICE = "write a time like 2027-01-04 09:00, or a duration like 60h"
_TIME = re.compile(
    r"(?P<date>.*?)(?:^|[ ,]+(?:at )?|(?<=\d)[T_])"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m\b))"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)? ?(?P<zone>[a-z(\[+-].*)?",
    re.IGNORECASE,
)
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?)(?::?([0-5]\d))?", re.IGNORECASE)
_WEEKDAY = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* ", re.IGNORECASE)
_DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def read_deadline(value: object) -> float | datetime:
    """Return a deadline as seconds, or as a time with a fixed offset from UTC.

    A time with no zone is in this machine's zone. A value that is neither a duration nor a time, or that
    could mean two things, raises a ValueError that says why.
    """
    if isinstance(value, datetime):
        return _with_fixed_offset(value)
    if isinstance(value, timedelta):
        return _in_range(value.total_seconds())
    if isinstance(value, str | AsWritten | date | time):
        return _from_text(" ".join(str(value).replace("\N{MINUS SIGN}", "-").split()))
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"is neither a time nor a duration; {_ADVICE}")
    if isinstance(value, int) and re.fullmatch(r"20\d\d[01]\d[0-3]\d", str(value)):
        raise ValueError(f"{value} could be a date or a number of seconds; {_ADVICE}")
    return _in_range(value)


def _in_range(seconds: float) -> float:
    if not 0 < seconds <= MAX_SECONDS:
        raise ValueError(f"a duration must be above 0 and at most {MAX_SECONDS:,} seconds; {_ADVICE}")
    return float(seconds)


def _from_text(text: str) -> float | datetime:
    seconds = parse_duration(text)
    if seconds is not None:
        return _in_range(seconds)
    if re.fullmatch(r"20\d\d[01]\d[0-3]\d\d*|\d{10,}", text):
        raise ValueError(f"{text:.80} could be a date or a number of seconds; {_ADVICE}")
    if re.fullmatch(r"\d+([.,]\d+)?", text):
        raise ValueError(f"{text:.80} has no unit; {_ADVICE}")
    found = None
    if len(text) <= 200:
        found = _TIME.fullmatch(text)
    if found and not found["date"]:
        raise ValueError(f"{text!r} has no date, and could be a time of day or a duration; {_ADVICE}")
    if found:
        day = _date(found["date"])
    else:
        day = _date(text[:200])
    if day is None:
        raise ValueError(f"{text!r:.80} is not a valid time or duration; {_ADVICE}")
    if not found:
        raise ValueError(
            f"{text!r} has no time, and could mean the day's start or its end; add one, as in {day} 09:00"
        )
    _check_year(day)
    return _with_fixed_offset(datetime.combine(day, time(), _zone(found["zone"])) + _time_of_day(found))


def _date(text: str) -> date | None:
    """Return the date that `text` names, or None if it names none. Two possible dates raise a ValueError."""
    weekday = _WEEKDAY.match(text)
    rest = text
    if weekday:
        rest = text[weekday.end() :]
    words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[-/.,]", " ", rest).split()
    readings: set[date] = set()
    for form in _DATE_FORMATS:
        with suppress(ValueError):
            readings.add(datetime.strptime(" ".join(words), form).date())
    if len(readings) > 1:
        first, second = sorted(readings)
        raise ValueError(f"{text!r} could be {first} or {second}; write the one that you mean in that form")
    if not readings:
        return None
    day = readings.pop()
    if weekday and weekday[1].title() != f"{day:%a}":
        raise ValueError(f"{text!r} names the wrong weekday: {day} is a {day:%A}")
    return day


def _time_of_day(found: re.Match[str]) -> timedelta:
    """Return the time since midnight in a match of `_TIME`. `24:00` is the end of the day."""
    hour, minute = int(found["hour"]), int(found["minute"] or 0)
    second = float((found["second"] or "0").replace(",", "."))
    if minute > 59 or second >= 60 or (hour, minute, second) > (24, 0, 0) or (found["half"] and hour > 12):
        raise ValueError(f"{found[0]!r} has no valid time of day; {_ADVICE}")
    if found["half"]:
        hour %= 12
        if found["half"].lower() == "p":
            hour += 12
    return timedelta(hours=hour, minutes=minute, seconds=second)


def _zone(text: str | None) -> tzinfo | None:
    """Return the time zone that `text` names, or None if there is no text."""
    if not text:
        return None
    name = text.strip("()[] ")
    if name.upper() in ("Z", "UTC", "GMT"):
        return UTC
    offset = _OFFSET.fullmatch(name)
    if offset and int(offset[2]) < 24:
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        if offset[1] == "-":
            size = -size
        return timezone(size)
    advice = "name a zone like Europe/Berlin or UTC, or an offset like +01:00"
    if re.fullmatch(r"[A-Za-z]{1,4}T", name, re.IGNORECASE):
        raise ValueError(f"an abbreviation such as {name} can stand for several offsets from UTC; {advice}")
    known = {each.lower(): each for each in available_timezones() if "/" in each}
    key = known.get(name.lower().replace(" ", "_"))
    if key:
        return ZoneInfo(key)
    raise ValueError(f"{name!r} is not a time zone that this machine knows; {advice}")


def _check_year(day: date) -> None:
    if not 1970 < day.year < 9999:
        raise ValueError(f"the year {day.year} is out of range; {_ADVICE}")


def _with_fixed_offset(at: datetime) -> datetime:
    """Return the same time with its zone, by default this machine's, replaced by the offset from UTC."""
    _check_year(at)
    first, second = (at.replace(fold=fold).timestamp() for fold in (0, 1))
    place = f"{at:%Y-%m-%d %H:%M} in {at.tzinfo or 'the local time zone'}"
    if first > second:
        raise ValueError(f"{place} does not exist, because daylight saving skips it; give another time")
    if first < second and not at.fold:
        offsets = [f"{datetime.fromtimestamp(t, UTC).astimezone(at.tzinfo):%z}" for t in (first, second)]
        raise ValueError(
            f"{place} comes twice, because daylight saving ends; give the offset {' or '.join(offsets)}"
        )
    at = at.astimezone(at.tzinfo)
    return at.replace(tzinfo=timezone(at.utcoffset() or timedelta()), fold=0)


def _to_text(deadline: float | datetime) -> str:
    """Write a deadline as text that means the same on every machine."""
    if isinstance(deadline, datetime):
        return deadline.isoformat()
    return f"{Decimal(repr(deadline)).normalize():f}s"


Deadline = Annotated[
    float | datetime,
    PlainValidator(read_deadline, json_schema_input_type=str),
    PlainSerializer(_to_text, return_type=str, when_used="json"),
]
"""A duration in seconds, or a time with its offset from UTC."""
