"""The layout of data in the artifact store, and the reading of its manifests and pages."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from nasq.artifacts.base import ArtifactStore, MissingError, StoredFile
from nasq.datasets.manifest import Manifest, Page
from nasq.datasets.transfers import map_ahead

_T = TypeVar("_T")


class DamagedError(MissingError):
    """The store lacks a part of some data, or has it with wrong content."""

    def __init__(self, where: str, how: str) -> None:
        super().__init__(f"{where} is {how}; submit a job with this data again, which repairs the store")


class Use(NamedTuple):
    """The name of a record that a job needs some data.

    The record is empty once the job is known to be in its ledger. Until then it holds that ledger's name.
    """

    job: str
    digest: str
    submit: str
    """Tells apart the submit and the updates of one job."""

    @classmethod
    def named(cls, name: str) -> "Use | None":
        """Parse the text that `str` gives for a use. Return None for another name, such as a draft's."""
        found = re.fullmatch(r"(\w+)\.([0-9a-f]{64})\.(\w+)", name)
        if not found:
            return None
        return cls(*found.groups())

    def __str__(self) -> str:
        return ".".join(self)


class Parts(NamedTuple):
    """The names of the objects that hold some data."""

    manifests: set[str]
    pages: set[str]
    blobs: set[str]


class Folder:
    """The objects of one kind, by name."""

    def __init__(self, store: ArtifactStore, kind: str) -> None:
        self._store, self._prefix = store, f"data/{kind}"

    def shown(self, name: str) -> str:
        return f"{self._store.shown}/{self._prefix}/{name}"

    def files(self) -> Iterator[StoredFile]:
        return self._store.files_in(self._prefix)

    def names(self) -> set[str]:
        return {each.name for each in self.files()}

    def read(self, name: str) -> bytes:
        return self._store.read(f"{self._prefix}/{name}")

    def read_range(self, name: str, start: int, end: int) -> bytes | memoryview:
        return self._store.read_range(f"{self._prefix}/{name}", start, end)

    def write(self, name: str, content: bytes = b"") -> None:
        self._store.write(f"{self._prefix}/{name}", content)

    def remove(self, names: Iterable[str]) -> None:
        self._store.remove([f"{self._prefix}/{name}" for name in names])


class DataObjects:
    """All that an artifact store has below `data/`."""

    def __init__(self, store: ArtifactStore) -> None:
        self.manifests = Folder(store, "manifests")
        """By the data's digest."""
        self.pages = Folder(store, "pages")
        """By `page_name`."""
        self.blobs = Folder(store, "blobs")
        """Packs of small files and pieces of large ones, by their hash."""
        self.damaged = Folder(store, "damaged")
        """Names the blobs in which a fetch has found wrong content. An upload does not rely on them."""
        self.uses = Folder(store, "uses")
        """Has a `Use` for all data that any version of a job names."""
        self.released = Folder(store, "released")
        """Has the uses of deleted jobs, until a sweep has deleted what only they needed."""
        self.leases = Folder(store, "leases")
        """Names the uploads and the sweeps that are under way."""
        self.times = Folder(store, "times")
        """Has `sweep`, which is as old as the last sweep."""

    def manifest(self, digest: str) -> Manifest:
        """Return a checked manifest, or raise DamagedError."""
        return _decoded(self.manifests, digest, Manifest.decode)

    def page(self, name: str) -> Page:
        """Return a checked page, or raise DamagedError."""
        return _decoded(self.pages, name, Page.decode)

    def parts_of(self, digests: set[str]) -> tuple[Parts, bool]:
        """Return the objects that these digests lead to, and whether no manifest or page was damaged."""
        parts, is_whole = Parts(digests, set(), set()), True
        for manifest in map_ahead(partial(_unless_damaged, self.manifest), digests):
            if manifest:
                parts.pages.update(manifest.pages)
            else:
                is_whole = False
        for page in map_ahead(partial(_unless_damaged, self.page), parts.pages):
            if page:
                parts.blobs.update(page.blobs())
            else:
                is_whole = False
        return parts, is_whole

    def has(self, parts: Parts) -> bool:
        """Return whether all these objects are stored, and none is known to be damaged."""
        return (
            parts.manifests <= self.manifests.names()
            and parts.pages <= self.pages.names()
            and parts.blobs <= self.blobs.names() - self.damaged.names()
        )


def _unless_damaged(read: Callable[[str], _T], name: str) -> _T | None:
    with suppress(DamagedError):
        return read(name)
    return None


def _decoded(folder: Folder, name: str, decode: Callable[[bytes, str], _T]) -> _T:
    try:
        content = folder.read(name)
    except MissingError:
        raise DamagedError(folder.shown(name), "missing") from None
    try:
        return decode(content, name)
    except ValueError:
        raise DamagedError(folder.shown(name), "corrupt") from None
