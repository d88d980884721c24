"""A worker's scratch folder under NASQ_HOME."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import psutil

from nasq._util.files import try_remove_tree
from nasq._util.locks import FileLock
from nasq.artifacts.layout import AttemptId
from nasq.artifacts.reuse import has_process
from nasq.job_code.bundle import unpack

_MAX_CODE_COPIES = 8


class Workspace:
    """A worker's scratch folder, with a subfolder for each slot.

    The constructor also deletes the folders of workers that were killed.
    """

    def __init__(self, home: Path, worker: str) -> None:
        all_workers = home / "work"
        all_workers.mkdir(parents=True, exist_ok=True)
        self.folder = all_workers / worker
        self._copies: dict[Path, tuple[Path, dict[str, int]]] = {}  # per pool process; oldest first
        self._alive = FileLock(self.folder / "alive.lock")
        self.killed: set[str] = set()
        """The ids of the workers whose folders the constructor has deleted."""
        with self._sweep_lock():
            for other in filter(Path.is_dir, all_workers.iterdir()):
                if FileLock(other / "alive.lock").is_free():  # left by a worker that was killed
                    self.killed.add(other.name)
                    try_remove_tree(other)
            self.folder.mkdir(mode=0o700)
            self._alive.acquire()
        self.runtime = link_runtime(self.folder)

    def code(self, digest: str, fetch: Callable[[], bytes]) -> Path:
        """Return the folder with this pool process's unpacked copy of a job's code.

        `digest` identifies the zip file of the code (the bundle), and `fetch` downloads it if it is not
        cached. It is unpacked again if the last trial changed anything in the folder.
        """
        home = self.slot_folder() / digest[:16]
        archive = home / "bundle.zip"
        folder, as_unpacked = self._copies.pop(home, (home / "code", None))
        if as_unpacked is None:
            home.mkdir(parents=True, exist_ok=True)
            archive.write_bytes(fetch())
        if as_unpacked is None or as_unpacked != _contents(folder):
            try_remove_tree(folder)
            if folder.exists():  # a trial left undeletable files; a new path also costs a new fork server
                folder = home / f"code-{secrets.token_hex(4)}"
            unpack(archive.read_bytes(), folder)
            as_unpacked = _contents(folder)
        self._copies[home] = (folder, as_unpacked)
        while len(self._copies) > _MAX_CODE_COPIES:
            oldest = next(iter(self._copies))
            del self._copies[oldest]
            try_remove_tree(oldest)
        return folder

    def metrics_file(self) -> Path:
        """Return the path of this slot's metrics file, which each attempt empties before it launches."""
        return self.slot_folder() / "metrics.jsonl"

    def in_own_folder(self, name: str) -> Path:
        """Return a path for one of this slot's files, in a folder that a container may see whole."""
        folder = self.slot_folder() / f"{name}.d"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name

    def attempt_folder(self) -> Path:
        """Return a new path for an attempt's files, which no earlier attempt can be writing to."""
        return self.slot_folder() / f"attempt-{secrets.token_hex(4)}"

    @contextmanager
    def trial_folder(self, attempt: AttemptId, stray: bool) -> Iterator[Path | None]:
        """Yield a path for a rank's files that is the same in each attempt, and then delete them.

        Yield None if an earlier attempt on this machine may still write there. `stray` means that its
        processes may have outlived their worker.
        """
        home = self.folder.with_name(f"trial-{attempt.job}-{attempt.trial}-{attempt.rank}")
        folder, alive = home / replace(attempt, number=1).folder, FileLock(home / "alive.lock")
        with self._sweep_lock():
            home.mkdir(mode=0o700, exist_ok=True)
            is_own = not (stray and has_process(folder)) and alive.acquire(wait=False)
        try:
            if is_own:
                try_remove_tree(home / attempt.job)
            if is_own and not folder.exists():
                yield folder
            else:
                yield None
        finally:
            if is_own:
                try_remove_tree(home / attempt.job)
                with self._sweep_lock():
                    try_remove_tree(home)
                    alive.release()

    def scratch_folder(self) -> Path:
        """Return a path for an attempt's temporary files, without creating the folder.

        Most attempts never create it. If one does, the next call deletes it.
        """
        folder = self.slot_folder() / "scratch"
        if folder.exists():
            try_remove_tree(folder)
            if folder.exists():
                return self.attempt_folder()
        return folder

    def remove(self) -> None:
        with self._sweep_lock():
            try_remove_tree(self.folder)
            self._alive.release()

    def sweep(self) -> None:
        """Delete the folders of pool processes that were killed."""
        for slot in self.folder.glob("slot-*"):
            if not psutil.pid_exists(int(slot.name.removeprefix("slot-"))):
                try_remove_tree(slot)
        lock = self._sweep_lock()
        if lock.acquire(wait=False):
            try:
                for trial in self.folder.parent.glob("trial-*"):
                    if FileLock(trial / "alive.lock").is_free():
                        try_remove_tree(trial)
            finally:
                lock.release()

    def _sweep_lock(self) -> FileLock:
        return FileLock(self.folder.parent / "sweep.lock")

    def slot_folder(self) -> Path:
        """Return the folder of this pool process, which holds its copies of code and its temporary files."""
        return _slot_folder(self.folder, os.getpid())


@cache
def _slot_folder(workspace: Path, pid: int) -> Path:
    return workspace / f"slot-{pid}"


def link_runtime(parent: Path) -> Path:
    """Make a folder for a trial's PYTHONPATH, which gives it `import nasq` and no other library."""
    runtime = parent / "runtime"
    runtime.mkdir()
    (runtime / "nasq").symlink_to(Path(__file__).parents[2], target_is_directory=True)
    return runtime


def _contents(folder: Path) -> dict[str, int]:
    """Return every path under a folder, with each folder's mode and the time of each file's last change.

    Bytecode is left out, so that it can stay and start trials sooner.
    """
    contents: dict[str, int] = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        folder_paths = [f"{parent}/{name}" for name in ["", *folders]]
        file_paths = [f"{parent}/{name}" for name in files]
        with suppress(PermissionError):  # the paths that are then missing count as a change
            contents |= {path: os.lstat(path).st_mode for path in folder_paths}
            contents |= {path: os.lstat(path).st_ctime_ns for path in file_paths}
    return contents
