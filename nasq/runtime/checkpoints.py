"""The folder in which a helper keeps the checkpoint of one training.

A helper writes a checkpoint's files under new names, and then replaces `checkpoint.json`, which lists them.
So a kill at any moment leaves one whole checkpoint, with the reports and the best weights that belong to it.
"""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

_RECORD = "checkpoint.json"


@dataclass
class Checkpoint:
    """What `checkpoint.json` holds.

    Attributes:
        name: The file or folder in the framework's own format.
        version: The version of the stage that wrote it.
        reports: The lines that the training had reported.
        best_name: The file or folder with the best weights, if the job has `use: best`.
        best_step: Their step.
        model_files: What `ModelFiles` needs to put the files of the user's callbacks back.
        details: Whatever else the helper needs.
        is_recorded: False for a checkpoint that an earlier release wrote, which has no `checkpoint.json`.
            The helper finds such a one by its name, and reads its reports from the framework's file.
    """

    name: str
    version: int = 1
    reports: list[dict[str, Any]] = field(default_factory=list)
    best_name: str | None = None
    best_step: float | None = None
    model_files: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    is_recorded: bool = False


def read(folder: Path) -> Checkpoint | None:
    """Return the checkpoint that was last committed in a folder, or None if there is no whole one."""
    if (folder / _RECORD).exists():
        checkpoint = Checkpoint(**json.loads((folder / _RECORD).read_bytes()))
    elif (folder / "latest").exists():  # how earlier releases named it, for PyTorch and Lightning
        checkpoint = Checkpoint((folder / "latest").read_text())
    else:
        return None
    if all((folder / name).exists() for name in (checkpoint.name, checkpoint.best_name) if name):
        return checkpoint
    return None


def commit(folder: Path, checkpoint: Checkpoint, other_names: Iterable[str] = ()) -> None:
    """Make a checkpoint whose files are written the latest. Delete all else, except for `other_names`."""
    write_json(folder / _RECORD, asdict(checkpoint))
    keep_only(folder, {_RECORD, checkpoint.name, checkpoint.best_name or "", *other_names})


def forget(folder: Path) -> None:
    """Make sure that no later attempt resumes from a folder's checkpoint, whose files may be overwritten."""
    remove(folder / _RECORD)
    remove(folder / "latest")


def keep_only(folder: Path, names: set[str]) -> None:
    """Delete everything in a folder but `names`."""
    for path in list(folder.glob("*")):
        if path.name not in names:
            remove(path)


def write_json(path: Path, value: Any) -> None:
    """Replace a file atomically."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f"{path.name}.partial")
    draft.write_text(json.dumps(value))
    draft.replace(path)


def remove(path: Path) -> None:
    """Delete a file, a link or a folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
