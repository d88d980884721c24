"""Make, finish or repair a machine's copy of some data."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal

from nasq._util.files import remove_tree
from nasq.artifacts.base import MissingError
from nasq.datasets.local_copy import FINISHED_NS, MODES, LocalCopy, expected_state, signature_of, state_of
from nasq.datasets.manifest import Entry, Page, hash_of
from nasq.datasets.objects import DamagedError, DataObjects
from nasq.datasets.packing import ranges
from nasq.datasets.transfers import map_ahead
from nasq.errors import NasqError


class _Part(NamedTuple):
    """A small file, or one piece of a large file."""

    entry: Entry
    hash: str
    size: int
    in_blob: int
    in_file: int
    is_last: bool
    """Whether the file is finished once this is written."""


class _Request(NamedTuple):
    blob: str
    start: int
    end: int
    parts: list[_Part]


class Fetch:
    """Gets what a copy lacks, and checks each hash. `report` is given the bytes of the copy that are done."""

    def __init__(
        self, objects: DataObjects, digest: str, copy: LocalCopy, report: Callable[[int], None]
    ) -> None:
        self._objects, self._copy, self._report = objects, copy, report
        self._manifest = objects.manifest(digest)
        self._root = str(copy.root)
        self._folders = [self._root]
        self._signature = signature_of("", expected_state(Entry("", "folder", 0, ())))
        self._done = 0
        self._is_new = not os.path.lexists(copy.root)

    def run(self) -> None:
        """Raise DamagedError for a fault of the store, and OSError or NasqError for one of this machine."""
        if self._copy.root.is_symlink() or not self._copy.root.is_dir():
            remove_tree(self._copy.root)
        self._copy.root.mkdir(parents=True, exist_ok=True)
        self._check_space(*self._keep_only_listed())
        requests = (request for page in self._pages() for request in self._plan(page))
        for parts in map_ahead(self._download, requests):
            for part, content in parts:
                self._write(part, content)
            self._advance(sum(part.size for part, _ in parts))
        for folder in self._folders:
            Path(folder).chmod(stat.S_IMODE(MODES["folder"]))
        # Such a copy would count as damaged, and be fetched again without end.
        if not self._copy.was_finished() and self._copy.signature(lambda: None) != self._signature:
            raise NasqError(
                f"the disk of {self._root} does not keep files' names, modes and times as they are written; "
                "set NASQ_HOME to another disk"
            )
        self._copy.mark_finished(self._manifest.single_file, self._signature)

    def _pages(self) -> Iterator[Page]:
        return map_ahead(self._objects.page, self._manifest.pages)

    def _keep_only_listed(self) -> tuple[int, int]:
        """Delete what the manifest does not list, and make the folders writable.

        Return the number of the files that stay, and their size.
        """
        self._copy.root.chmod(0o755)
        files = size = 0
        listed = (entry for page in self._pages() for entry in page.entries)
        entry: Entry | None = Entry("", "folder", 0, ())
        for path, info in self._copy.scan():
            while entry and entry.path.split("/") < path.split("/"):
                entry = next(listed, None)
            if not entry or (entry.path, stat.S_IFMT(MODES[entry.kind])) != (path, stat.S_IFMT(info.st_mode)):
                remove_tree(self._copy.root / path)
            elif entry.kind == "folder":
                (self._copy.root / path).chmod(0o755)
            else:
                files += 1
                size += min(info.st_size, entry.size)
        return files, size

    def _check_space(self, files_there: int, size_there: int) -> None:
        disk, files = os.statvfs(self._root), self._manifest.files - files_there
        unused_ends = files * min(disk.f_frsize, 4096)  # the last block of each file
        needed, free = self._manifest.size - size_there + unused_ends, disk.f_bavail * disk.f_frsize
        advice = "make room, or set NASQ_HOME to a larger disk"
        if needed > free:
            raise NasqError(
                f"it needs {decimal(needed)} in {self._root}, and {decimal(free)} is free; {advice}"
            )
        if disk.f_files and files > disk.f_favail:
            raise NasqError(
                f"it needs {files:,} inodes in {self._root}, and {disk.f_favail:,} are free; {advice}"
            )

    def _plan(self, page: Page) -> Iterator[_Request]:
        """Create a page's folders and empty files, and yield the requests for what is missing of the rest."""
        packed = []
        for entry in page.entries:
            self._signature += signature_of(entry.path, expected_state(entry))
            target = f"{self._root}/{entry.path}"
            if entry.kind == "folder":
                Path(target).mkdir(exist_ok=True)
                self._folders.append(target)
            elif not self._is_new and _is_finished(target, entry):
                self._done += entry.size
            elif entry.is_packed:
                packed.append(entry)
            else:
                yield from self._plan_pieces(target, entry)
        for each in ranges(packed, page.places):
            parts = [
                _Part(entry, entry.hashes[0], entry.size, page.places[entry.hashes[0]].offset, 0, True)
                for entry in each.entries
            ]
            yield _Request(each.pack, each.start, each.end, parts)
        self._advance(0)

    def _plan_pieces(self, target: str, entry: Entry) -> Iterator[_Request]:
        """Yield a request for each piece that a file does not have yet."""
        missing = []
        file = os.open(target, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            if os.fstat(file).st_size > entry.size:
                os.ftruncate(file, entry.size)
            for piece, offset, size in entry.pieces():
                if hash_of(os.pread(file, size, offset)) == piece:
                    self._advance(size)
                else:
                    missing.append(_Part(entry, piece, size, 0, offset, False))
            if missing:
                missing[-1] = missing[-1]._replace(is_last=True)
            else:
                _finish(file, entry)
        finally:
            os.close(file)
        for part in missing:
            yield _Request(part.hash, 0, part.size, [part])

    def _download(self, request: _Request) -> list[tuple[_Part, memoryview]]:
        blobs = self._objects.blobs
        try:
            content = memoryview(blobs.read_range(request.blob, request.start, request.end))
        except MissingError:
            raise DamagedError(blobs.shown(request.blob), "missing") from None
        parts = [(part, content[part.in_blob - request.start :][: part.size]) for part in request.parts]
        if any(hash_of(piece) != part.hash for part, piece in parts):
            with suppress(NasqError, OSError):  # these keys may only read
                self._objects.damaged.write(request.blob)
            raise DamagedError(blobs.shown(request.blob), "corrupt")
        return parts

    def _write(self, part: _Part, content: memoryview) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
        if part.entry.is_packed:
            flags |= os.O_TRUNC
        file = os.open(f"{self._root}/{part.entry.path}", flags, 0o600)
        try:
            written = 0
            while written < part.size:
                written += os.pwrite(file, content[written:], part.in_file + written)
            if part.is_last:
                _finish(file, part.entry)
        finally:
            os.close(file)

    def _advance(self, size: int) -> None:
        self._done += size
        self._report(self._done)


def _is_finished(target: str, entry: Entry) -> bool:
    """Return whether a file is there as it was fetched. If it is there otherwise, make it writable."""
    with suppress(FileNotFoundError):
        if state_of(os.lstat(target)) == expected_state(entry):
            return True
        Path(target).chmod(0o600)
    return False


def _finish(file: int, entry: Entry) -> None:
    os.fchmod(file, stat.S_IMODE(MODES[entry.kind]))
    os.utime(file, ns=(FINISHED_NS, FINISHED_NS))
