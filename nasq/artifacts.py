"""Where trials' files are kept: `JOB/TRIAL/attempt-N/` with `output/`, `checkpoints/` and `rank-R.log`."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class AttemptFiles:
    output: Path
    checkpoints: Path
    log: Path

    def log_end(self, offset: int) -> Path:
        """The end of a log that was too long to keep whole, from `offset` on."""
        return self.log.with_name(f"{self.log.name}.from-{offset}")

    def log_parts(self) -> dict[int, Path]:
        """The files that hold the log, by the offset at which each starts."""
        ends = self.log.parent.glob(f"{self.log.name}.from-*")
        parts = {0: self.log} | {int(path.name.rpartition("-")[2]): path for path in ends}
        return {offset: path for offset, path in parts.items() if path.is_file()}


class Artifacts:
    def __init__(self, root: Path) -> None:
        self.root = root

    def of(self, job: str, trial: int, attempt: int, rank: int = 0) -> AttemptFiles:
        """The ranks of a gang share the folders, and each has its own log."""
        folder = self.root / job / str(trial) / f"attempt-{attempt}"
        return AttemptFiles(folder / "output", folder / "checkpoints", folder / f"rank-{rank}.log")

    def prepare(self, job: str, trial: int, attempt: int, rank: int) -> AttemptFiles:
        """Give an attempt the folders of the one before it.

        They are moved, so that a stale attempt which still writes to the old paths spoils nothing.
        """
        files = self.of(job, trial, attempt, rank)
        files.log.parent.mkdir(parents=True, exist_ok=True)
        for name, folder in (("output", files.output), ("checkpoints", files.checkpoints)):
            earlier = (getattr(self.of(job, trial, n), name) for n in range(attempt - 1, 0, -1))
            if (newest := next(filter(Path.is_dir, earlier), None)) and not folder.is_dir():
                with suppress(FileNotFoundError):  # another rank has just moved it
                    newest.rename(folder)
            folder.mkdir(exist_ok=True)
        return files

    def delete(self, job: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.root / job)
