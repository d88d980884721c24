"""The paths of an attempt's files in the artifact store.

They are the same in a folder and in S3. This module does no I/O.
"""

import hashlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OUTPUT, CHECKPOINTS = FOLDERS = ("output", "checkpoints")

CURVES = "curves.json.gz"
COPIED_LINKS = ".nasq-copied-links-"
"""The start of the name of a file in the checkpoint folder, which lists the links replaced by copies."""

S3_STORE_PREFIX = "s3-"
"""The prefix of the id of every artifact store that is in S3."""

_STAMP = re.compile(r"stamp-(\d+)-([0-9a-f]{16})")
_LOG = re.compile(
    r"(?P<log>\w+/\d+/attempt-\d+/rank-\d+\.log)(\.(?P<stamp>stamp-[-\w]+))?(\.from-(?P<start>\d+))?"
)


def architecture_digest(stage: str, params: dict[str, Any]) -> str:
    """Return a digest that is the same only for trials of one stage and one architecture."""
    return hashlib.sha256(json.dumps([stage, params], sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True, order=True)
class Stamp:
    """Tells apart attempts with the same numbers, as happens when Redis comes back from an older copy."""

    started_at: int
    """When the attempt started, in milliseconds."""
    architecture: str
    """The trial's `architecture_digest`."""

    @classmethod
    def named(cls, name: str) -> "Stamp | None":
        """Parse the text that `str` gives for a stamp. Return None for any other text."""
        found = _STAMP.fullmatch(name)
        if not found:
            return None
        return cls(int(found[1]), found[2])

    def __str__(self) -> str:
        return f"stamp-{self.started_at}-{self.architecture}"


def is_foreign(stamp: Stamp | None, architecture: str) -> bool:
    """Return whether files with this stamp belong to another architecture. Files without one are trusted."""
    return stamp is not None and stamp.architecture != architecture


@dataclass(frozen=True)
class AttemptId:
    """Identifies one rank of one attempt. Attempts are numbered from 1."""

    job: str
    trial: int
    number: int
    rank: int = 0

    @property
    def folder(self) -> str:
        """The path in the artifact store of the attempt's folder, which all ranks share."""
        return f"{self.job}/{self.trial}/attempt-{self.number}"

    @property
    def log(self) -> str:
        """The path of this rank's log, relative to the artifact store's root."""
        return f"{self.folder}/rank-{self.rank}.log"

    @property
    def reports(self) -> str:
        """The path of rank 0's metrics file in a folder store. It stays only if the attempt is lost."""
        return f"{self.folder}/reports.jsonl"

    @property
    def curves(self) -> str:
        """The path of the file with the trial's metrics by step. It stays until the job is deleted."""
        return f"{self.folder}/{CURVES}"

    @property
    def exported_model(self) -> str:
        """The path of a model that this attempt has exported, until a measure trial has timed it."""
        return f"{self.folder}/saved_model.zip"

    def object_key(self, stamp: Stamp, serial: int, name: str) -> str:
        """Return the key of an object that this rank uploads to S3. Serial numbers rise with each upload."""
        return f"{self.folder}/rank-{self.rank}/{stamp}/{serial}-{name}"


def is_from_before(key: str, attempt: AttemptId, stamp: Stamp) -> bool:
    """Return whether an S3 object of the same trial is from an attempt that came before this one."""
    _, _, folder, *rest = key.split("/")
    if any(other >= stamp for other in map(Stamp.named, rest) if other):
        return False
    return int(folder.removeprefix("attempt-")) < attempt.number


def manifest_serial(key: str) -> int:
    """Return the serial number in a key that `AttemptId.object_key` has made."""
    return int(key.rpartition("/")[2].partition("-")[0])


def is_s3_store(store_id: str) -> bool:
    return store_id.startswith(S3_STORE_PREFIX)


@dataclass(frozen=True)
class AttemptFiles:
    """The local paths to which a running attempt writes."""

    output: Path
    checkpoints: Path
    log: Path

    @classmethod
    def under(cls, root: Path, attempt: AttemptId) -> "AttemptFiles":
        folder = root / attempt.folder
        return cls(folder / OUTPUT, folder / CHECKPOINTS, root / attempt.log)

    def moved_to(self, folder: Path) -> "AttemptFiles":
        """Return the same log, with the output and checkpoint folders in `folder`."""
        return AttemptFiles(folder / OUTPUT, folder / CHECKPOINTS, self.log)


@dataclass(frozen=True, order=True)
class LogPart:
    """One piece of a log that is stored as several files, identified by the byte offset at which it starts.

    There may be gaps between the pieces of a log.
    """

    log: str
    start: int
    size: int = 0
    stamp: Stamp | None = field(default=None, compare=False)
    """In S3, the stamp of the attempt that wrote it."""

    @classmethod
    def named(cls, key: str, size: int) -> "LogPart | None":
        """Return the log part that is stored at the path `key`, or None if that file is not part of a log."""
        found = _LOG.fullmatch(key)
        if not found:
            return None
        return cls(found["log"], int(found["start"] or 0), size, Stamp.named(found["stamp"] or ""))

    @property
    def key(self) -> str:
        key = self.log
        if self.stamp:
            key += f".{self.stamp}"
        if self.start:
            key += f".from-{self.start}"
        return key

    @property
    def end(self) -> int:
        return self.start + self.size


def current_parts(parts: list[LogPart], architecture: str | None) -> list[LogPart]:
    """Sort the log parts of one trial. Of several attempts with one number, keep only those of the last.

    With `architecture`, first drop the parts that belong to any other architecture.
    """
    parts = [part for part in parts if not (architecture and is_foreign(part.stamp, architecture))]
    stamped = sorted((part.stamp, part.log.rpartition("/")[0]) for part in parts if part.stamp)
    newest = {folder: stamp for stamp, folder in stamped}
    return sorted(part for part in parts if part.stamp == newest.get(part.log.rpartition("/")[0]))
