"""Scan a trial's folders, and take a consistent copy of them while the trial keeps writing."""

import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nasq.artifacts.layout import FOLDERS
from nasq.errors import NasqError
from nasq.guard.own_processes import open_for_writing

_PASSES = 4
_PASSES_WHILE_NAMES_CHANGE = 12
_IDLE_SECONDS = 3
"""A file that is open for writing can be copied once it has been unchanged for this long."""


@dataclass(frozen=True)
class Node:
    """The state of a local file, folder or link. Two nodes are equal if the path has not changed."""

    kind: Literal["file", "folder", "link"]
    link: str = ""
    inode: int = 0
    size: int = 0
    mode: int = 0
    modified: int = 0
    unfinished: bool = field(default=False, compare=False)
    """Whether the file was open for writing when it was copied."""

    @classmethod
    def of_file(cls, info: os.stat_result, unfinished: bool = False) -> "Node":
        return cls("file", "", info.st_ino, info.st_size, info.st_mode & 0o777, info.st_mtime_ns, unfinished)


Nodes = dict[str, Node]


def scan(root: Path) -> Nodes:
    """Return the state of everything in an attempt's `output` and `checkpoints` folders, by path."""
    return {path: node for name in FOLDERS for path, node in _walk(root.resolve(), name)}


def _walk(root: Path, folder: str) -> Iterator[tuple[str, Node]]:
    """Yield the path and the state of everything in a folder, recursively, except for what cannot be read.

    Links are not followed. One that leads to another place in the trial's folders is given as relative.
    """
    children = []
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        children = list((root / folder).iterdir())
    for child in children:
        path = f"{folder}/{child.name}"
        with suppress(FileNotFoundError, PermissionError):
            info = child.lstat()
            if stat.S_ISLNK(info.st_mode):
                target = Path(os.path.realpath(child))
                if any(target.is_relative_to(root / name) for name in FOLDERS):
                    yield path, Node("link", os.path.relpath(target, child.parent))
                else:
                    yield path, Node("link", str(child.readlink()))
            elif stat.S_ISDIR(info.st_mode):
                yield path, Node("folder")
                yield from _walk(root, path)
            elif stat.S_ISREG(info.st_mode):
                yield path, Node.of_file(info)


def snapshot(root: Path, known: Mapping[str, Node], staging: Path) -> tuple[Nodes, dict[str, Path]]:
    """Return the state of the folders at one moment, and a copy of each file that differs from `known`.

    The copies are made in `staging`. A file that is being written keeps its previous state. Files that change
    during the copying are copied again, for a limited number of passes.
    """
    copied: Nodes = {}
    copies: dict[str, Path] = {}
    state, last_names = dict(known), None
    for count in range(1, _PASSES_WHILE_NAMES_CHANGE + 1):
        found, latest = scan(root), {**known, **copied}
        changed = [path for path, node in found.items() if node.kind == "file" and node != latest.get(path)]
        writing = {}
        if changed:
            writing = open_for_writing()
        new_copies = {}
        try:
            for path in changed:
                taken = _copy(root / path, found[path], latest.get(path), writing, staging)
                if taken:
                    new_copies[path] = taken
        except FileNotFoundError:  # the file that replaced it is missing from this scan, so scan again
            state = dict(known)
            continue
        for path, (node, copy) in new_copies.items():
            if path in copies:
                copies[path].unlink()
            copied[path], copies[path], latest[path] = node, copy, node
        state = {}
        for path, node in found.items():
            if node.kind != "file":
                state[path] = node
            elif path in latest:
                state[path] = latest[path]
        if state == known or (not new_copies and found.keys() == last_names):
            break
        # A copy can be newer than the scan, and refer to a file that the scan did not see or did not copy.
        if count >= _PASSES and scan(root).keys() == found.keys() and found.keys() == last_names:
            break
        last_names = found.keys()
    return state, {path: copies[path] for path in state if path in copies}


def _copy(
    path: Path, node: Node, before: Node | None, writing: dict[Path, str], staging: Path
) -> tuple[Node, Path] | None:
    """Copy a file to `staging`, and return its state and the copy. Return None if it is being written.

    A file that stays open, such as a log, is copied once it has been unchanged for a while, unless the copy
    would replace a complete version with a partly rewritten one. An unreadable file is not copied.
    """
    unfinished = path.resolve() in writing
    is_idle = time.time() - node.modified / 1e9 > _IDLE_SECONDS
    loses_nothing = before is None or before.unfinished or writing.get(path.resolve(), "").startswith("a")
    if (unfinished and not (is_idle and loses_nothing)) or not (node.mode & stat.S_IRUSR):
        return None
    if shutil.disk_usage(staging).free < 2 * node.size:
        raise NasqError(f"the disk of {staging} is too full for a temporary copy of {path.name}")
    copy = staging / secrets.token_hex(8)
    with path.open("rb") as source, copy.open("wb") as target:
        opened = Node.of_file(os.fstat(source.fileno()), unfinished)
        shutil.copyfileobj(source, target, 1 << 20)
        replaced = opened.inode != node.inode and path.resolve() not in open_for_writing()
        if (opened == node or replaced) and opened == Node.of_file(os.fstat(source.fileno())):
            return opened, copy
    copy.unlink()
    return None
