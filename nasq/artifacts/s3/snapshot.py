"""Looking at a trial's folders, and copying them as of one moment while the trial goes on writing."""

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

import psutil

from nasq.artifacts.layout import FOLDERS, OUTPUT
from nasq.errors import NasqError

_PASSES = 4
_STILL_SECONDS = 3


@dataclass(frozen=True)
class Node:
    """Equal for as long as the thing is unchanged."""

    kind: Literal["file", "folder", "link"]
    link: str = ""
    inode: int = 0
    size: int = 0
    mode: int = 0
    modified: int = 0
    unfinished: bool = field(default=False, compare=False)
    """It was copied while it was open for writing."""

    @classmethod
    def of_file(cls, info: os.stat_result, unfinished: bool = False) -> "Node":
        return cls("file", "", info.st_ino, info.st_size, info.st_mode & 0o777, info.st_mtime_ns, unfinished)


Nodes = dict[str, Node]


def scan(root: Path) -> Nodes:
    return {path: node for name in FOLDERS for path, node in _walk(root, name, frozenset())}


def _walk(root: Path, folder: str, above: frozenset[Path]) -> Iterator[tuple[str, Node]]:
    """A link within the trial's folders stays one. A link from `output` to elsewhere is followed."""
    real, tops = (root / folder).resolve(), [root.resolve() / name for name in FOLDERS]
    children = []
    with suppress(FileNotFoundError, NotADirectoryError):
        children = [] if real in above else list(real.iterdir())
    for child in children:
        path = f"{folder}/{child.name}"
        with suppress(FileNotFoundError):
            info = child.lstat()
            if stat.S_ISLNK(info.st_mode):
                target = Path(os.path.realpath(child))
                if all(any(map(each.is_relative_to, tops)) for each in (target, real)):
                    yield path, Node("link", os.path.relpath(target, real))
                elif not folder.startswith(OUTPUT):
                    yield path, Node("link", str(child.readlink()))
                elif child.exists() and not real.is_relative_to(target):
                    info = child.stat()
            if stat.S_ISDIR(info.st_mode):
                yield path, Node("folder")
                yield from _walk(root, path, above | {real})
            elif stat.S_ISREG(info.st_mode):
                yield path, Node.of_file(info)


def snapshot(root: Path, known: Mapping[str, Node], staging: Path) -> tuple[Nodes, dict[str, Path]]:
    """The folders at one moment, and a copy of each file that differs from `known`.

    A file that is being written counts as it was before. Copying is repeated for what changed meanwhile.
    """
    copied: Nodes = {}
    copies: dict[str, Path] = {}
    moment, last_names = dict(known), None
    for _ in range(_PASSES):
        found, held = scan(root), {**known, **copied}
        changed = [path for path, node in found.items() if node.kind == "file" and node != held.get(path)]
        writing = open_for_writing() if changed else {}
        try:
            news = {
                path: taken
                for path in changed
                if (taken := _copy(root / path, found[path], held.get(path), writing, staging))
            }
        except FileNotFoundError:  # what took its place is not in this scan
            continue
        for path, (node, copy) in news.items():
            if path in copies:
                copies[path].unlink()
            copied[path], copies[path], held[path] = node, copy, node
        moment = {
            path: held[path] if node.kind == "file" else node
            for path, node in found.items()
            if node.kind != "file" or path in held
        }
        if moment == known or (not news and found.keys() == last_names):
            break
        last_names = found.keys()
    return moment, {path: copies[path] for path in moment if path in copies}


def _copy(
    path: Path, node: Node, before: Node | None, writing: dict[Path, str], staging: Path
) -> tuple[Node, Path] | None:
    """None if it is being written. One that stays open, such as a log, is taken once it has lain still."""
    unfinished = path.resolve() in writing
    is_still = time.time() - node.modified / 1e9 > _STILL_SECONDS
    spoils_nothing = before is None or before.unfinished or writing.get(path.resolve(), "").startswith("a")
    if unfinished and not (is_still and spoils_nothing):
        return None
    if shutil.disk_usage(staging).free < 2 * node.size:
        raise NasqError(f"the disk of {staging} is too full to copy {path.name} aside")
    copy = staging / secrets.token_hex(8)
    with path.open("rb") as source, copy.open("wb") as target:
        opened = Node.of_file(os.fstat(source.fileno()), unfinished)
        shutil.copyfileobj(source, target, 1 << 20)
        replaced = opened.inode != node.inode and path.resolve() not in open_for_writing()
        if (opened == node or replaced) and opened == Node.of_file(os.fstat(source.fileno())):
            return opened, copy
    copy.unlink()
    return None


def open_for_writing() -> dict[Path, str]:
    """With their modes, by any process below this one. Outside Linux, those open for reading count too."""
    modes: dict[Path, str] = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            opened = ((Path(file.path), getattr(file, "mode", "")) for file in process.open_files())
            modes |= {path: mode for path, mode in opened if mode != "r"}
    return modes
