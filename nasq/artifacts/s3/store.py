"""S3 as the artifact store. Trials write to their worker's disk, and a `Mirror` follows that."""

import os
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from nasq.artifacts.base import MARK, ArtifactStore, MissingError, Output, probe_key
from nasq.artifacts.layout import OUTPUT, Attempt, LogPart
from nasq.artifacts.s3.bucket import SMALL_BYTES, Bucket
from nasq.artifacts.s3.manifest import Entries, Manifest, flattened, merged
from nasq.errors import NasqError
from nasq.settings import S3Access


class S3Store(ArtifactStore):
    def __init__(self, access: S3Access) -> None:
        self._access = access
        self.bucket = Bucket(access)
        self.shown = access.url

    def enrol(self) -> str:
        # In a process of its own, since a worker forks its slots after this.
        with ProcessPoolExecutor(1, get_context("fork")) as apart:
            return apart.submit(_enrol, self._access).result()

    def probe(self) -> str | None:
        folder = probe_key()
        key = f"{folder}/file"
        self.bucket.write(key, folder.encode())
        try:
            if self.bucket.read(key) != folder.encode() or key not in self.bucket.sizes(folder):
                raise NasqError(
                    f"{self.shown} did not return a file as it was written; check NASQ_S3_ENDPOINT"
                )
        finally:
            self.bucket.remove([key])
        with suppress(MissingError):
            return self.bucket.read(MARK).decode()
        return None

    def entries(self, saved: list[str]) -> Entries:
        return merged([Manifest.decode(self.bucket.read(key), f"{self.shown}/{key}") for key in saved])

    def fetch(self, entries: Entries, root: Path, check: Callable[[], None] = lambda: None) -> None:
        """Write entries below `root`, over whatever has their names. No file appears in part."""

        def fetch_file(path: str) -> None:
            entry, draft = entries[path], (root / path).with_name(f".nasq-{secrets.token_hex(4)}")
            try:
                with draft.open("wb") as file:
                    file.writelines(self.bucket.pieces(entry.target, entry.size, check))
                draft.chmod(entry.mode & 0o777 | 0o600)
                os.utime(draft, ns=(entry.modified, entry.modified))
                draft.replace(root / path)
            finally:
                draft.unlink(missing_ok=True)

        for path, entry in entries.items():
            (root / path if entry.kind == "folder" else (root / path).parent).mkdir(
                parents=True, exist_ok=True
            )
        for_each(fetch_file, {path: entry.size for path, entry in entries.items() if entry.kind == "file"})
        for path, entry in entries.items():
            if entry.kind == "link":
                (root / path).unlink(missing_ok=True)
                (root / path).symlink_to(entry.target)

    def logs(self, job: str, trial: int) -> list[LogPart]:
        sizes = self.bucket.sizes(f"{job}/{trial}")
        return sorted(filter(None, (LogPart.named(key, size) for key, size in sizes.items())))

    def read(self, key: str, start: int = 0) -> bytes:
        return self.bucket.read(key, start)

    def write(self, key: str, data: bytes) -> None:
        self.bucket.write(key, data)

    def remove(self, keys: list[str]) -> None:
        self.bucket.remove(keys)

    def download(self, attempt: Attempt, saved: list[str], target: Path) -> None:
        entries = flattened(self.entries(saved), OUTPUT)
        target.mkdir(parents=True, exist_ok=True)
        self.fetch(entries, target)

    def outputs(self, attempt: Attempt, saved: list[str]) -> Iterator[Output]:
        for path, entry in sorted(flattened(self.entries(saved), OUTPUT).items()):
            if entry.kind == "file":
                yield Output(path, entry.size, partial(self.bucket.pieces, entry.target, entry.size))

    def delete(self, job: str) -> None:
        self.remove(list(self.bucket.sizes(job)))

    def file_objects(self, job: str, trial: int) -> list[str]:
        return [key for key in self.bucket.sizes(f"{job}/{trial}") if not LogPart.named(key, 0)]

    def _remove_all_but_logs(self, job: str, trial: int) -> None:
        self.remove(self.file_objects(job, trial))


def for_each(transfer: Callable[[str], None], sizes: dict[str, int]) -> None:
    """Small files side by side, and large ones in turn, so that memory stays bounded."""
    small = [path for path, size in sizes.items() if size <= SMALL_BYTES]
    pool = ThreadPoolExecutor(8)
    try:
        list(pool.map(transfer, small))
    finally:
        pool.shutdown(cancel_futures=True)
    for path, size in sizes.items():
        if size > SMALL_BYTES:
            transfer(path)


def _enrol(access: S3Access) -> str:
    store = S3Store(access)
    if known := store.probe():
        return known
    store.bucket.create(MARK, f"s3-{secrets.token_hex(4)}".encode())
    return store.bucket.read(MARK).decode()
