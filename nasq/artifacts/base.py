"""What the two kinds of artifact store have in common."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from nasq.artifacts.layout import Attempt, LogPart
from nasq.errors import NasqError

MARK = ".nasq-store"
"""At a store's root, with its id."""
DISCARDED_LOG_BYTES = 64_000
"""Of each log of a discarded trial, this much of the end stays."""


def probe_key() -> str:
    """A name for a test file at a store's root, which no other worker uses."""
    return f"{MARK}-probe-{secrets.token_hex(4)}"


class MissingError(NasqError):
    """The store answers, and does not have what was asked for."""


class Output(NamedTuple):
    path: str
    """From the output folder."""
    size: int
    pieces: Callable[[], Iterator[bytes]]


class ArtifactStore(ABC):
    shown: str
    """The folder or the URL."""

    @abstractmethod
    def enrol(self) -> str:
        """Raise unless a worker can write here. Returns an id that is the same on every machine."""

    @abstractmethod
    def probe(self) -> str | None:
        """Write, read, list and delete a test file, or raise. Returns the store's id, if it has one yet."""

    @abstractmethod
    def logs(self, job: str, trial: int) -> list[LogPart]:
        """Those of all attempts and ranks, in order."""

    @abstractmethod
    def read(self, key: str, start: int = 0) -> bytes: ...

    @abstractmethod
    def write(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def remove(self, keys: list[str]) -> None:
        """One that is not there is no error."""

    @abstractmethod
    def download(self, attempt: Attempt, saved: list[str], target: Path) -> None:
        """Copy a trial's output. `attempt` is its latest, and `saved` its manifests."""

    @abstractmethod
    def outputs(self, attempt: Attempt, saved: list[str]) -> Iterator[Output]:
        """The files that `download` would copy."""

    @abstractmethod
    def delete(self, job: str) -> None: ...

    @abstractmethod
    def _remove_all_but_logs(self, job: str, trial: int) -> None: ...

    def discard(self, job: str, trial: int) -> None:
        """Remove an ended trial's files, but for the ends of its logs. It may be repeated."""
        self._remove_all_but_logs(job, trial)
        for log, group in groupby(self.logs(job, trial), lambda part: part.log):
            parts = list(group)
            cut = max(part.end for part in parts) - DISCARDED_LOG_BYTES
            early = [part for part in parts if part.start < cut]
            for part in early:
                if part.end > cut:
                    self.write(LogPart(log, cut).key, self.read(part.key, cut - part.start))
            self.remove([part.key for part in early])
