"""A manifest says which objects make up one rank's folders at one moment. Pure.

Objects are never overwritten, and the ledger names the manifests that count. So a trial's files change
all at once, and only while their writer holds the lease.
"""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Literal

from nasq.artifacts.layout import FOLDERS
from nasq.errors import NasqError

FORMAT = 1


@dataclass(frozen=True)
class Entry:
    kind: Literal["file", "folder", "link"]
    target: str = ""
    """A file's object, or where a link points."""
    size: int = 0
    mode: int = 0
    modified: int = 0
    """Nanoseconds. Programs often take the newest checkpoint by this."""


Entries = dict[str, Entry]
"""By path, which starts with `output/` or `checkpoints/`."""


@dataclass(frozen=True)
class Manifest:
    inherited: Entries = field(default_factory=dict)
    """What the attempt started with, and this rank has left as it was."""
    own: Entries = field(default_factory=dict)

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}).encode()

    @classmethod
    def decode(cls, data: bytes, name: str) -> "Manifest":
        try:
            fields = json.loads(data)
            if (found := fields["format"]) > FORMAT:
                raise NasqError(
                    f"{name} has format {found}, and this nasq reads up to {FORMAT}; upgrade nasq"
                )
            return cls(
                *({_inside(p): Entry(**e) for p, e in fields[part].items()} for part in ("inherited", "own"))
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise NasqError(f"{name} is damaged: {error}") from None

    def objects(self) -> set[str]:
        return {entry.target for entry in (self.inherited | self.own).values() if entry.kind == "file"}


def merged(by_rank: list[Manifest]) -> Entries:
    """What any rank removed is gone. Where several wrote one path, the lowest rank wins."""
    entries = {
        path: entry
        for manifest in by_rank[:1]
        for path, entry in manifest.inherited.items()
        if all(path in other.inherited for other in by_rank)
    }
    for manifest in reversed(by_rank):
        entries |= manifest.own
    for path in list(entries):  # one rank may have removed the folder in which another wrote
        while "/" in (path := posixpath.dirname(path)):
            entries.setdefault(path, Entry("folder"))
    return {path: entry for path, entry in entries.items() if _has_folders_above(path, entries)}


def below(entries: Entries, folder: str) -> Entries:
    return {path: entry for path, entry in entries.items() if path.startswith(f"{folder}/")}


def flattened(entries: Entries, folder: str) -> Entries:
    """What is in a folder, by paths from it. A link stands for what it points to, if that is an entry."""
    children = defaultdict(list)
    for path in entries:
        children[posixpath.dirname(path)].append(path)

    def walk(folder: str, shown: str, above: tuple[str, ...]) -> Iterator[tuple[str, Entry]]:
        for path in children[folder]:
            name, entry = shown + posixpath.basename(path), entries[path]
            if entry.kind == "link":
                path = posixpath.normpath(posixpath.join(folder, entry.target))
                entry = Entry("folder") if path in FOLDERS else entries.get(path, entry)
            if entry.kind == "file":
                yield name, entry
            elif entry.kind == "folder" and path not in above:
                yield name, entry
                yield from walk(path, f"{name}/", (*above, path))

    return dict(walk(folder, "", (folder,)))


def _has_folders_above(path: str, entries: Entries) -> bool:
    """Nothing may be written through a link."""
    while path := path.rpartition("/")[0]:
        if path in entries and entries[path].kind != "folder":
            return False
    return True


def _inside(path: str) -> str:
    first, *rest = path.split("/")
    if first not in FOLDERS or not rest or {"", ".", ".."} & set(rest) or "\0" in path:
        raise ValueError(f"{path!r} is not a path inside a trial's folders")
    return path
