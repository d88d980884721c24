"""The stored description of data: a manifest, which lists pages, which list files. Nothing here does I/O.

Each is named by a hash of what it lists, so the data's digest vouches for every name and every byte. Only the
places of small files are left out of the hashes, since they depend on what the store held before.
"""

import hashlib
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, TypeAdapter

PIECE_BYTES = 8 << 20
"""A large file is stored in pieces of this size, so that a change or an append sends little of it."""
LARGE_BYTES = 1 << 20
"""Smaller files are stored together, in packs."""

_HASH_LENGTH, _SAMPLE_LENGTH, _SAMPLES = 64, 8, 4
_LEADS_OUT = re.compile(r"(^|/)\.{0,2}(/|\Z)|\0")


def hash_of(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def _inside(path: str) -> str:
    if _LEADS_OUT.search(path):
        raise ValueError("the path could lead out of the data")
    return path


_Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_Count = Annotated[int, Field(ge=0)]
_Path = Annotated[str, AfterValidator(_inside)]
Kind = Literal["folder", "file", "executable"]


class Entry(NamedTuple):
    """A file or a folder. Entries are in depth-first order, with each folder's sorted by name."""

    path: _Path
    kind: Kind
    size: _Count
    hashes: tuple[_Hash, ...]
    """One for each piece. A small file has one, and an empty file has none."""

    @property
    def is_packed(self) -> bool:
        return 0 < self.size < LARGE_BYTES

    def pieces(self) -> Iterator[tuple[str, int, int]]:
        """Yield the hash, the offset and the size of each piece."""
        for piece, offset in zip(self.hashes, range(0, self.size, PIECE_BYTES), strict=True):
            yield piece, offset, min(PIECE_BYTES, self.size - offset)


class Place(NamedTuple):
    """Where the content of a small file is stored."""

    pack: _Hash
    offset: _Count


class Page(NamedTuple):
    """Some consecutive entries, and the places of their small files by hash."""

    entries: list[Entry]
    places: dict[str, Place]

    def encode(self) -> bytes:
        places = [self.places[entry.hashes[0]] for entry in self.entries if entry.is_packed]
        return zlib.compress(_json([self.entries, places]), 1)

    @classmethod
    def decode(cls, content: bytes, name: str) -> Self:
        """Raise ValueError unless `content` is a valid page with that name."""
        try:
            entries, places = _PAGE.validate_json(zlib.decompress(content))
        except zlib.error as error:
            raise ValueError(error) from None
        if not name.startswith(hash_of(_json(entries))):
            raise ValueError("the page has other entries than its name says")
        if any(len(entry.hashes) != len(range(0, entry.size, PIECE_BYTES)) for entry in entries):
            raise ValueError("a file has too few or too many pieces")
        packed = [entry.hashes[0] for entry in entries if entry.is_packed]
        return cls(entries, dict(zip(packed, places, strict=True)))

    def blobs(self) -> set[str]:
        """Return the names of the packs and the pieces that hold the page's content."""
        pieces = {piece for entry in self.entries if not entry.is_packed for piece in entry.hashes}
        return pieces | {place.pack for place in self.places.values()}


def page_name(entries: list[Entry]) -> str:
    """Return the hash of the entries, followed by samples of the hashes of their small files.

    Pages that have most of their content in common very likely share a sample (this is MinHash). So a listing
    of the store shows which pages are worth reading, and no index of all stored files is needed.
    """
    counts = Counter(entry.hashes[0][:_SAMPLE_LENGTH] for entry in entries if entry.is_packed)
    # Content that repeats within a page is likely to be in many other pages too.
    rarest_first = sorted(counts, key=lambda sample: (counts[sample], sample))
    return hash_of(_json(entries)) + "".join(rarest_first[:_SAMPLES])


def samples_in(name: str) -> list[str]:
    """Return the samples in a page's name."""
    return [name[start : start + _SAMPLE_LENGTH] for start in range(_HASH_LENGTH, len(name), _SAMPLE_LENGTH)]


class Manifest(NamedTuple):
    """A whole folder, or a single file. The hash of its encoding is the data's digest."""

    single_file: _Path | None
    """The file's name, if the data is not a folder."""
    files: _Count
    size: _Count
    pages: list[Annotated[str, Field(pattern="^[0-9a-f]{64,96}$")]]
    format: Literal[1] = 1

    def encode(self) -> bytes:
        return _json(self)

    @staticmethod
    def decode(content: bytes, digest: str) -> "Manifest":
        """Raise ValueError unless `content` is a valid manifest with that digest."""
        if hash_of(content) != digest:
            raise ValueError("the manifest has another digest")
        return _MANIFEST.validate_json(content)


_PAGE = TypeAdapter(tuple[list[Entry], list[Place]])
_MANIFEST = TypeAdapter(Manifest)


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
