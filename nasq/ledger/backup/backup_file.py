"""Write and read the file that holds a backup of the ledger.

The file is gzipped lines: a header as JSON, one line for each Redis key as `backup/lua/decode.lua` gives it,
and the SHA-256 of all the lines before.
"""

import gzip
import hashlib
import json
import os
import secrets
import zlib
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from nasq._util.files import replacing
from nasq.errors import InputError, NasqError
from nasq.job_code.credentials import BACKUP_START

_FILE_FORMAT = 1
_GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)


class BackupHeader(BaseModel):
    """What a backup holds, and the versions of its formats."""

    nasq_backup: int = _FILE_FORMAT
    """The version of the file's layout."""
    ledger_format: int
    taken_at: datetime
    jobs: int
    active_jobs: int
    trials: int
    marks: list[str] = []
    """What the Redis that it was taken from is known by; see `borrowing.py`. Empty before 0.3.0."""
    stores: list[str] = []
    """The ids of the artifact stores that its workers had."""


class Backup(NamedTuple):
    """The ledger at one moment."""

    header: BackupHeader
    entries: list[bytes]
    """One for each Redis key, with its name, type and value."""


def check_destination(path: Path) -> None:
    """Raise InputError unless `path` is new, empty or an earlier backup, and its folder exists."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not (path.is_file() and (not path.stat().st_size or _starts_as_backup(path))):
        raise InputError(f"{path} exists and is not a backup of nasq; give the name of a new file")


def write(path: Path, backup: Backup) -> None:
    """Write a file that only its owner can read. An earlier one is replaced once the new one is on disk."""
    lines = [backup.header.model_dump_json().encode(), *backup.entries]
    target = path.resolve()
    try:
        with replacing(target) as draft:
            draft.touch(0o600, exist_ok=False)
            with draft.open("wb") as file:
                file.write(gzip.compress(b"\n".join([*lines, _checksum(lines), b""]), compresslevel=3))
                file.flush()
                os.fsync(file.fileno())
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)  # or a power cut could undo the renaming
        finally:
            os.close(descriptor)
    except OSError as error:
        raise NasqError(f"cannot write {path}: {error.strerror}") from None


def write_new(folder: Path, backup: Backup) -> Path:
    """Write a backup under a name of its own in `folder`, which is created if needed. Return its path."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise NasqError(f"cannot create {folder}: {error.strerror}") from None
    header = backup.header
    name = f"format-{header.ledger_format}-{header.taken_at:%Y%m%dT%H%M%SZ}-{secrets.token_hex(2)}.gz"
    path = folder / name
    write(path, backup)
    return path


def read(path: Path) -> Backup:
    """Read a whole backup. Raise InputError if it is damaged, of a newer file format, or no backup at all."""
    try:
        if not _starts_as_backup(path):
            raise InputError(f"{path} is not a file that `nasq backup` wrote, or its start is damaged")
        with gzip.open(path) as file:
            lines = [line.removesuffix(b"\n") for line in file]
    except EOFError:
        raise InputError(f"{path} is damaged: its end is missing") from None
    except _GZIP_ERRORS:
        raise InputError(f"{path} is damaged: it does not match its checksum") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    try:
        version = json.loads(lines[0])["nasq_backup"]
    except ValueError:
        raise InputError(f"{path} is damaged: its header is not JSON") from None
    if version != _FILE_FORMAT:
        raise InputError(
            f"{path} has file format {version}, and this nasq reads up to format {_FILE_FORMAT}; upgrade nasq"
        )
    if lines.pop() != _checksum(lines):
        raise InputError(f"{path} is damaged: it does not match its checksum")
    return Backup(BackupHeader.model_validate_json(lines[0]), lines[1:])


def _starts_as_backup(path: Path) -> bool:
    try:
        with gzip.open(path) as file:
            return file.read(len(BACKUP_START)) == BACKUP_START
    except _GZIP_ERRORS:
        return False


def _checksum(lines: list[bytes]) -> bytes:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(line + b"\n")
    return digest.hexdigest().encode()
