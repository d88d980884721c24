"""Watch the files from which a running trial would resume."""

import math
import re
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from nasq.guard.own_processes import open_for_writing

_MOST_WATCHED_FILES = 2000
_MOST_TIME_SPENT_LOOKING = 0.05
_LOG = re.compile(r"\.(log|csv|jsonl)$|tfevents")
"""Files that grow all through a training, and so say nothing of when it was saved."""


class CheckpointFiles:
    """The files in `folders`, other than logs. Their times may be by another machine's clock."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._seen: int | None = None
        self._looked_at, self._look_seconds = -math.inf, 0.0
        self.has_files = False
        self.have_changed()

    def may_look(self, pause: float) -> bool:
        """Return whether `pause` has passed since the last look, or more if looking is slow."""
        pause = max(pause, self._look_seconds / _MOST_TIME_SPENT_LOOKING)
        return time.monotonic() - self._looked_at >= pause

    def have_changed(self) -> bool:
        """Look at the files, and return whether they have changed since the last look."""
        started, found = time.monotonic(), set()
        paths = chain.from_iterable(islice(each.rglob("*"), _MOST_WATCHED_FILES) for each in self._folders)
        with suppress(OSError):  # a file has just been removed, which is a change too
            for path in paths:
                status = path.lstat()
                if not stat.S_ISDIR(status.st_mode) and not _LOG.search(path.name):
                    found.add((path, status.st_ino, status.st_size, status.st_mtime_ns))
        before, self._seen, self.has_files = self._seen, hash(frozenset(found)), bool(found)
        self._looked_at = time.monotonic()
        self._look_seconds = self._looked_at - started
        return self._seen != before

    def are_being_written(self) -> bool:
        """Return whether the trial has one of the files open for writing, other than to append."""
        folders = [each.resolve() for each in self._folders]
        for path, mode in open_for_writing().items():
            is_log = mode.startswith("a") or _LOG.search(path.name)
            if not is_log and any(map(path.is_relative_to, folders)):
                return True
        return False
