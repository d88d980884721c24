"""The interface that the folder store and the S3 store implement."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from nasq.artifacts.destination import Digests
from nasq.artifacts.layout import AttemptId, LogPart
from nasq.errors import NasqError

STORE_ID_FILE = ".nasq-store"
"""The name of the file at a store's root that holds the store's id."""
DISCARDED_LOG_BYTES = 64_000
"""How many bytes are kept from the end of each log when `ArtifactStore.discard` deletes a trial's files."""


def probe_key() -> str:
    """Return a unique name for a test file at a store's root, so that workers do not collide."""
    return f"{STORE_ID_FILE}-probe-{secrets.token_hex(4)}"


class MissingError(NasqError):
    """The artifact store is reachable, but does not have the requested file."""


class StoredFile(NamedTuple):
    """A file in a listing of the store."""

    name: str
    size: int
    modified: float
    """When it was written, in seconds, by the store's clock."""


class Output(NamedTuple):
    """One file in a trial's output folder."""

    path: str
    """The file's path, relative to the output folder."""
    size: int
    """The file's size in bytes."""
    pieces: Callable[[], Iterator[bytes | memoryview]]
    """A function that yields the file's content in chunks."""


class Download(NamedTuple):
    """What has been copied of a trial's output folder. Paths are relative to that folder."""

    digests: Digests
    left_out: dict[str, str]
    """The target of each link that could not be followed."""


class OutputSource(NamedTuple):
    """What a store needs to find a trial's output folder."""

    attempt: AttemptId
    """The trial's latest attempt."""
    architecture: str
    """The trial's `architecture_digest`, which a store in a folder compares with that of the files."""
    saved: list[str]
    """With S3, the keys of the trial's manifests, the files that list its objects."""


class ArtifactStore(ABC):
    """The storage for trials' files. A key is a file's path, relative to the store's root."""

    shown: str
    """The store's folder or URL, for messages."""

    @abstractmethod
    def ensure_id(self) -> str:
        """Check that a worker can write to the store, or raise. Return the store's id, creating it if needed.

        The id is the same on every machine that uses this store.
        """

    @abstractmethod
    def probe(self) -> str | None:
        """Check that the store works by writing, reading, listing and deleting a test file. Raise if not.

        Return the store's id, or None if it has none yet.
        """

    @abstractmethod
    def logs(self, job: str, trial: int, architecture: str | None = None) -> list[LogPart]:
        """List the stored pieces of a trial's logs, sorted by log and then by byte offset.

        Each rank of each attempt has its own log, which may be stored as several files. With `architecture`,
        the trial's `architecture_digest`, logs that another architecture wrote under this trial's id are left
        out.
        """

    @abstractmethod
    def read(self, key: str, start: int = 0) -> bytes:
        """Return a file's content from the byte offset `start`, or raise MissingError if it is missing."""

    @abstractmethod
    def read_range(self, key: str, start: int, end: int) -> bytes | memoryview:
        """Return a file's content between two byte offsets, or raise MissingError if it is missing."""

    @abstractmethod
    def files_in(self, folder: str) -> Iterator[StoredFile]:
        """List a folder that has no subfolders, in any order. A missing folder is empty."""

    @abstractmethod
    def write(self, key: str, data: bytes) -> None:
        """Create or replace a file atomically. Its folder need not exist."""

    @abstractmethod
    def remove(self, keys: list[str]) -> None:
        """Delete files. A missing file is not an error."""

    @abstractmethod
    def download(self, source: OutputSource, target: Path) -> Download:
        """Copy a trial's output folder to the new folder `target`, with each link replaced by its target."""

    @abstractmethod
    def outputs(self, source: OutputSource) -> Iterator[Output]:
        """Yield each file that `download` would copy."""

    @abstractmethod
    def copy_checkpoints(self, source: OutputSource, target: Path) -> None:
        """Copy a trial's checkpoint folder into the folder `target`, or raise MissingError."""

    @abstractmethod
    def delete(self, job: str) -> None:
        """Delete all files of a job."""

    @abstractmethod
    def _remove_all_but_logs(self, job: str, trial: int) -> None:
        """Delete the outputs and the checkpoints of all attempts of a trial."""

    def read_id(self) -> str | None:
        """Return the store's id, or None if no worker has used it."""
        try:
            return self.read(STORE_ID_FILE).decode()
        except MissingError:
            return None

    def discard(self, job: str, trial: int) -> None:
        """Delete the files of a trial that has ended, except for its curves and the end of each log.

        This is safe to repeat.
        """
        self._remove_all_but_logs(job, trial)
        for log, group in groupby(self.logs(job, trial), lambda part: part.log):
            parts = list(group)
            cut = max(part.end for part in parts) - DISCARDED_LOG_BYTES
            early = [part for part in parts if part.start < cut]
            for part in early:
                if part.end > cut:
                    self.write(LogPart(log, cut, stamp=part.stamp).key, self.read(part.key, cut - part.start))
            self.remove([part.key for part in early])
