"""What the helpers for PyTorch, Lightning and Hugging Face's `Trainer` share to resume a training."""

from __future__ import annotations

import shutil
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from nasq.runtime.trial import Trial

_LATEST = "latest"
_trainings: Counter[tuple[Path, str]] = Counter()


def next_folders(trial: Trial, library: str) -> tuple[Path, Path | None]:
    """Return the checkpoint folder for the trial's next training, and the one that it inherits from, if any.

    A trial may train several times, as for cross-validation. The folders are numbered in that order.
    """
    _trainings[trial.checkpoint_dir, library] += 1
    own, of_search = (
        trial.checkpoint_dir / f"{library}-{stage}-{_trainings[trial.checkpoint_dir, library]}"
        for stage in (trial.stage, "search")
    )
    return own, of_search if trial.stage == "train" else None


def latest(folder: Path | None) -> Path | None:
    """Return the checkpoint that was last committed in a folder, if there is one."""
    with suppress(FileNotFoundError):
        if folder and (path := folder / (folder / _LATEST).read_text()).exists():
            return path
    return None


def commit(checkpoint: Path) -> None:
    """Make a checkpoint that is completely written the latest one, and delete the others in its folder."""
    (draft := checkpoint.with_name(f"{_LATEST}.partial")).write_text(checkpoint.name)
    draft.replace(marker := checkpoint.with_name(_LATEST))
    for older in set(checkpoint.parent.iterdir()) - {checkpoint, marker}:
        shutil.rmtree(older) if older.is_dir() else older.unlink()


def agreed(checkpoint: Path | None, ranks: int) -> Path | None:
    """Return `checkpoint` if each of the `ranks` has found the same one, and otherwise None on all of them.

    They differ if the workers do not share an artifact store. Every rank must call this.
    """
    distributed = sys.modules["torch"].distributed
    if ranks == 1 or not (distributed.is_available() and distributed.is_initialized()):
        return checkpoint
    group, names = distributed.new_group(backend="gloo"), [None] * distributed.get_world_size()
    distributed.all_gather_object(names, checkpoint and checkpoint.name, group)
    distributed.destroy_process_group(group)
    if len(set(names)) == 1:
        return checkpoint
    print(
        "nasq: starting without a checkpoint, since not every rank has it; share NASQ_ARTIFACTS",
        file=sys.stderr,
    )
    return None
