"""The paths of the files of an attempt (one run of a trial) in the artifact store.

They are the same in a folder and in S3. This module does no I/O.
"""

import re
from dataclasses import dataclass
from pathlib import Path

OUTPUT, CHECKPOINTS = FOLDERS = ("output", "checkpoints")

CURVES = "curves.json.gz"

S3_STORE_PREFIX = "s3-"
"""The prefix of the id of every artifact store that is in S3."""

_LOG = re.compile(r"(?P<log>\w+/\d+/attempt-\d+/rank-\d+\.log)(\.from-(?P<start>\d+))?")


@dataclass(frozen=True)
class AttemptId:
    """Identifies one rank of one attempt (one run of a trial). Attempts are numbered from 1."""

    job: str
    trial: int
    number: int
    rank: int = 0

    @property
    def folder(self) -> str:
        """The path in the artifact store of the folder for this run of the trial, which all ranks share."""
        return f"{self.job}/{self.trial}/attempt-{self.number}"

    @property
    def log(self) -> str:
        """The path of this rank's log, relative to the artifact store's root."""
        return f"{self.folder}/rank-{self.rank}.log"

    @property
    def curves(self) -> str:
        """The path of the file with the trial's metrics by step. It stays until the job is deleted."""
        return f"{self.folder}/{CURVES}"

    def object_key(self, serial: int, name: str) -> str:
        """Return the key of an object that this rank uploads to S3. Serial numbers rise with each upload."""
        return f"{self.folder}/rank-{self.rank}/{serial}-{name}"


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
        return cls(root / attempt.folder / OUTPUT, root / attempt.folder / CHECKPOINTS, root / attempt.log)


@dataclass(frozen=True, order=True)
class LogPart:
    """One piece of a log that is stored as several files, identified by the byte offset at which it starts.

    There may be gaps between the pieces of a log.
    """

    log: str
    start: int
    size: int = 0

    @classmethod
    def named(cls, key: str, size: int) -> "LogPart | None":
        """Return the log part that is stored at the path `key`, or None if that file is not part of a log."""
        found = _LOG.fullmatch(key)
        return cls(found["log"], int(found["start"] or 0), size) if found else None

    @property
    def key(self) -> str:
        return f"{self.log}.from-{self.start}" if self.start else self.log

    @property
    def end(self) -> int:
        return self.start + self.size
