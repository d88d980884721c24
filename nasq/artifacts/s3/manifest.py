"""Manifests, which list the S3 objects that hold one rank's outputs and checkpoints at one moment.

Objects are never overwritten, and the ledger says which manifests are current. So a trial's files change
atomically, and only the worker that holds the trial's lease can change them. This module does no I/O.
"""

import json
import posixpath
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from nasq.artifacts.layout import CHECKPOINTS, COPIED_LINKS, FOLDERS, OUTPUT
from nasq.artifacts.walk import Item, is_within, walk
from nasq.errors import NasqError

FORMAT = 1


@dataclass(frozen=True)
class Entry:
    """One file, folder or symbolic link in a manifest."""

    kind: Literal["file", "folder", "link"]
    target: str = ""
    """For a file, the key of its object. For a link, the path that it points to."""
    size: int = 0
    mode: int = 0
    modified: int = 0
    """The modification time in nanoseconds. Programs often use it to find the newest checkpoint."""


Entries = dict[str, Entry]
"""Entries by path. Every path starts with `output/` or `checkpoints/`."""


@dataclass(frozen=True)
class Manifest:
    """The content of one rank's `output` and `checkpoints` folders."""

    inherited: Entries = field(default_factory=dict)
    """The entries that the attempt started with, and that this rank has not changed."""
    own: Entries = field(default_factory=dict)
    """The entries that this rank has created or changed."""

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}).encode()

    @classmethod
    def decode(cls, data: bytes, name: str) -> "Manifest":
        """Parse a manifest from JSON, or raise a NasqError if it is damaged or its format is too new.

        `name` identifies the manifest in the error message.
        """
        try:
            fields = json.loads(data)
            found = fields["format"]
            if found > FORMAT:
                raise NasqError(
                    f"{name} has format {found}, and this nasq reads up to {FORMAT}; upgrade nasq"
                )
            return cls(_decoded_entries(fields["inherited"]), _decoded_entries(fields["own"]))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise NasqError(f"{name} is damaged: {error}") from None

    def objects(self) -> set[str]:
        """Return the keys of the objects that hold this manifest's files."""
        return {entry.target for entry in (self.inherited | self.own).values() if entry.kind == "file"}


def merged(by_rank: list[Manifest]) -> Entries:
    """Merge the manifests of a trial's ranks into one mapping from path to entry.

    A path that any rank removed is dropped. If several ranks wrote one path, the lowest rank wins.
    """
    entries = {
        path: entry
        for manifest in by_rank[:1]
        for path, entry in manifest.inherited.items()
        if all(path in other.inherited for other in by_rank)
    }
    for manifest in reversed(by_rank):
        entries |= manifest.own
    for path in list(entries):  # one rank may have removed the folder in which another wrote
        folder = posixpath.dirname(path)
        while "/" in folder:
            entries.setdefault(folder, Entry("folder"))
            folder = posixpath.dirname(folder)
    return {path: entry for path, entry in entries.items() if _has_folders_above(path, entries)}


def checkpoints_of(entries: Entries) -> Entries:
    """Return the entries in the checkpoint folder. Links into the output folder become what they point to."""
    found: Entries = {}
    for path, entry in entries.items():
        if not is_within(path, CHECKPOINTS) or path.startswith(f"{CHECKPOINTS}/{COPIED_LINKS}"):
            continue
        item = _item(entries, path)
        if not item.is_link or not is_within(item.real, OUTPUT):
            found[path] = entry
        elif item.kind == "file":
            found[path] = entries[item.real]
        elif item.kind == "folder":
            inside = flattened(entries, item.real, above=(posixpath.dirname(path),))
            found[path] = Entry("folder")
            found |= {f"{path}/{name}": each for name, each in inside.items() if each.kind != "link"}
    return found


def flattened(entries: Entries, folder: str, above: tuple[str, ...] = ()) -> Entries:
    """Return the entries inside a folder, by their paths relative to it.

    A link is replaced by its target if that is one of the entries, and dropped if it leads in a circle or to
    a folder in `above`. Other links stay links.
    """
    children = defaultdict(list)
    for path in entries:
        children[posixpath.dirname(path)].append(path)

    def entry_of(item: Item) -> Entry:
        if item.kind == "file":
            return entries[item.real]
        if item.kind == "folder":
            return Entry("folder")
        return Entry("link", item.real)

    items = walk(folder, lambda parent: (_item(entries, path) for path in children[parent]), above)
    return {path: entry_of(item) for path, item in items}


def _item(entries: Entries, path: str) -> Item:
    """Describe an entry. For a link, describe what it points to."""
    parent, name = posixpath.split(path)
    entry = entries[path]
    if entry.kind != "link":
        return Item(name, path, entry.kind)
    real = posixpath.normpath(posixpath.join(parent, entry.target))
    if real in FOLDERS:
        return Item(name, real, "folder", is_link=True)
    target = entries.get(real)
    if target is None or target.kind == "link":
        return Item(name, real, "unfollowed", is_link=True)
    return Item(name, real, target.kind, is_link=True)


def _has_folders_above(path: str, entries: Entries) -> bool:
    """Return whether all ancestors of a path are folders, so that nothing is written through a link."""
    folder = path.rpartition("/")[0]
    while folder:
        if folder in entries and entries[folder].kind != "folder":
            return False
        folder = folder.rpartition("/")[0]
    return True


def _decoded_entries(fields: dict[str, Any]) -> Entries:
    return {_checked_path(path): Entry(**entry) for path, entry in fields.items()}


def _checked_path(path: str) -> str:
    """Return the path, or raise a ValueError if it is not inside a trial's folders."""
    first, *rest = path.split("/")
    if first not in FOLDERS or not rest or {"", ".", ".."} & set(rest) or "\0" in path:
        raise ValueError(f"{path!r} is not a path inside a trial's folders")
    return path
