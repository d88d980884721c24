"""Replace an earlier download in a user's folder by a new one, and leave all else there alone.

Each download has a marker file, which lists its files and their digests, to tell them from the user's own.
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from nasq._util.files import replacing, try_remove_tree
from nasq.artifacts.destination import FOLDER, Digests, make_folders
from nasq.errors import InputError

MARKER = "nasq.json"
STAGING = ".nasq-download"
"""The folder inside the destination in which a download is put together."""

_MARKER_OF_TRIAL = "nasq.json.of-trial"


def downloaded_paths(folder: Path) -> set[Path]:
    """Return the files and folders that a download has put in a folder, with its marker."""
    listed = _read_marker(folder)
    if listed is None:
        return set()
    return {folder / name for name in (MARKER, *_names_inside(*listed))}


def other_names(folder: Path) -> list[str]:
    """Return the sorted names directly in `folder` that its download has not put there."""
    files, _ = _read_marker(folder) or ({}, {})
    return sorted(path.name for path in folder.iterdir() if path.name not in files and path.name != MARKER)


@contextmanager
def staging_folder(target: Path) -> Iterator[Path]:
    """Yield a path in `target` for `replace_download`, while no other download to that folder runs."""
    is_new = not target.exists()
    target.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(target, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        try_remove_tree(target / STAGING)  # of a download that was killed
        yield target / STAGING / "new"
    finally:
        try_remove_tree(target / STAGING)
        if is_new:
            with suppress(OSError):  # unless the download has failed, it is not empty
                target.rmdir()
        os.close(descriptor)


def replace_download(target: Path, staged: Path, digests: Digests, about: Mapping[str, Any]) -> None:
    """Move the files in `staged` into `target`, in place of an earlier download's.

    `digests` lists all that is in `staged`, and `about` is for the marker. Raises InputError, and changes
    nothing, if a file that the user has written or changed would be lost.
    """
    if os.path.lexists(staged / MARKER):
        (staged / MARKER).rename(staged / _MARKER_OF_TRIAL)
        digests = {path.relative_to(staged).as_posix(): _digest(path) for path in staged.rglob("*")}
    new = dict(sorted(digests.items()))
    old = _earlier_download(target)
    for name in list(_in_existing_folders(target, new)):
        if not _is_to_be_written(target, name, new[name], old):
            del new[name]
    marker_before = None
    if (target / MARKER).exists():
        marker_before = (target / MARKER).read_bytes()
    moves: list[tuple[Path, Path]] = []
    try:
        # If this process is killed from here on, the next download must still know the files of both.
        _write_marker(target, {"unfinished": True, "files": new, "replaced": old})
        _exchange(target, staged, old, new, moves)
        _write_marker(target, {**about, "files": new})
    except BaseException:
        _undo(moves)
        (target / MARKER).unlink(missing_ok=True)
        if marker_before:
            (target / MARKER).write_bytes(marker_before)
        raise


def _earlier_download(target: Path) -> Digests:
    """Return what is left of the earlier download. Raise InputError if the user has changed a file of it."""
    listed = _read_marker(target)
    if listed is None and os.path.lexists(target / MARKER):
        raise _in_the_way(target, MARKER)
    files, replaced = listed or ({}, {})
    present: Digests = {}
    for name in _names_inside(files, replaced):
        path = target / name
        if path.exists() and not _passes_a_link(target, name):
            present[name] = _digest(path)
            if present[name] not in (files.get(name), replaced.get(name)):
                raise InputError(
                    f"cannot download to {target}: its {name} has been changed since it was downloaded, and "
                    "would be lost; move it away, or give a new folder"
                )
    return present


def _in_existing_folders(target: Path, names: Iterable[str]) -> Iterator[str]:
    """Yield the paths whose folders are in `target`. Each folder is looked for only once."""
    exists = cache(lambda folder: os.path.lexists(target / folder))
    return (name for name in names if exists(name.rpartition("/")[0]))


def _is_to_be_written(target: Path, name: str, digest: str, old: Digests) -> bool:
    """Return False if the user already has this very file or folder. Raise if another is in its way."""
    path = target / name
    if name in old and old[name] == FOLDER and digest != FOLDER:
        for inner in (each.relative_to(target).as_posix() for each in path.rglob("*")):
            if inner not in old:
                raise _in_the_way(target, inner)
    if name in old or not os.path.lexists(path):
        return True
    if path.is_symlink() or _digest(path) != digest:
        raise _in_the_way(target, name)
    return False


def _exchange(target: Path, staged: Path, old: Digests, new: Digests, moves: list[tuple[Path, Path]]) -> None:
    """Move all old files out and then all new ones in, so that the two are never mixed. Note each move."""
    aside = staged.with_name("old")
    aside.mkdir()
    make_folders(target, (name for name in old if old[name] == FOLDER))  # they may have been made read-only

    def move(source: Path, destination: Path) -> None:
        moves.append((source, destination))
        source.rename(destination)

    for number, name in enumerate(sorted(old, reverse=True)):
        if old[name] != FOLDER or not any((target / name).iterdir()):
            move(target / name, aside / str(number))
    for name in list(_in_existing_folders(target, new)):  # the others come with their folders
        if not (target / name).exists():
            move(staged / name, target / name)


def _undo(moves: list[tuple[Path, Path]]) -> None:
    for source, destination in reversed(moves):
        if not source.exists():
            destination.rename(source)


def _read_marker(folder: Path) -> tuple[Digests, Digests] | None:
    """Return a download's files, and those that it was replacing if it was killed. None if there is none."""
    try:
        marker = json.loads((folder / MARKER).read_bytes())
        if marker["nasq_download"] == 1:
            return {**marker["files"]}, {**marker.get("replaced", {})}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return None


def _names_inside(files: Digests, replaced: Digests) -> list[str]:
    """Return the sorted paths in a marker, but for any that could lead out of its folder."""
    return sorted(name for name in files | replaced if {"", ".", ".."}.isdisjoint(name.split("/")))


def _write_marker(target: Path, fields: Mapping[str, Any]) -> None:
    """Write a line for each field, and for each file. With `indent`, json would use its slow encoder."""
    lines = []
    for name, value in {"nasq_download": 1, **fields}.items():
        between = ",\n    " if name == "files" else ", "
        lines.append(f'  "{name}": {json.dumps(value, separators=(between, ": "))}')
    with replacing(target / MARKER) as draft:
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _passes_a_link(target: Path, name: str) -> bool:
    return (target / name).resolve() != target.resolve() / name


def _digest(path: Path) -> str:
    if path.is_dir():
        return FOLDER
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _in_the_way(target: Path, name: str) -> InputError:
    return InputError(
        f"cannot download to {target}: its {name} would be overwritten, and is not from a download that nasq "
        "knows of; move it away, or give a new folder"
    )
