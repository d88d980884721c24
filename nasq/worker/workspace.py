"""A worker's scratch folder under NASQ_HOME."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from nasq.bundle import unpack
from nasq.locks import FileLock

_COPIES_KEPT = 8


class Workspace:
    def __init__(self, home: Path, worker: str) -> None:
        everyone = home / "work"
        everyone.mkdir(parents=True, exist_ok=True)
        self._folder = everyone / worker
        self._alive = FileLock(self._folder / "alive.lock")
        with FileLock(everyone / "sweep.lock"):
            for other in filter(Path.is_dir, everyone.iterdir()):
                if FileLock(other / "alive.lock").is_free():  # left by a worker that was killed
                    shutil.rmtree(other, ignore_errors=True)
            self._folder.mkdir(mode=0o700)
            self._alive.acquire()
        # On a trial's PYTHONPATH this gives any interpreter `import nasq`, and no other library.
        self.runtime = self._folder / "runtime"
        self.runtime.mkdir()
        (self.runtime / "nasq").symlink_to(Path(__file__).parents[1], target_is_directory=True)

    def code(self, job: str, digest: str, fetch: Callable[[], bytes]) -> Path:
        """The job's code. Each slot has a copy of its own, so trials that run at once share no folder."""
        copies = self._slot() / "code"
        folder = copies / f"{job}-{digest[:12]}"
        if not folder.is_dir():
            partial = copies / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            unpack(fetch(), partial)
            partial.rename(folder)
            for old in sorted(copies.iterdir(), key=lambda copy: copy.stat().st_mtime)[:-_COPIES_KEPT]:
                shutil.rmtree(old, ignore_errors=True)
        os.utime(folder)
        return folder

    def empty_metrics_file(self) -> Path:
        path = self._slot() / "metrics.jsonl"
        path.write_bytes(b"")
        return path

    def remove(self) -> None:
        with FileLock(self._folder.parent / "sweep.lock"):
            shutil.rmtree(self._folder, ignore_errors=True)
            self._alive.release()

    def _slot(self) -> Path:
        folder = self._folder / f"slot-{os.getpid()}"
        folder.mkdir(exist_ok=True)
        return folder
