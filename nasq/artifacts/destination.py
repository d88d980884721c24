"""Create the folders and the files into which a trial's are copied."""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

FOLDER = "folder"
"""Stands for the digest of a folder."""

Digests = dict[str, str]
"""The SHA-256 of files, by their paths below one folder."""


def make_folders(root: Path, paths: Iterable[str]) -> Digests:
    """Create `root`, and the folders at `paths` below it. Those of `paths` that exist are made writable."""
    root.mkdir(parents=True, exist_ok=True)
    made = dict.fromkeys(sorted(paths), FOLDER)
    for folder in (root / path for path in made):
        folder.mkdir(parents=True, exist_ok=True)
        mode = stat.S_IMODE(folder.stat().st_mode)
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            folder.chmod(mode | stat.S_IRWXU)
    return made


def write_file(path: str, pieces: Iterable[bytes | memoryview], mode: int, modified: int) -> str:
    """Write a file that its owner may read and write, and return its SHA-256. `modified` is in nanoseconds.

    It uses a plain descriptor, since a file object takes longer to make than a small file does to write.
    """
    digest = hashlib.sha256()
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
    try:
        for piece in pieces:
            digest.update(piece)
            while piece:
                piece = piece[os.write(file, piece) :]
        os.fchmod(file, mode & 0o777 | 0o600)
        os.utime(file, ns=(modified, modified))
    finally:
        os.close(file)
    return digest.hexdigest()
