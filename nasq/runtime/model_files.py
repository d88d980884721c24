"""Keep the files of a framework's `ModelCheckpoint` in step with a training's checkpoint.

A trial can be killed after such a callback has written a model, and before the helper has committed that
epoch. The epoch is then repeated, and may end with another score. So a restart deletes what was written after
the checkpoint, and puts back what was overwritten or deleted.
"""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nasq.runtime import checkpoints
from nasq.runtime.trial import Trial


class ModelFiles:
    """Copies of the best models that the user's callbacks have saved. Only rank 0 uses this.

    Args:
        trial: The trial, whose folders may be at other paths in each attempt.
        folder: The training's checkpoint folder, which holds the copies.

    Attributes:
        copies: The name of each file's copy, by the file's path.
    """

    def __init__(self, trial: Trial, folder: Path) -> None:
        self._folder = folder
        self._roots = [os.path.realpath(each) for each in (trial.output_dir, trial.checkpoint_dir, ".")]
        self._saved_roots = self._roots
        self.copies: dict[Path, str] = {}
        self._stamps: dict[Path, object] = {}
        self._new_paths: list[str] = []
        self._journal = folder / "written-after-start.json"

    def restore(self, checkpoint: checkpoints.Checkpoint | None) -> None:
        """Make the files what they were at a checkpoint, or with None at the start of the training."""
        if checkpoint is not None:
            self.committed(checkpoint)
        if self._journal.exists():
            journal = json.loads(self._journal.read_bytes())
            for written in journal["paths"]:
                checkpoints.remove(self._relocated(written, journal["roots"]))
            self._journal.unlink()
        if checkpoint is None or not checkpoint.model_files:
            return
        self._saved_roots = checkpoint.model_files["roots"]
        for saved_path, name in checkpoint.model_files["copies"].items():
            path = self.relocated(saved_path)
            if os.path.lexists(self._folder / name):
                _copy(self._folder / name, path)
                self.copies[path], self._stamps[path] = name, stamp(path)

    def relocated(self, saved_path: str) -> Path:
        """Return the path that a file of the restored checkpoint has in this attempt."""
        return self._relocated(saved_path, self._saved_roots)

    def before_writing(self, path: str | Path) -> None:
        """Note that a callback may write a file. If it is a new one, a restart deletes it."""
        if not os.path.lexists(path):
            self._new_paths.append(str(absolute(path)))
            checkpoints.write_json(self._journal, {"roots": self._roots, "paths": self._new_paths})

    def copy(self, paths: Iterable[str | Path]) -> dict[str, Any]:
        """Copy those of the files that have changed, and return the `model_files` of the next checkpoint."""
        earlier, self.copies = self.copies, {}
        for path in filter(os.path.lexists, map(absolute, paths)):
            if path in earlier and stamp(path) == self._stamps[path]:
                self.copies[path] = earlier[path]
            elif path not in self.copies:
                self.copies[path], self._stamps[path] = f"copy-{secrets.token_hex(4)}", stamp(path)
                _copy(path, self._folder / self.copies[path])
        return {"roots": self._roots, "copies": {str(path): name for path, name in self.copies.items()}}

    def committed(self, checkpoint: checkpoints.Checkpoint) -> None:
        """Note that the files written so far belong to a checkpoint."""
        self._new_paths = []
        self._journal = self._folder / f"written-after-{checkpoint.name}.json"

    def _relocated(self, path: str, saved_roots: list[str]) -> Path:
        for saved_root, root in zip(saved_roots, self._roots):
            if Path(saved_root) in Path(path).parents:
                return root / Path(path).relative_to(saved_root)
        return Path(path)


def absolute(path: str | Path) -> Path:
    """Return a path with its folder resolved. The file itself may be a link."""
    return Path(path).parent.resolve() / Path(path).name


def stamp(path: Path) -> object:
    """Return a value that changes whenever a file or a folder is written."""
    found = [each.lstat() for each in (path, *sorted(path.rglob("*"))) if os.path.lexists(each)]
    return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in found]


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() or not source.is_dir():
        checkpoints.remove(target)
        shutil.copyfile(source, target, follow_symlinks=False)
    else:  # other ranks may have written files there that this one has no copy of
        shutil.copytree(source, target, dirs_exist_ok=True)
