"""The layout of data in the artifact store, and the reading of its manifests and pages."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from nasq.artifacts.base import ArtifactStore, MissingError, StoredFile
from nasq.datasets.manifest import Manifest, Page

_T = TypeVar("_T")


class DamagedError(MissingError):
    """The store lacks a part of some data, or has it with wrong content."""

    def __init__(self, where: str, how: str) -> None:
        super().__init__(f"{where} is {how}; submit a job with this data again, which repairs the store")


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
        """Has `JOB.DIGEST` for all data that any version of a job names."""
        self.submits = Folder(store, "submits")
        """Names the jobs that have uses, and may not have reached their ledger. Each holds its marks."""
        self.released = Folder(store, "released")
        """Names the data of deleted jobs, until a sweep has deleted what nothing else uses of it."""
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


def _decoded(folder: Folder, name: str, decode: Callable[[bytes, str], _T]) -> _T:
    try:
        content = folder.read(name)
    except MissingError:
        raise DamagedError(folder.shown(name), "missing") from None
    try:
        return decode(content, name)
    except ValueError:
        raise DamagedError(folder.shown(name), "corrupt") from None
