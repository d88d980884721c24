"""Decide which of a machine's unused assets to delete."""

from collections.abc import Mapping
from typing import TypeVar

MOST_UNUSED = 8
KEPT_SECONDS = 14 * 24 * 3600

_T = TypeVar("_T")


def to_evict(unused_for: Mapping[_T, float], *, disk_is_low: bool) -> list[_T]:
    """Choose among the assets of one kind, given the seconds since a job last needed each."""
    newest_first = sorted(unused_for, key=unused_for.__getitem__)
    if disk_is_low:
        return newest_first
    recent = sum(seconds < KEPT_SECONDS for seconds in unused_for.values())
    return newest_first[min(recent, MOST_UNUSED) :]
