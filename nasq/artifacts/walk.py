"""Walk a folder through its symbolic links, and end even if folders link to each other. Does no I/O."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

Kind = Literal["file", "folder", "unfollowed"]
"""`unfollowed` is a link that leads to nothing, or to a place that must not be read."""


class Item(NamedTuple):
    """One name in a folder."""

    name: str
    real: str
    """The item's path. For a link, this is the path that it leads to."""
    kind: Kind
    is_link: bool = False


def walk(
    root: str, children: Callable[[str], Iterable[Item]], above: tuple[str, ...] = ()
) -> Iterator[tuple[str, Item]]:
    """Yield everything below the folder `root`, each folder before its content, with paths relative to it.

    `children` lists a folder. A link to a folder is skipped if it leads back to a folder on the way to it, or
    to one in `above`. Once the walk has gone through a link, it enters each folder through one more link at
    most.
    """
    folders: deque[tuple[str, tuple[str, ...], set[str] | None]] = deque([("", (*above, root), None)])
    while folders:
        prefix, way, followed = folders.popleft()
        for item in children(way[-1]):
            if item.kind == "folder":
                below = followed
                if item.is_link:
                    if below is None:
                        below = set()
                    if item.real in below or any(is_within(folder, item.real) for folder in way):
                        continue
                    below.add(item.real)
                folders.append((f"{prefix}{item.name}/", (*way, item.real), below))
            yield prefix + item.name, item


def is_within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or lies below it."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
