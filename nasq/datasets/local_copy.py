"""A machine's read-only copy of some data, and the check that it is as it was fetched.

The check reads no content. Every finished file has the same time, which any write changes. So the names,
modes, sizes and times tell whether the copy is intact, and one number, its signature, stands for them all.
"""

import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from nasq._util.files import replacing
from nasq.datasets.manifest import Entry

FINISHED_NS = 946_684_800 * 10**9
"""The time of each finished file: the year 2000, since ZIP cannot store 1970."""
MODES = {"folder": stat.S_IFDIR | 0o555, "file": stat.S_IFREG | 0o444, "executable": stat.S_IFREG | 0o555}

_ENTRIES_BETWEEN_PAUSES = 1000

State = tuple[int, int, bool]
"""A mode, a size, and whether the time is that of a finished file."""


def expected_state(entry: Entry) -> State:
    return MODES[entry.kind], entry.size, True


def state_of(info: os.stat_result) -> State:
    if stat.S_ISDIR(info.st_mode):
        return info.st_mode & ~stat.S_ISGID, 0, True  # a folder may inherit that bit
    return info.st_mode, info.st_size, info.st_mtime_ns == FINISHED_NS


def signature_of(path: str, state: State) -> int:
    """Return a number for one file or folder. A copy's signature is the sum of these."""
    return int.from_bytes(hashlib.blake2b(os.fsencode(f"{path}{state}"), digest_size=8).digest())


class LocalCopy:
    """The copy in a folder of the cache. Its files are in a subfolder, apart from nasq's own."""

    def __init__(self, folder: Path) -> None:
        self.root = folder / "files"
        self._record = folder / "fetched.json"

    def was_finished(self) -> bool:
        return self._record.exists()

    def mark_finished(self, single_file: str | None, signature: int) -> None:
        with replacing(self._record) as draft:
            draft.write_text(json.dumps({"path": single_file or "", "signature": signature}))

    def path(self) -> Path:
        """Return what trials get of a finished copy: the folder, or the single file."""
        return self.root / str(json.loads(self._record.read_bytes())["path"])

    def is_intact(self, pause: Callable[[], None]) -> bool:
        """Return whether the copy is finished and unchanged. See `signature`."""
        try:
            return bool(json.loads(self._record.read_bytes())["signature"] == self.signature(pause))
        except (OSError, ValueError):
            return False

    def signature(self, pause: Callable[[], None]) -> int:
        """Look at every file, and call `pause` now and then."""
        signature = signature_of("", state_of(self.root.lstat()))
        for count, (path, info) in enumerate(self.scan(), 1):
            signature += signature_of(path, state_of(info))
            if count % _ENTRIES_BETWEEN_PAUSES == 0:
                pause()
        return signature

    def scan(self) -> Iterator[tuple[str, os.stat_result]]:
        """Yield what is there, in the order of a manifest. The caller may delete what it has just got."""
        pending = self._names_last_first("")
        while pending:
            path = pending.pop()
            info = os.lstat(f"{self.root}/{path}")
            yield path, info
            if stat.S_ISDIR(info.st_mode):
                with suppress(FileNotFoundError):
                    pending += self._names_last_first(f"{path}/")

    def _names_last_first(self, prefix: str) -> list[str]:
        names = os.listdir(f"{self.root}/{prefix}")  # noqa: PTH208
        return sorted((prefix + name for name in names), reverse=True)
