"""The names of an attempt's files, which are the same in a folder and in a bucket. Pure."""

import re
from dataclasses import dataclass
from pathlib import Path

OUTPUT, CHECKPOINTS = FOLDERS = ("output", "checkpoints")

_LOG = re.compile(r"(?P<log>\w+/\d+/attempt-\d+/rank-\d+\.log)(\.from-(?P<start>\d+))?")


@dataclass(frozen=True)
class Attempt:
    job: str
    trial: int
    number: int
    rank: int = 0

    @property
    def folder(self) -> str:
        return f"{self.job}/{self.trial}/attempt-{self.number}"

    @property
    def log(self) -> str:
        return f"{self.folder}/rank-{self.rank}.log"


@dataclass(frozen=True)
class AttemptFiles:
    """Where a running attempt writes."""

    output: Path
    checkpoints: Path
    log: Path

    @classmethod
    def under(cls, root: Path, attempt: Attempt) -> "AttemptFiles":
        return cls(root / attempt.folder / OUTPUT, root / attempt.folder / CHECKPOINTS, root / attempt.log)


@dataclass(frozen=True, order=True)
class LogPart:
    """A log is kept in parts, each named by the offset at which it starts. There may be gaps."""

    log: str
    start: int
    size: int = 0

    @classmethod
    def named(cls, key: str, size: int) -> "LogPart | None":
        found = _LOG.fullmatch(key)
        return cls(found["log"], int(found["start"] or 0), size) if found else None

    @property
    def key(self) -> str:
        return f"{self.log}.from-{self.start}" if self.start else self.log

    @property
    def end(self) -> int:
        return self.start + self.size
