"""Decide where pages end, what goes into a pack, and which ranges to read. Nothing here does I/O."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nasq.datasets.manifest import Entry, Place, hash_of

# A page's weight is about the bytes that it needs in memory. A change to these numbers changes all digests.
_LEAST_WEIGHT, _MEAN_EXTRA_WEIGHT, _MOST_WEIGHT = 1 << 20, 3 << 20, 8 << 20
_ENTRY_WEIGHT = 1024

_LARGEST_GAP = 256 << 10
"""To read this many unwanted bytes costs about as much as another request."""


class Batch(NamedTuple):
    """The entries of one page, and the content of its small files by hash."""

    entries: list[Entry]
    contents: dict[str, bytes]


class Range(NamedTuple):
    """A part of a pack to read with one request, and the files that are in it."""

    pack: str
    start: int
    end: int
    entries: list[Entry]


def batches(entries: Iterable[tuple[Entry, bytes]]) -> Iterator[Batch]:
    """Divide entries, each with its content if it is a small file, into pages.

    The content decides where a page ends, so that a new, changed or renamed file leaves other pages alone.
    """
    batch, total = Batch([], {}), 0
    for entry, content in entries:
        batch.entries.append(entry)
        if entry.is_packed:
            batch.contents[entry.hashes[0]] = content
        weight = len(content) + _ENTRY_WEIGHT * max(len(entry.hashes), 1)
        total += weight
        if total >= _MOST_WEIGHT or (total >= _LEAST_WEIGHT and _draw(entry) < weight / _MEAN_EXTRA_WEIGHT):
            yield batch
            batch, total = Batch([], {}), 0
    if batch.entries:
        yield batch


def _draw(entry: Entry) -> float:
    """Return a number from 0 to 1 that looks random, and is always the same for an entry."""
    if entry.hashes:
        digits = entry.hashes[0]
    else:
        digits = hash_of(entry.path.encode())
    return int(digits[-8:], 16) / 16**8


def pack(contents: Mapping[str, bytes], stored: Mapping[str, Place]) -> tuple[str, bytes, dict[str, Place]]:
    """Join the contents that are not yet stored. Return the pack's name, the pack, and all their places."""
    new = {name: content for name, content in contents.items() if name not in stored}
    joined = b"".join(new.values())
    pack_name, offset = hash_of(joined), 0
    places = {name: stored[name] for name in contents if name in stored}
    for name, content in new.items():
        places[name] = Place(pack_name, offset)
        offset += len(content)
    return pack_name, joined, places


def ranges(entries: Iterable[Entry], places: Mapping[str, Place]) -> list[Range]:
    """Return few ranges that hold these small files, and little else."""
    found: list[Range] = []
    for entry in sorted(entries, key=lambda each: places[each.hashes[0]]):
        pack_name, start = places[entry.hashes[0]]
        if not found or found[-1].pack != pack_name or start > found[-1].end + _LARGEST_GAP:
            found.append(Range(pack_name, start, start, []))
        last = found[-1]
        last.entries.append(entry)
        found[-1] = Range(pack_name, last.start, max(last.end, start + entry.size), last.entries)
    return found
