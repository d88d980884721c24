"""The artifact store in a local or shared folder."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from nasq._util.files import replacing
from nasq._util.locks import FileLock
from nasq.artifacts.base import STORE_ID_FILE, ArtifactStore, MissingError, Output, probe_key
from nasq.artifacts.layout import CHECKPOINTS, OUTPUT, AttemptFiles, AttemptId, LogPart
from nasq.errors import InputError


class FolderStore(ArtifactStore):
    """An artifact store that is a folder, into which trials write directly."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.shown = str(root)

    def ensure_id(self) -> str:
        self.probe()
        id_file = self.root / STORE_ID_FILE
        try:
            with FileLock(id_file):
                if not id_file.read_text():
                    id_file.write_text(f"folder-{secrets.token_hex(4)}")
                return id_file.read_text()
        except OSError as error:
            raise self._write_error(error) from None

    def probe(self) -> str | None:
        id_file, key = self.root / STORE_ID_FILE, probe_key()
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            (self.root / key).touch()  # empty, so that a worker can start on a full disk and wait for space
            self.read(key)
            self.remove([key])
            return (id_file.read_text() or None) if id_file in self.root.iterdir() else None
        except OSError as error:
            raise self._write_error(error) from None

    def _write_error(self, error: OSError) -> InputError:
        return InputError(f"cannot write to {self.root}: {error.strerror}; check NASQ_ARTIFACTS")

    def prepare(self, attempt: AttemptId, *, stray: bool, inherit_from: AttemptId | None) -> AttemptFiles:
        """Create the output and checkpoint folders for an attempt (one run of a trial), and return its paths.

        If the trial has run before, the folders start with the files of the previous attempt. Otherwise they
        start with a copy of the checkpoints of `inherit_from`, if that is given.

        The previous attempt's folders are renamed, so that its processes can no longer reach them by path.
        `stray` means that those processes may still be running and have files open, so the folders are copied
        instead.
        """
        files = AttemptFiles.under(self.root, attempt)
        files.log.parent.mkdir(parents=True, exist_ok=True)
        for name, folder in ((OUTPUT, files.output), (CHECKPOINTS, files.checkpoints)):
            earlier = attempt.number > 1 and self._newest(replace(attempt, number=attempt.number - 1), name)
            inherited = self._newest(inherit_from, name) if inherit_from and name == CHECKPOINTS else None
            if earlier and not stray:
                with suppress(FileNotFoundError):  # another rank has just moved it
                    earlier.rename(folder)
            elif (source := earlier or inherited) and not folder.is_dir():
                _copy_atomically(source, folder)
                if earlier:
                    shutil.rmtree(earlier, ignore_errors=True)
            folder.mkdir(exist_ok=True)
        return files

    def logs(self, job: str, trial: int) -> list[LogPart]:
        parts = []
        for key, entry in self._entries(job, trial):
            with suppress(FileNotFoundError):
                parts.append(LogPart.named(key, entry.stat().st_size))
        return sorted(filter(None, parts))

    def read(self, key: str, start: int = 0) -> bytes:
        try:
            with (self.root / key).open("rb") as file:
                file.seek(start)
                return file.read()
        except FileNotFoundError:
            raise MissingError(f"{self.root / key} is not there") from None

    def write(self, key: str, data: bytes) -> None:
        (path := self.root / key).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(data)

    def remove(self, keys: list[str]) -> None:
        for key in keys:
            (self.root / key).unlink(missing_ok=True)

    def download(self, attempt: AttemptId, saved: list[str], target: Path) -> None:
        source = self.root / attempt.folder / OUTPUT
        if not source.is_dir():
            raise MissingError(f"{source} is not there")
        try:
            shutil.copytree(source, target, dirs_exist_ok=True, ignore=_not_to_download)
        except shutil.Error as error:
            raise OSError(None, error.args[0][0][2]) from None

    def outputs(self, attempt: AttemptId, saved: list[str]) -> Iterator[Output]:
        source = self.root / attempt.folder / OUTPUT
        if not source.is_dir():
            raise MissingError(f"{source} is not there")
        for parent, folders, files in os.walk(source, followlinks=True):
            unwanted = _not_to_download(parent, folders + files)
            folders[:] = sorted(name for name in folders if name not in unwanted)
            for file in (Path(parent, name) for name in sorted(files) if name not in unwanted):
                with suppress(FileNotFoundError):
                    yield Output(
                        str(file.relative_to(source)), file.stat().st_size, partial(_read_chunks, file)
                    )

    def delete(self, job: str) -> None:
        _remove_tree(self.root / job)

    def _remove_all_but_logs(self, job: str, trial: int) -> None:
        for _, entry in self._entries(job, trial):
            if entry.is_dir():
                try:
                    os.rmdir(entry)  # noqa: PTH106
                except OSError:
                    _remove_tree(Path(entry))

    def _entries(self, job: str, trial: int) -> list[tuple[str, os.DirEntry[str]]]:
        """List the files and folders directly inside each of a trial's `attempt-N` folders.

        Each comes with its key, which is its path relative to the store's root.

        This runs for every trial, so it avoids `glob`, which is slow.
        """

        def listed(folder: str) -> list[os.DirEntry[str]]:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
                return list(entries)
            return []

        attempts = [each for each in listed(f"{self.root}/{job}/{trial}") if each.name.startswith("attempt-")]
        return [(f"{job}/{trial}/{a.name}/{entry.name}", entry) for a in attempts for entry in listed(a.path)]

    def _newest(self, last: AttemptId, name: str) -> Path | None:
        """Return the trial's most recent folder called `name`, or None if there is none.

        Each attempt (one run of the trial) has its own folders. The search goes backwards from the attempt
        `last`.
        """
        folders = (self.root / replace(last, number=n).folder / name for n in range(last.number, 0, -1))
        return next(filter(Path.is_dir, folders), None)


def _read_chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        yield from iter(partial(stream.read, 1 << 20), b"")


def _not_to_download(folder: str, names: list[str]) -> list[str]:
    """Return the names to skip in a download: broken links, links to an ancestor, sockets and pipes."""
    here = Path(folder).resolve()
    paths = (here / name for name in names)
    return [
        p.name for p in paths if not (p.is_file() or (p.is_dir() and not here.is_relative_to(p.resolve())))
    ]


def _copy_atomically(source: Path, target: Path) -> None:
    """Copy a folder atomically. If several ranks copy to the same target, the first to finish wins."""

    def copy(file: str, to: str) -> None:
        with suppress(FileNotFoundError):
            if Path(file).is_file():
                shutil.copy2(file, to)

    temporary = target.with_name(f"draft-{secrets.token_hex(4)}")
    try:
        shutil.copytree(source, temporary, symlinks=True, copy_function=copy)
        temporary.rename(target)
    except OSError as error:
        if not target.is_dir():  # copytree keeps only the text of its errors
            raise (
                OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) if "[Errno 28]" in str(error) else error
            ) from None
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _remove_tree(folder: Path) -> None:
    """Delete a folder, ignoring files that vanish meanwhile.

    A worker that cleans up a trial's files and a client that deletes the whole job may run at the same time.
    """

    def ignore_missing(*_: object) -> None:
        if not isinstance(error := sys.exception(), FileNotFoundError):
            raise error or OSError()

    if folder.is_symlink():
        folder.unlink(missing_ok=True)
    else:
        shutil.rmtree(folder, onerror=ignore_missing)
