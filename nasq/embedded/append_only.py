"""Repair the end of the embedded Redis's append-only file, and report damage that cannot be repaired.

That file lists the commands that Redis has run. Redis acknowledges a command only once it is on disk. So if a
power cut leaves part of a command or zeros at the end, cutting them off loses nothing that nasq relied on.
"""

import logging
import os
import re
import shlex
import tempfile
from pathlib import Path
from typing import NamedTuple

from nasq.errors import NasqError

log = logging.getLogger(__name__)

_FILES = "appendonlydir"
_COUNT, _LENGTH = re.compile(rb"\*([1-9]\d{0,9})\r\n"), re.compile(rb"\$(\d{1,10})\r\n")
_UNFINISHED_LINE = re.compile(rb"([*$]\d*\r?)?")
_NEXT_COMMAND = re.compile(rb"\r\n\*\d+\r\n\$\d+\r\n[A-Za-z]+\r\n")


class Damage(NamedTuple):
    """Where an append-only file stops being valid."""

    valid_bytes: int
    """The length of the whole commands and transactions before the damage."""
    only_the_end: bool
    """Whether they are followed by nothing but an unfinished command or transaction, and zeros."""


def find_damage(data: bytes) -> Damage | None:
    """Check the contents of an append-only file. Return None if all of it is valid."""
    text = data.rstrip(b"\0")
    valid = at = 0
    in_transaction = False
    while at < len(text):
        count = _COUNT.match(text, at)
        if not count:
            return Damage(valid, bool(_UNFINISHED_LINE.fullmatch(text, at)))
        at = count.end()
        for index in range(int(count[1])):
            length = _LENGTH.match(text, at)
            if not length:
                return Damage(valid, bool(_UNFINISHED_LINE.fullmatch(text, at)))
            start, at = length.end(), length.end() + int(length[1]) + 2
            if at > len(text):  # with more commands after it, it is the length that is wrong
                return Damage(valid, not _NEXT_COMMAND.search(text, start))
            if text[at - 2 : at] != b"\r\n":
                return Damage(valid, False)
            if index == 0:
                name = text[start : at - 2].upper()
                if name in (b"MULTI", b"EXEC"):
                    in_transaction = name == b"MULTI"
        if not in_transaction:
            valid = at
    if valid < len(data):
        return Damage(valid, True)
    return None


def ends_in_zeros(folder: Path) -> bool:
    """Return whether the newest append-only file of the Redis in `folder` ends in a zero byte."""
    path = _newest_file(folder)
    if not path:
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1, 0))
        return file.read() == b"\0"


def repair(folder: Path) -> bool:
    """Cut off a damaged end of the newest append-only file, keep a copy of that end, and log a warning.

    Return whether there was one. Raise NasqError, and change nothing, if the file has any other damage.
    Redis must not be running.
    """
    path = _newest_file(folder)
    if not path:
        return False
    data = path.read_bytes()
    damage = find_damage(data)
    if not damage:
        return False
    if not damage.only_the_end:
        raise damage_error(
            folder,
            f"{path} is not valid after byte {damage.valid_bytes:,} of {len(data):,}",
            f"Without a backup, copy that folder to a safe place, and give up all changes after the damage "
            f"with: truncate -s {damage.valid_bytes} {shlex.quote(str(path))}",
        )
    descriptor, copy = tempfile.mkstemp(prefix="cut-off-", suffix=".aof", dir=folder)
    with os.fdopen(descriptor, "wb") as file:
        file.write(data[damage.valid_bytes :])
        file.flush()
        os.fsync(descriptor)
    os.truncate(path, damage.valid_bytes)
    log.warning(
        "Warning: the embedded store ended in an unfinished write, as after a power cut. "
        "Its last %d bytes were moved to %s, and everything before them is kept",
        len(data) - damage.valid_bytes,
        copy,
    )
    return True


def damage_error(folder: Path, cause: str, *more_advice: str) -> NasqError:
    """Return the error for files of the Redis in `folder` that cannot be repaired. It says what to do."""
    lines = (
        f"the embedded store is damaged, and was left as it is: {cause}.",
        f"To go back to a backup, move {folder / _FILES} elsewhere and run: nasq restore --local FILE",
        *more_advice,
    )
    return NasqError("\n".join(lines))


def _newest_file(folder: Path) -> Path | None:
    """Return the file to which Redis appends: the last incremental one in its manifest, if that exists."""
    manifest = folder / _FILES / "appendonly.aof.manifest"
    if not manifest.exists():
        return None
    text = manifest.read_text(errors="replace")
    names: list[str] = re.findall(r"^file ([\w.]+) seq \d+ type i\b", text, re.MULTILINE)
    if not names:
        return None
    path = folder / _FILES / names[-1]
    if not path.exists():
        return None
    return path
