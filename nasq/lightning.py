"""A callback for trials that use Lightning. Like all that a trial imports, this module runs on Python 3.8."""

from __future__ import annotations

import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from nasq.runtime import checkpoints
from nasq.runtime.trial import Trial

if "lightning" not in sys.modules and ("pytorch_lightning" in sys.modules or not find_spec("lightning")):
    from pytorch_lightning.callbacks import Callback, Checkpoint
else:
    from lightning.pytorch.callbacks import Callback, Checkpoint

__all__ = ["TrialCallback"]


class TrialCallback(Callback):  # type: ignore[misc]
    """A Lightning callback that reports each epoch's metrics, and resumes training after a restart.

    What the module logs is reported under the same names, as steps 1, 2, 3... A validation within an epoch
    gets a step such as 1.5. What `validate` and `test` log is reported without a step. After each epoch the
    callback saves a checkpoint, from which `fit` goes on. With `train.inherit_checkpoints`, a train trial
    starts from its search trial's weights, with its own optimizer and at epoch 1.

    Args:
        trial: The trial to report to.
        checkpoints: Whether to save and restore checkpoints, in `trial.checkpoint_dir`.
    """

    def __init__(self, trial: Trial, checkpoints: bool = True) -> None:
        self._trial = trial
        self._saves = checkpoints
        self._epoch_end = _AfterOtherCallbacks(self)
        self._folder: Path | None = None
        self._reports: dict[float, dict[str, float]] = {}
        self._has_stopped = False
        self._is_resuming = False

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage != "fit":
            return
        self._reports, self._has_stopped = {}, False
        if self._epoch_end not in trainer.callbacks:
            trainer.callbacks.append(self._epoch_end)
        if self._saves:
            self._folder, of_search = checkpoints.next_folders(self._trial, "lightning")
            # `fit` has chosen its `ckpt_path` before any callback runs. This method is what loads it.
            trainer._checkpoint_connector.resume_start = partial(self._resume, trainer, of_search)

    def _resume(self, trainer: Any, of_search: Path | None, given: Any = None, **options: Any) -> None:
        connector = trainer._checkpoint_connector
        del connector.resume_start
        if own := checkpoints.agreed(checkpoints.latest(self._folder), trainer.world_size):
            given = str(own)
            if "weights_only" in options:  # the trial has written it itself
                options["weights_only"] = False
        elif not given and of_search:
            inherited = checkpoints.agreed(checkpoints.latest(of_search), trainer.world_size)
            if inherited and inherited.is_file():  # a sharded checkpoint is a folder
                weights = torch.load(inherited, map_location="cpu", weights_only=False)["state_dict"]
                trainer.lightning_module.load_state_dict(weights)
        self._is_resuming = bool(own)
        connector.resume_start(given, **options)

    def state_dict(self) -> dict[str, Any]:
        return {"reports": self._reports, "has_stopped": self._has_stopped}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._is_resuming:  # and not loading a checkpoint that the user has named
            self._reports, self._has_stopped = state_dict["reports"], state_dict["has_stopped"]

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._is_resuming = False
        trainer.should_stop |= self._has_stopped
        for step, metrics in self._reports.items() if trainer.is_global_zero else ():
            self._trial.report(metrics, step)  # a lost worker may not have sent every report
        for metrics in list(self._reports.values())[-1:]:  # for the code after a `fit` that has nothing left
            trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self.on_test_end(trainer, pl_module)
        elif not trainer.sanity_checking:
            share = (trainer.fit_loop.epoch_loop.batch_idx + 1) / trainer.num_training_batches
            if 0 < share < 1:  # it is 0 if the epoch's length is not known
                self._report(trainer, round(trainer.current_epoch + share, 6))

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        metrics = _numbers(trainer)
        if trainer.is_global_zero and self._reports:  # one before any training says nothing about the trial
            self._trial._report_final(metrics)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._epoch_end in trainer.callbacks:
            trainer.callbacks.remove(self._epoch_end)

    def _end_epoch(self, trainer: Any) -> None:
        self._report(trainer, trainer.current_epoch + 1)
        self._has_stopped = trainer.should_stop
        if self._folder:
            trainer.save_checkpoint(
                path := self._folder / f"{trainer.current_epoch + 1}-{trainer.global_step}.ckpt"
            )
            if trainer.is_global_zero:
                checkpoints.commit(path)

    def _report(self, trainer: Any, step: float) -> None:
        self._reports[step] = _numbers(trainer)
        if trainer.is_global_zero:
            self._trial.report(self._reports[step], step)


class _AfterOtherCallbacks(Checkpoint):  # type: ignore[misc]
    """Ends each epoch for a `TrialCallback`. Lightning calls a `Checkpoint` after the module's own hook.

    `TrialCallback` itself cannot be one, or it would take the place of the `ModelCheckpoint`.
    """

    def __init__(self, owner: TrialCallback) -> None:
        self._owner = owner

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._owner._end_epoch(trainer)


def _numbers(trainer: Any) -> dict[str, float]:
    """Return what has been logged. Every rank must call this, since it may average over the ranks."""
    logged = trainer.callback_metrics.items()
    return {
        name: float(value) for name, value in logged if name != "step" and torch.as_tensor(value).numel() == 1
    }
