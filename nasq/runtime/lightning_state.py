"""Set the state of a Lightning `Trainer` that is about to resume, where Lightning itself leaves gaps."""

from __future__ import annotations

import math
import os
import shutil
from pathlib import Path
from typing import Any

from nasq.runtime import torch_state
from nasq.runtime.model_files import ModelFiles
from nasq.runtime.torch_state import ModuleWeights

_MODULE = "module"


class LightningWeights(ModuleWeights):
    """The `Weights` of a trainer's module."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._strategy = {each.__name__ for each in type(trainer.strategy).__mro__}
        self._hides_weights = bool(self._strategy & {"FSDPStrategy", "XLAFSDPStrategy", "DeepSpeedStrategy"})
        modules = {}
        if not self._hides_weights:
            modules[_MODULE] = trainer.lightning_module
        super().__init__(modules, trainer.is_global_zero)

    def check_can_save(self) -> None:
        """Raise `TypeError` if the trainer's checkpoints would lack shards."""
        if self.is_sharded and "ModelParallelStrategy" not in self._strategy:
            raise TypeError(
                "the module is sharded, but this strategy would save only rank 0's shards; "
                "use ModelParallelStrategy, or give TrialCallback checkpoints=False"
            )

    def check_can_load(self, purpose: str) -> None:
        """Raise `TypeError` if the strategy keeps the weights where the module's `state_dict` has none."""
        if self._hides_weights:
            name = type(self._trainer.strategy).__name__
            raise TypeError(f"nasq cannot load weights under {name} for {purpose}; use ModelParallelStrategy")

    def copy(self, path: Path) -> Any:
        averaging = averaging_callbacks(self._trainer)
        if averaging:  # the average is what has been validated
            return {_MODULE: torch_state.copy_of(averaging[0]._average_model.module.state_dict())}
        return super().copy(path)

    def read_checkpoint(self, path: Path) -> Any:
        """Return a copy of the weights in one of Lightning's own checkpoints."""
        if path.is_file():
            return self.for_this_rank({_MODULE: torch_state.read(path)["state_dict"]})
        from torch.distributed import checkpoint

        state = torch_state.copy_of(self.modules[_MODULE].state_dict())
        checkpoint.load({"state_dict": state}, checkpoint_id=path)
        return {_MODULE: state}


def averaging_callbacks(trainer: Any) -> list[Any]:
    """Return the trainer's `WeightAveraging` callbacks."""
    return [each for each in trainer.callbacks if hasattr(each, "_copy_average_to_current")]


def best_model_files(callback: Any) -> list[str]:
    """Return those files of a `ModelCheckpoint` that it would not write again in a repeated epoch."""
    if callback.monitor is None:
        return []
    paths = [callback.best_model_path, callback.last_model_path]
    if callback.save_top_k != -1:  # with which it deletes none
        paths += callback.best_k_models
    return [path for path in paths if path]


def follow_folder(callback: Any, state: dict[str, Any], files: ModelFiles, moves_files: bool) -> None:
    """Adapt the saved `state` of a `ModelCheckpoint` to its folder in this attempt.

    That differs if the trial's folders have moved, or if a logger has begun a new `version_N`. Lightning
    would then forget the best score.
    """
    earlier = state.get("dirpath")
    if not earlier or earlier == callback.dirpath:
        return

    def moved(path: str) -> str:
        if not path:
            return path
        source, target = files.relocated(path), Path(callback.dirpath, os.path.relpath(path, earlier))
        if moves_files and os.path.lexists(source) and not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(str(source), target)
        return str(target)

    state["dirpath"] = callback.dirpath
    state["best_k_models"] = {moved(path): score for path, score in state["best_k_models"].items()}
    for key in ("best_model_path", "kth_best_model_path", "last_model_path"):
        state[key] = moved(state[key])


def finish_epoch(trainer: Any) -> None:
    """Do what Lightning does after `on_train_epoch_end`, for a checkpoint that was saved in that hook.

    It would skip the step of a `ReduceLROnPlateau`, and with `max_steps` it would end the epoch twice.
    """
    loop = trainer.fit_loop
    loop._restarting = False
    loop.epoch_loop.restarting = False
    loop.epoch_loop.update_lr_schedulers("epoch", update_plateau_schedulers=True)


def skip_to(trainer: Any, saved_epochs: int, saved_steps: int) -> None:
    """Make a new training begin at a checkpoint's epoch, or earlier if no validation would be left."""
    epochs, steps = saved_epochs, saved_steps
    epochs_to_validate = trainer.check_val_every_n_epoch or 1
    if trainer.max_epochs not in (None, -1) and epochs > trainer.max_epochs - epochs_to_validate:
        epochs = max(trainer.max_epochs - epochs_to_validate, 0)
        steps = saved_steps * epochs // max(saved_epochs, 1)
    if trainer.max_steps != -1:
        steps_to_validate = math.ceil(saved_steps / max(saved_epochs, 1)) * epochs_to_validate
        if isinstance(trainer.val_check_interval, int):
            steps_to_validate = math.ceil(trainer.val_check_interval / trainer.accumulate_grad_batches)
        steps = min(steps, max(trainer.max_steps - steps_to_validate, 0))
        if steps < saved_steps:
            epochs = min(epochs, saved_epochs * steps // saved_steps)

    loop = trainer.fit_loop.epoch_loop
    _set_count(trainer.fit_loop.epoch_progress.total, epochs)
    _set_count(trainer.fit_loop.epoch_progress.current, epochs)
    _set_count(loop.batch_progress.total, steps * trainer.accumulate_grad_batches)
    _set_count(loop.automatic_optimization.optim_progress.optimizer.step.total, steps)
    _set_count(loop.manual_optimization.optim_step_progress.total, steps)
    loop._batches_that_stepped = steps
    for config in trainer.lr_scheduler_configs:
        count = epochs if config.interval == "epoch" else steps
        torch_state.advance(config.scheduler, count // config.frequency)


def _set_count(tracker: Any, count: int) -> None:
    for name in vars(tracker):
        setattr(tracker, name, count)
