"""Send what the artifact store lacks of some data."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from nasq._util.retry import retry_while_unreachable
from nasq.datasets.manifest import (
    LARGE_BYTES,
    Entry,
    Kind,
    Manifest,
    Page,
    Place,
    hash_of,
    page_name,
    samples_in,
)
from nasq.datasets.objects import DamagedError, DataObjects, Folder, Parts
from nasq.datasets.packing import Batch, batches, pack
from nasq.datasets.source import Source
from nasq.datasets.transfers import Transfers
from nasq.spec.data import StoredData

_OUTAGE_SECONDS = 60
_MOST_SIMILAR_PAGES = 4

_T = TypeVar("_T")


class Upload:
    """One pass over a `Source`, which reads each file once, so that what it hashes is what it sends.

    Blobs are written before the pages that name them. So after an interruption, the next upload finds them
    as it finds those of any other data. `advance` is called with each number of bytes that has been read.
    """

    def __init__(self, objects: DataObjects, source: Source, advance: Callable[[int], None]) -> None:
        self._objects, self._source, self._advance = objects, source, advance
        self._damaged = objects.damaged.names()
        self._blob_sizes = {
            each.name: each.size for each in objects.blobs.files() if each.name not in self._damaged
        }
        oldest_first = sorted(objects.pages.files(), key=lambda each: each.modified)
        self._stored_pages = {each.name for each in oldest_first}
        self._pages_by_sample: defaultdict[str, list[str]] = defaultdict(list)
        for each in oldest_first:
            for sample in samples_in(each.name):
                self._pages_by_sample[sample].append(each.name)
        self._claimed: set[str] = set()
        self._transfers = Transfers()
        self._lock = threading.Lock()
        self.sent = 0
        """The bytes that have been written to the store."""
        self.parts = Parts(set(), set(), set())
        """All that the data needs in the store."""

    def run(self) -> StoredData:
        """Store the data, and return its digest."""
        files = size = 0
        pages: list[str] = []
        with self._transfers:
            for batch in batches(self._entries()):
                files += sum(entry.kind != "folder" for entry in batch.entries)
                size += sum(entry.size for entry in batch.entries)
                pages.append(page_name(batch.entries))
                self._transfers.start(partial(self._store_page, pages[-1], batch))
        self._source.require_files(files)
        single_file = None
        if not self._source.root.is_dir():
            single_file = self._source.root.name
        manifest = Manifest(single_file, files, size, pages).encode()
        digest = hash_of(manifest)
        self._write(self._objects.manifests, digest, manifest)
        self.parts.manifests.add(digest)
        self.parts.pages.update(pages)
        return StoredData(digest=digest, files=files, size=size)

    def _entries(self) -> Iterator[tuple[Entry, bytes]]:
        """Yield each entry, with its content if it is a small file. The pieces of large ones are sent."""
        for found in self._source.walk():
            if found.is_folder:
                yield Entry(found.path, "folder", 0, ()), b""
                continue
            hashes, content = [], b""
            for piece in self._source.pieces(found):
                hashes.append(hash_of(piece))
                self._advance(len(piece))
                if found.info.st_size < LARGE_BYTES:
                    content = piece
                elif self._claim(hashes[-1], piece):
                    self._transfers.start(partial(self._write_blob, hashes[-1], piece))
            kind: Kind = "file"
            if found.info.st_mode & 0o100:
                kind = "executable"
            if found.path not in self._source.left_out:
                yield Entry(found.path, kind, found.info.st_size, tuple(hashes)), content

    def _store_page(self, name: str, batch: Batch) -> None:
        same = self._read_page(name)
        stored = self._usable_places(same)
        for similar in self._similar_pages(name):
            if stored.keys() >= batch.contents.keys():
                break
            stored = self._usable_places(self._read_page(similar)) | stored
        pack_name, joined, places = pack(batch.contents, stored)
        if joined and self._claim(pack_name, joined):
            self._write_blob(pack_name, joined)
        page = Page(batch.entries, places)
        if page != same:
            self._write(self._objects.pages, name, page.encode())
        with self._lock:
            self.parts.blobs.update(page.blobs())

    def _similar_pages(self, name: str) -> list[str]:
        """Return the stored pages that share most samples with a page. Newer ones come first among equals."""
        shared: Counter[str] = Counter()
        for sample in samples_in(name):
            shared.update(reversed(self._pages_by_sample.get(sample, [])[-_MOST_SIMILAR_PAGES:]))
        return [similar for similar, _ in shared.most_common(_MOST_SIMILAR_PAGES) if similar != name]

    def _read_page(self, name: str) -> Page:
        """Return a stored page, or an empty one if it is missing or corrupt."""
        if name in self._stored_pages:
            with suppress(DamagedError):
                return self._retrying(partial(self._objects.page, name))
        return Page([], {})

    def _usable_places(self, page: Page) -> dict[str, Place]:
        """Return the places of a page's small files, but for those in missing, damaged or cut packs."""
        usable = {}
        for entry in page.entries:
            if entry.is_packed:
                place = page.places[entry.hashes[0]]
                if place.offset + entry.size <= self._blob_sizes.get(place.pack, 0):
                    usable[entry.hashes[0]] = place
        return usable

    def _claim(self, name: str, content: bytes) -> bool:
        """Return whether the caller must write a blob, because it is neither stored nor on its way."""
        with self._lock:
            is_new = self._blob_sizes.get(name) != len(content) and name not in self._claimed
            self._claimed.add(name)
        return is_new

    def _write_blob(self, name: str, content: bytes) -> None:
        self._write(self._objects.blobs, name, content)
        if name in self._damaged:
            self._objects.damaged.remove([name])

    def _write(self, folder: Folder, name: str, content: bytes) -> None:
        self._retrying(partial(folder.write, name, content))
        with self._lock:
            self.sent += len(content)

    def _retrying(self, request: Callable[[], _T]) -> _T:
        deadline = time.monotonic() + _OUTAGE_SECONDS
        return retry_while_unreachable(
            request, pause=0.5, give_up=lambda: self._transfers.is_abandoned or time.monotonic() > deadline
        )
