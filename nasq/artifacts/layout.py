"""The paths of an attempt's files, which are the same in a folder and in S3. This module does no I/O."""

import re
from dataclasses import dataclass
from pathlib import Path

OUTPUT, CHECKPOINTS = FOLDERS = ("output", "checkpoints")

_LOG = re.compile(r"(?P<log>\w+/\d+/attempt-\d+/rank-\d+\.log)(\.from-(?P<start>\d+))?")


@dataclass(frozen=True)
class Attempt:
    """Identifies one rank of one attempt of a trial. Attempts are numbered from 1."""

    job: str
    trial: int
    number: int
    rank: int = 0

    @property
    def folder(self) -> str:
        """The key of the attempt's folder, which all of its ranks share."""
        return f"{self.job}/{self.trial}/attempt-{self.number}"

    @property
    def log(self) -> str:
        """The key of this rank's log."""
        return f"{self.folder}/rank-{self.rank}.log"


@dataclass(frozen=True)
class AttemptFiles:
    """The local paths to which a running attempt writes."""

    output: Path
    checkpoints: Path
    log: Path

    @classmethod
    def under(cls, root: Path, attempt: Attempt) -> "AttemptFiles":
        return cls(root / attempt.folder / OUTPUT, root / attempt.folder / CHECKPOINTS, root / attempt.log)


@dataclass(frozen=True, order=True)
class LogPart:
    """One stored part of a log, named by the byte offset at which it starts. Parts may have gaps between."""

    log: str
    start: int
    size: int = 0

    @classmethod
    def named(cls, key: str, size: int) -> "LogPart | None":
        """Parse a file's key. Return None if the file is not part of a log."""
        found = _LOG.fullmatch(key)
        return cls(found["log"], int(found["start"] or 0), size) if found else None

    @property
    def key(self) -> str:
        return f"{self.log}.from-{self.start}" if self.start else self.log

    @property
    def end(self) -> int:
        return self.start + self.size
