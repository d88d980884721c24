"""Keeping a copy in S3 of what one rank of an attempt writes to its worker's disk."""

import re
import shutil
from collections.abc import Callable, Collection
from itertools import count
from pathlib import Path

from nasq.artifacts.folder import FolderStore
from nasq.artifacts.layout import CHECKPOINTS, FOLDERS, Attempt, AttemptFiles, LogPart
from nasq.artifacts.s3.manifest import Entries, Entry, Manifest, below
from nasq.artifacts.s3.snapshot import Node, Nodes, scan, snapshot
from nasq.artifacts.s3.store import S3Store, for_each


class Mirror:
    """Any call may be repeated after an error, and goes on from what it had done.

    `commit` gives a manifest's key to the ledger, and `check` is called during transfers. Both raise
    if the attempt should stop.
    """

    def __init__(
        self,
        store: S3Store,
        attempt: Attempt,
        scratch: Path,
        commit: Callable[[str], None],
        check: Callable[[], None],
    ) -> None:
        self.files = AttemptFiles.under(scratch, attempt)
        self._store = store
        self._attempt = attempt
        self._local = FolderStore(scratch)
        self._root = scratch / attempt.folder
        self._commit = commit
        self._check = check
        self._serial = count(1)
        self._inherited: Entries = {}
        self._committed: Nodes = {}
        self._stored: dict[tuple[str, Node], Entry] = {}
        self._objects: set[str] = set()
        """All that this mirror has written or taken over, and not yet removed."""
        self._current: set[str] = set()
        self._has_committed = self._in_doubt = False
        self.log_sent = 0

    def restore(self, saved: list[str], *, checkpoints_only: bool = False) -> None:
        """Fill the folders from manifests, or with none leave them empty."""
        entries = self._store.entries(saved)
        self._inherited = below(entries, CHECKPOINTS) if checkpoints_only else entries
        shutil.rmtree(self._root, ignore_errors=True)
        for name in FOLDERS:
            (self._root / name).mkdir(parents=True)
        self._store.fetch(self._inherited, self._root, self._check)
        self._committed = scan(self._root)
        self._stored = {
            (path, node): self._inherited[path]
            for path, node in self._committed.items()
            if node.kind == "file" and path in self._inherited
        }
        self._current = Manifest(self._inherited).objects()
        self._objects = set(self._current)

    def has_news(self) -> bool:
        unfinished = any(node.unfinished for node in self._committed.values())
        return self._in_doubt or unfinished or scan(self._root) != self._committed

    def save_while_running(self) -> None:
        staging = self._local.root / "staging"
        staging.mkdir(exist_ok=True)
        try:
            self._save(*snapshot(self._root, self._committed, staging))
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def save_at_rest(self, interrupted: Collection[Path]) -> None:
        """Of the files that were `interrupted`, one that is shorter than when last saved stays as it was."""
        # Writing through a memory map need not change a file's times.
        self._stored = {what: entry for what, entry in self._stored.items() if not what[1].unfinished}
        self._in_doubt |= any(node.unfinished for node in self._committed.values())
        self._committed = {path: node for path, node in self._committed.items() if not node.unfinished}
        nodes = scan(self._root)
        for path, before in self._committed.items():
            if (
                path in nodes
                and nodes[path].size < before.size
                and (self._root / path).resolve() in interrupted
            ):
                nodes[path] = before
        self._save(nodes, {path: self._root / path for path in nodes})

    def save_log(self, least: int) -> None:
        """Send what the log has gained, if that is over `least` bytes."""
        parts = self._local.logs(self._attempt.job, self._attempt.trial)
        if parts and parts[-1].end - self.log_sent > least:
            for part in parts:
                if (start := max(part.start, self.log_sent)) < part.end:
                    data = self._local.read(part.key, start - part.start)
                    self._store.write(LogPart(part.log, start).key, data)
                    self.log_sent = start + len(data)

    def tidy(self, *, earlier_attempts: bool = False) -> None:
        """Remove this trial's objects that the last commit does not name."""
        if self._in_doubt:
            return
        attempt = self._attempt
        spent = {key for key in self._objects if key.startswith(f"{attempt.job}/{attempt.trial}/")}
        if earlier_attempts and self._has_committed:
            keys = self._store.file_objects(attempt.job, attempt.trial)
            spent |= {key for key in keys if int(re.findall(r"attempt-(\d+)", key)[0]) < attempt.number}
        self._store.remove(sorted(spent - self._current))
        self._objects = set(self._current)
        self._stored = {what: entry for what, entry in self._stored.items() if entry.target in self._current}

    def _save(self, nodes: Nodes, sources: dict[str, Path]) -> None:
        if nodes == self._committed and not self._in_doubt:
            return

        def upload(path: str) -> None:
            node, key = nodes[path], self._new_key(path.rpartition("/")[2])
            size = self._store.bucket.upload(key, sources[path], self._check)
            self._stored[path, node] = Entry("file", key, size, node.mode, node.modified)

        files = {path: node for path, node in nodes.items() if node.kind == "file"}
        for_each(
            upload, {path: node.size for path, node in files.items() if (path, node) not in self._stored}
        )
        entries = {p: self._stored[p, n] if p in files else Entry(n.kind, n.link) for p, n in nodes.items()}
        inherited = {path: entry for path, entry in entries.items() if entry == self._inherited.get(path)}
        manifest = Manifest(inherited, {path: entries[path] for path in entries if path not in inherited})
        self._store.write(key := self._new_key("manifest.json"), manifest.encode())
        self._in_doubt = True
        self._commit(key)
        self._has_committed, self._in_doubt = True, False
        self._committed, self._current = nodes, manifest.objects() | {key}

    def _new_key(self, name: str) -> str:
        """The name only helps those who browse the bucket."""
        plain = re.sub(r"[^\w.-]", "_", name[-80:], flags=re.ASCII)
        key = f"{self._attempt.folder}/rank-{self._attempt.rank}/{next(self._serial)}-{plain}"
        self._objects.add(key)
        return key
