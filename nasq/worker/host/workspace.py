"""A worker's scratch folder under NASQ_HOME."""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from nasq._util.files import try_remove_tree
from nasq._util.locks import FileLock
from nasq.artifacts.bundle import unpack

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
        with FileLock(all_workers / "sweep.lock"):
            for other in filter(Path.is_dir, all_workers.iterdir()):
                if FileLock(other / "alive.lock").is_free():  # left by a worker that was killed
                    try_remove_tree(other)
            self.folder.mkdir(mode=0o700)
            self._alive.acquire()
        # On a trial's PYTHONPATH this gives any interpreter `import nasq`, and no other library.
        self.runtime = self.folder / "runtime"
        self.runtime.mkdir()
        (self.runtime / "nasq").symlink_to(Path(__file__).parents[2], target_is_directory=True)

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
        for old in list(self._copies)[:-_MAX_CODE_COPIES]:
            del self._copies[old]
            try_remove_tree(old)
        return folder

    def metrics_file(self) -> Path:
        """Return the path of this slot's metrics file, which each attempt empties before it launches."""
        return self.slot_folder() / "metrics.jsonl"

    def attempt_folder(self) -> Path:
        """Return a new path for an attempt's files, which no earlier attempt can be writing to."""
        return self.slot_folder() / f"attempt-{secrets.token_hex(4)}"

    def scratch_folder(self) -> Path:
        """Return a path for an attempt's temporary files, without creating the folder.

        Most attempts never create it. If one does, the next call deletes it.
        """
        if (folder := self.slot_folder() / "scratch").exists():
            try_remove_tree(folder)
        return folder if not folder.exists() else self.attempt_folder()

    def remove(self) -> None:
        with FileLock(self.folder.parent / "sweep.lock"):
            try_remove_tree(self.folder)
            self._alive.release()

    def sweep(self) -> None:
        """Delete the folders of pool processes that were killed."""
        for slot in self.folder.glob("slot-*"):
            if not psutil.pid_exists(int(slot.name.removeprefix("slot-"))):
                try_remove_tree(slot)

    def slot_folder(self) -> Path:
        """Return the folder of this pool process, which holds its copies of code and its temporary files."""
        return self.folder / f"slot-{os.getpid()}"


def _contents(folder: Path) -> dict[str, int]:
    """Return every path under a folder, with each folder's mode and the time of each file's last change.

    Bytecode is left out, so that it can stay and start trials sooner.
    """
    contents: dict[str, int] = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        with suppress(PermissionError):  # the paths that are then missing count as a change
            contents |= {(path := f"{parent}/{name}"): os.lstat(path).st_mode for name in ["", *folders]}
            contents |= {(path := f"{parent}/{name}"): os.lstat(path).st_ctime_ns for name in files}
    return contents
