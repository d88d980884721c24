"""The artifact store in S3."""

import os
import pickle
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from nasq.artifacts.base import (
    STORE_ID_FILE,
    ArtifactStore,
    Download,
    Output,
    OutputSource,
    StoredFile,
    probe_key,
)
from nasq.artifacts.destination import Digests, make_folders, write_file
from nasq.artifacts.layout import CURVES, OUTPUT, S3_STORE_PREFIX, LogPart, current_parts
from nasq.artifacts.s3.bucket import SMALL_BYTES, Bucket
from nasq.artifacts.s3.manifest import Entries, Manifest, checkpoints_of, flattened, merged
from nasq.errors import NasqError, last_line
from nasq.settings import S3Access


class S3Store(ArtifactStore):
    """An artifact store in an S3 bucket. Trials write to their worker's disk, and a `Mirror` uploads that."""

    def __init__(self, access: S3Access) -> None:
        self._access = access
        self.bucket = Bucket(access)
        self.shown = access.url

    def ensure_id(self) -> str:
        # In another process, because the worker forks its slots later, and obstore hangs after a fork. It is
        # no fork either, since macOS aborts one that checks a certificate.
        program = f"from {__name__} import _answer_with_id; _answer_with_id()"
        done = subprocess.run(
            [sys.executable, "-P", "-c", program],
            input=pickle.dumps(self._access),
            capture_output=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        if done.returncode:
            cause = last_line(done.stderr.decode(errors="replace")) or f"exit status {done.returncode}"
            raise NasqError(f"the process that tries {self.shown} has failed: {cause}")
        answer: str | NasqError = pickle.loads(bytes.fromhex(last_line(done.stdout.decode())))
        if isinstance(answer, NasqError):
            raise answer
        self.bucket.was_reached = True
        return answer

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
        return self.read_id()

    def entries(self, saved: list[str]) -> Entries:
        """Return a trial's saved files, folders and links, by path.

        `saved` holds the keys of the trial's manifests, each of which lists the files of one rank. This
        method reads and merges them.
        """
        return merged([Manifest.decode(self.bucket.read(key), f"{self.shown}/{key}") for key in saved])

    def fetch(self, entries: Entries, root: Path, check: Callable[[], None] = lambda: None) -> Digests:
        """Download the files, folders and links in `entries` into `root`, a folder that nothing reads yet."""

        def fetch_file(path: str) -> None:
            entry = entries[path]
            pieces = self.bucket.pieces(entry.target, entry.size, check)
            digests[path] = write_file(f"{root}/{path}", pieces, entry.mode, entry.modified)

        digests = make_folders(root, (path for path, entry in entries.items() if entry.kind == "folder"))
        transfer_all(
            fetch_file, {path: entry.size for path, entry in entries.items() if entry.kind == "file"}
        )
        for path, entry in entries.items():
            if entry.kind == "link":
                (root / path).unlink(missing_ok=True)
                (root / path).symlink_to(entry.target)
        return digests

    def logs(self, job: str, trial: int, architecture: str | None = None) -> list[LogPart]:
        return current_parts(_log_parts(self.bucket.sizes(f"{job}/{trial}")), architecture)

    def read(self, key: str, start: int = 0) -> bytes:
        return self.bucket.read(key, start)

    def read_range(self, key: str, start: int, end: int) -> memoryview:
        return self.bucket.read_range(key, start, end)

    def files_in(self, folder: str) -> Iterator[StoredFile]:
        return self.bucket.files_in(folder)

    def write(self, key: str, data: bytes) -> None:
        self.bucket.write(key, data)

    def remove(self, keys: list[str]) -> None:
        self.bucket.remove(keys)

    def download(self, source: OutputSource, target: Path) -> Download:
        entries = flattened(self.entries(source.saved), OUTPUT)
        digests = self.fetch({path: entry for path, entry in entries.items() if entry.kind != "link"}, target)
        links = {path: entry.target for path, entry in entries.items() if entry.kind == "link"}
        return Download(digests, links)

    def outputs(self, source: OutputSource) -> Iterator[Output]:
        for path, entry in sorted(flattened(self.entries(source.saved), OUTPUT).items()):
            if entry.kind == "file":
                yield Output(path, entry.size, partial(self.bucket.pieces, entry.target, entry.size))

    def copy_checkpoints(self, source: OutputSource, target: Path) -> None:
        self.fetch(checkpoints_of(self.entries(source.saved)), target)

    def delete(self, job: str) -> None:
        self.remove(list(self.bucket.sizes(job)))

    def file_objects(self, job: str, trial: int) -> list[str]:
        """Return the keys of all of a trial's objects, except for its logs and its curves."""
        keys = self.bucket.sizes(f"{job}/{trial}")
        return [key for key in keys if not LogPart.named(key, 0) and not key.endswith(f"/{CURVES}")]

    def _remove_all_but_logs(self, job: str, trial: int) -> None:
        sizes = self.bucket.sizes(f"{job}/{trial}")
        logs = {part.key for part in current_parts(_log_parts(sizes), None)}
        self.remove([key for key in sizes if key not in logs and not key.endswith(f"/{CURVES}")])


def _log_parts(sizes: dict[str, int]) -> list[LogPart]:
    """Return the log parts among some objects, given their sizes by key."""
    return list(filter(None, (LogPart.named(key, size) for key, size in sizes.items())))


def transfer_all(transfer: Callable[[str], None], sizes: dict[str, int]) -> None:
    """Call `transfer` for each path: small files in parallel, and large ones in turn to bound memory use."""
    small = [path for path, size in sizes.items() if size <= SMALL_BYTES]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(transfer, small))
    for path, size in sizes.items():
        if size > SMALL_BYTES:
            transfer(path)


def _answer_with_id() -> None:
    """Read an `S3Access` from stdin, and print the store's id or the error as the last line."""
    answer: str | NasqError
    try:
        answer = _ensure_id(pickle.load(sys.stdin.buffer))
    except NasqError as error:
        answer = error
    print(f"\n{pickle.dumps(answer).hex()}")


def _ensure_id(access: S3Access) -> str:
    store = S3Store(access)
    known = store.probe()
    if known:
        return known
    store.bucket.create(STORE_ID_FILE, f"{S3_STORE_PREFIX}{secrets.token_hex(4)}".encode())
    return store.bucket.read(STORE_ID_FILE).decode()
