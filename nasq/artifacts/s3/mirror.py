"""Upload to S3 the files that one rank of a running trial writes to its worker's disk."""

import re
from collections.abc import Callable, Collection
from itertools import count
from pathlib import Path

from nasq._util.files import try_remove_tree
from nasq.artifacts.folder import FolderStore
from nasq.artifacts.layout import FOLDERS, AttemptFiles, AttemptId, LogPart, Stamp, is_from_before
from nasq.artifacts.links import AttemptLinks
from nasq.artifacts.s3.manifest import Entries, Entry, Manifest, checkpoints_of
from nasq.artifacts.s3.snapshot import Node, Nodes, scan, snapshot
from nasq.artifacts.s3.store import S3Store, transfer_all


class Mirror:
    """Keeps the S3 copy of one rank's output folder, checkpoint folder and log up to date.

    Each save uploads the changed files and a manifest, which lists all of the files. It then commits the
    manifest by calling `commit`, which records the manifest's key in the ledger.
    `check` is called during transfers. Both callbacks raise if the trial should stop.

    After an error, any call can be repeated, and continues from where it stopped.
    """

    def __init__(
        self,
        store: S3Store,
        attempt: AttemptId,
        stamp: Stamp,
        scratch: Path,
        commit: Callable[[str], None],
        check: Callable[[], None],
    ) -> None:
        self.files = AttemptFiles.under(scratch, attempt)
        self._store = store
        self._attempt = attempt
        self._stamp = stamp
        self._local = FolderStore(scratch)
        self._root = scratch / attempt.folder
        self._commit = commit
        self._check = check
        self._serial = count(1)
        self._inherited: Entries = {}
        """The manifest entries of the files that `restore` downloaded when this attempt began."""
        self._committed: Nodes = {}
        """The state of the local files at the last commit."""
        self._stored: dict[tuple[str, Node], Entry] = {}
        """The manifest entry of each version of a file that is already in S3."""
        self._objects: set[str] = set()
        """The keys of all objects that this mirror has written or inherited, and has not yet deleted."""
        self._current: set[str] = set()
        """The keys of the objects that the last commit needs."""
        self.manifest: str | None = None
        """The key of the manifest that was last committed."""
        self._commit_uncertain = False
        """Whether the ledger's manifest may differ from `_committed`, as it does after a failed commit."""
        self.log_sent = 0
        """The byte offset up to which the log has been uploaded."""

    def keep_files_in(self, folder: Path) -> None:
        """Choose another place for the output and checkpoint folders. Call this before `restore`."""
        self.files.log.parent.mkdir(parents=True, exist_ok=True)
        self._root, self.files = folder, self.files.moved_to(folder)

    def restore(self, saved: list[str], *, checkpoints_only: bool = False) -> None:
        """Download the files that were saved earlier into the local output and checkpoint folders.

        `saved` holds the keys of the manifests that list those files. If it is empty, the folders are left
        empty.
        """
        entries = self._store.entries(saved)
        if checkpoints_only:
            self._inherited = checkpoints_of(entries)
        else:
            self._inherited = entries
        try_remove_tree(self._root)
        for name in FOLDERS:
            (self._root / name).mkdir(parents=True)
        self._store.fetch(self._inherited, self._root, self._check)
        AttemptLinks(self._root).repair()
        self._committed = scan(self._root)
        self._stored = {
            (path, node): self._inherited[path]
            for path, node in self._committed.items()
            if node.kind == "file" and path in self._inherited
        }
        self._current = Manifest(self._inherited).objects()
        self._objects = set(self._current)

    def save_even_if_unchanged(self) -> None:
        """Have the next save replace the ledger's manifest, which lists files that were not restored."""
        self._commit_uncertain = True

    def has_changes(self) -> bool:
        """Return whether the local folders may have changed since they were last saved to S3."""
        unfinished = any(node.unfinished for node in self._committed.values())
        return self._commit_uncertain or unfinished or scan(self._root) != self._committed

    def save_while_running(self) -> None:
        """Save a consistent snapshot of the local folders to S3, while the trial may be writing to them."""
        staging = self._local.root / "staging"
        staging.mkdir(exist_ok=True)
        try:
            self._save(*snapshot(self._root, self._committed, staging))
        finally:
            try_remove_tree(staging)

    def save_final(self, interrupted: Collection[Path]) -> None:
        """Save the local output and checkpoint folders to S3, after the trial has exited.

        `interrupted` holds the files that the trial was writing when it was stopped. If such a file is now
        shorter than its last saved version, the saved version is kept.
        """
        # Writing through a memory map need not change a file's times.
        self._stored = {
            version: entry for version, entry in self._stored.items() if not version[1].unfinished
        }
        self._commit_uncertain |= any(node.unfinished for node in self._committed.values())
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

    def commit_again(self) -> None:
        """Repeat the last commit before older objects are deleted, in case Redis has gone back since."""
        if self.manifest and not self._commit_uncertain:
            self._commit(self.manifest)

    def save_log(self, min_bytes: int) -> None:
        """Upload the new part of the log, if that is larger than `min_bytes` bytes."""
        parts = self._local.logs(self._attempt.job, self._attempt.trial)
        if parts and parts[-1].end - self.log_sent > min_bytes:
            for part in parts:
                start = max(part.start, self.log_sent)
                if start < part.end:
                    data = self._local.read(part.key, start - part.start)
                    self._store.write(LogPart(part.log, start, stamp=self._stamp).key, data)
                    self.log_sent = start + len(data)

    def delete_unused(self, *, earlier_attempts: bool = False) -> None:
        """Delete the S3 objects that this mirror uploaded or restored, and that its last save does not need.

        Objects that belong to another trial are never deleted. With `earlier_attempts`, also delete the
        unneeded objects from earlier attempts of this trial.
        """
        if self._commit_uncertain:
            return
        attempt = self._attempt
        deletable = {key for key in self._objects if key.startswith(f"{attempt.job}/{attempt.trial}/")}
        if earlier_attempts and self.manifest:
            keys = self._store.file_objects(attempt.job, attempt.trial)
            deletable |= {key for key in keys if is_from_before(key, attempt, self._stamp)}
        self._store.remove(sorted(deletable - self._current))
        self._objects = set(self._current)
        self._stored = {
            version: entry for version, entry in self._stored.items() if entry.target in self._current
        }

    def _save(self, nodes: Nodes, sources: dict[str, Path]) -> None:
        """Upload the changed files, then upload a manifest that lists all files and record its key in Redis.

        `nodes` is the state of the folders to save, and `sources` gives the local path to read each file
        from.
        """
        if nodes == self._committed and not self._commit_uncertain:
            return

        def upload(path: str) -> None:
            node, key = nodes[path], self._new_key(path.rpartition("/")[2])
            size = self._store.bucket.upload(key, sources[path], self._check)
            self._stored[path, node] = Entry("file", key, size, node.mode, node.modified)

        files = {path: node for path, node in nodes.items() if node.kind == "file"}
        transfer_all(
            upload, {path: node.size for path, node in files.items() if (path, node) not in self._stored}
        )
        entries: Entries = {}
        for path, node in nodes.items():
            if node.kind == "file":
                entries[path] = self._stored[path, node]
            else:
                entries[path] = Entry(node.kind, node.link)
        inherited = {path: entry for path, entry in entries.items() if entry == self._inherited.get(path)}
        manifest = Manifest(inherited, {path: entries[path] for path in entries if path not in inherited})
        key = self._new_key("manifest.json")
        self._store.write(key, manifest.encode())
        self._commit_uncertain = True
        self._commit(key)
        self.manifest, self._commit_uncertain = key, False
        self._committed, self._current = nodes, manifest.objects() | {key}

    def _new_key(self, name: str) -> str:
        """Return an unused object key. It includes `name` only to help people who browse the bucket."""
        plain = re.sub(r"[^\w.-]", "_", name[-80:], flags=re.ASCII)
        key = self._attempt.object_key(self._stamp, next(self._serial), plain)
        self._objects.add(key)
        return key
