"""Read and set the state of Hugging Face's `Trainer`, where its own way to resume leaves gaps."""

from __future__ import annotations

import json
import math
import shutil
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from transformers import EarlyStoppingCallback, TrainerState
from transformers.trainer_utils import has_length

from nasq.runtime import checkpoints, torch_state
from nasq.runtime.checkpoints import Checkpoint

UNCOMMITTED = "started"
"""A file which says that a folder's `checkpoint-N` count only once they are committed."""
_STATE = "trainer_state.json"
_SET_ASIDE = "earlier-version"


class TransformersWeights:
    """The `Weights` of a trainer's model. A copy is a folder that the trainer itself has saved."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def copy(self, path: Path) -> Any:
        self._trainer.save_model(str(path), _internal_call=True)
        return path

    def write(self, weights: Any, path: Path) -> None:
        """Do nothing, since a copy is written when it is made."""

    def read(self, path: Path) -> Any:
        return path

    def load(self, weights: Any) -> None:
        if self._trainer.is_world_process_zero():  # the other ranks may not see its files
            self._trainer._load_from_checkpoint(str(weights))


def shards_itself(trainer: Any) -> bool:
    """Return whether the trainer uses FSDP or DeepSpeed, whose shards it saves and resumes by itself."""
    return any(getattr(trainer, f"is_{name}_enabled", False) for name in ("fsdp", "fsdp_xla", "deepspeed"))


def read_state(checkpoint_folder: Path) -> dict[str, Any]:
    return dict(json.loads((checkpoint_folder / _STATE).read_bytes()))


def read_checkpoint(folder: Path, prefers_running: bool) -> Checkpoint | None:
    """Return a folder's checkpoint, also if an earlier release wrote it, and so committed none.

    With `prefers_running`, that is not one at which the training had stopped, if there is another.
    """
    checkpoint = checkpoints.read(folder)
    if checkpoint is not None or (folder / UNCOMMITTED).exists():
        return checkpoint
    found = []
    for path in folder.glob("checkpoint-*"):
        with suppress(OSError, ValueError):  # the state is written last
            state = read_state(path)
            control = (state.get("stateful_callbacks") or {}).get("TrainerControl", {}).get("args", {})
            has_ended = control.get("should_training_stop", False)
            found.append((prefers_running and not has_ended, state["global_step"], path.name, has_ended))
    if not found:
        return None
    _, _, name, has_ended = max(found)
    return Checkpoint(name, details={"has_ended": has_ended})


def write_weights_only(trainer: Any, source: Path, target: Path) -> None:
    """Make `target` a checkpoint with only the weights and the epoch of `source`, and work left to do."""
    for path in source.iterdir():
        if not path.name.startswith(("optimizer", "scheduler", "scaler", "rng_state", _STATE)):
            (target / path.name).symlink_to(path.resolve())
    args, saved, loader = trainer.args, read_state(source), trainer.get_train_dataloader()
    steps, epoch_steps = saved["global_step"], args.max_steps
    if has_length(loader):
        epoch_steps = max(math.ceil(len(loader) / args.gradient_accumulation_steps), 1)
    if args.max_steps > 0:
        steps = min(
            steps, max(args.max_steps - min(epoch_steps, int(args.eval_steps or epoch_steps) or 1), 0)
        )
    else:
        steps = min(int(saved["epoch"]), math.ceil(args.num_train_epochs) - 1) * epoch_steps
    stateful = [each for each in [*trainer.callback_handler.callbacks, trainer.control] if _has_state(each)]
    state = TrainerState(epoch=steps / epoch_steps, global_step=steps, stateful_callbacks=stateful)
    state.train_batch_size = args.train_batch_size
    state.save_to_json(str(target / _STATE))


def set_aside(folder: Path, checkpoint: Checkpoint) -> None:
    """Commit a checkpoint under a name that the trainer cannot overwrite, as it may if it goes back."""
    if checkpoint.name != _SET_ASIDE:
        shutil.copytree(folder / checkpoint.name, folder / _SET_ASIDE, dirs_exist_ok=True)
        checkpoints.commit(folder, Checkpoint(_SET_ASIDE, checkpoint.version, is_recorded=True))


def restore_callbacks(trainer: Any) -> None:
    """Give callbacks such as `EarlyStoppingCallback` their saved state, which by default they lose."""
    by_name = defaultdict(list)
    for callback in filter(_has_state, trainer.callback_handler.callbacks):
        by_name[type(callback).__name__].append(callback)
    for name, callbacks in by_name.items():
        states = trainer.state.stateful_callbacks.get(name, [])
        if not isinstance(states, list):
            states = [states]
        for callback, state in zip(callbacks, states[-len(callbacks) :]):  # each save adds to such a list
            vars(callback).update(state.get("attributes", {}))


def is_complete(trainer: Any) -> bool:
    """Return whether a training has run out of steps or patience, and was not left because of a signal."""
    for callback in trainer.callback_handler.callbacks:
        is_early_stopping = isinstance(callback, EarlyStoppingCallback)
        if is_early_stopping and callback.early_stopping_patience_counter >= callback.early_stopping_patience:
            return True
    return bool(trainer.state.global_step >= trainer.state.max_steps)


def skip_all_epochs(trainer: Any, stack: ExitStack) -> None:
    """Keep `train` from going on from the checkpoint at which it had stopped, even past `max_steps`."""
    original = getattr(trainer, "set_initial_training_values", None)

    def without_epochs(*arguments: Any, **options: Any) -> tuple[Any, ...]:
        return (0, *original(*arguments, **options)[1:])  # type: ignore[misc]

    if original is not None:
        stack.enter_context(patch.object(trainer, "set_initial_training_values", without_epochs))


def share_weights(trainer: Any) -> None:
    """Give every rank the weights that rank 0 has loaded, whose files the others may lack."""
    if len(torch_state.gather(None, trainer.args.world_size)) > 1 and not shards_itself(trainer):
        torch_state.broadcast_weights(trainer.model)


def _has_state(callback: Any) -> bool:
    return any(each.__name__ == "ExportableState" for each in type(callback).__mro__)
