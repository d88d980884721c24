"""Replace files atomically, and delete folders whatever permissions their owner has set on them."""

import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an unused path beside `path`. What the block creates there then replaces `path` atomically."""
    draft = path.with_name(f".nasq-{secrets.token_hex(4)}")
    try:
        yield draft
        draft.replace(path)
    except BaseException:
        try_remove_tree(draft)
        raise


def grant_access(root: Path) -> list[Path]:
    """Let the owner read all files and change all folders at and below `root`. Return the links found there.

    Links are not followed. Paths that vanish meanwhile, or that belong to another user, are skipped.
    """
    links, paths = [], [root]
    while paths:
        path = paths.pop()
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                needed = stat.S_IRWXU
            else:
                needed = stat.S_IRUSR
            if stat.S_ISLNK(mode):
                links.append(path)
            elif mode & needed != needed:
                with suppress(PermissionError):
                    path.chmod(stat.S_IMODE(mode) | needed)
            if stat.S_ISDIR(mode):
                paths += path.iterdir()
    return sorted(links)


def remove_tree(path: Path) -> None:
    """Delete a folder, a file or a link, even with read-only or unreadable folders in it.

    Paths that are missing or vanish meanwhile are ignored, so several processes may delete one folder at
    once. If something cannot be deleted, the rest still is, and the first OSError is then raised.
    """
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    elif _remove_folder(path):
        grant_access(path)
        errors = _remove_folder(path)
        if errors:
            raise errors[0]


def try_remove_tree(path: Path) -> None:
    """Delete what can be deleted of a folder, a file or a link, and ignore errors."""
    with suppress(OSError):
        remove_tree(path)


def _remove_folder(folder: Path) -> list[OSError]:
    """Delete what the permissions allow, and return the errors, each with its file's whole path."""
    errors = []

    def note(_function: object, path: str, _error: object) -> None:
        error = sys.exception()
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            errors.append(OSError(error.errno, error.strerror, os.fspath(path)))

    shutil.rmtree(folder, onerror=note)
    return errors


def has_files(folder: Path) -> bool:
    """Return whether there is a file or a link anywhere below a folder."""
    for parent, folders, files in os.walk(folder):
        if files or any(Path(parent, name).is_symlink() for name in folders):
            return True
    return False


def is_empty_folder(path: Path) -> bool:
    """Return whether a path is an empty folder that its owner may use, and no link to one."""
    try:
        mode = path.lstat().st_mode
        return stat.S_ISDIR(mode) and mode & stat.S_IRWXU == stat.S_IRWXU and not any(path.iterdir())
    except OSError:
        return False
