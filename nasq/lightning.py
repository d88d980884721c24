"""A callback for trials that use Lightning. Like all that a trial imports, this module runs on Python 3.8."""

from __future__ import annotations

import math
import sys
from collections import Counter
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from nasq.runtime import checkpoints, lightning_state, torch_state
from nasq.runtime.lightning_state import LightningWeights
from nasq.runtime.training import Training, report_final
from nasq.runtime.training_reports import TrainingReports
from nasq.runtime.trial import Trial

if "lightning" not in sys.modules and ("pytorch_lightning" in sys.modules or not find_spec("lightning")):
    from pytorch_lightning.callbacks import Callback, Checkpoint, ModelCheckpoint
else:
    from lightning.pytorch.callbacks import Callback, Checkpoint, ModelCheckpoint

__all__ = ["TrialCallback"]

_callbacks_made: Counter[Path] = Counter()


class TrialCallback(Callback):  # type: ignore[misc]
    """A Lightning callback that reports each epoch's metrics, and resumes training after a restart.

    What the module logs is reported under the same names, as steps 1, 2, 3... A validation within an epoch
    gets a step such as 1.5, or the number of batches so far if the data has no length. What `validate` and
    `test` log is reported without a step. The callback saves checkpoints, from which `fit` goes on. With
    `use: best`, `fit` leaves the module with the weights of its best step. With `train.inherit_checkpoints`,
    a train trial starts from its search trial's weights, with its own optimizer and at epoch 1.

    Args:
        trial: The trial to report to.
        checkpoints: Whether to save and restore checkpoints, in `trial.checkpoint_dir`.

    Raises:
        TypeError: During `fit`, if the module is sharded in a way that cannot be saved or loaded.
    """

    def __init__(self, trial: Trial, checkpoints: bool = True) -> None:
        self._trial = trial
        self._saves = checkpoints
        self._fit: _FitCallback | None = None
        self._has_trained = False
        _callbacks_made[trial.checkpoint_dir] += 1
        self._number = _callbacks_made[trial.checkpoint_dir]

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage != "fit":
            return
        self.teardown(trainer, pl_module, stage)  # which an error in an earlier `fit` has prevented
        number = None
        if type(trainer.strategy.launcher).__name__ == "_MultiProcessingLauncher":
            number = self._number  # each `fit` has new processes, which cannot count the earlier ones
        is_first = trainer.is_global_zero
        training = Training(
            self._trial, "lightning", saves=self._saves, is_first_rank=is_first, number=number
        )
        self._fit = _FitCallback(training, trainer)
        self._has_trained = True

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self.on_test_end(trainer, pl_module)

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        metrics = _numbers(trainer)
        if trainer.is_global_zero and self._has_trained:  # one before any training says nothing of the trial
            report_final(self._trial, metrics)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._fit is not None:
            self._fit.detach(trainer)
        self._fit = None


class _FitCallback(Checkpoint):  # type: ignore[misc]
    """Resumes, reports and saves one `fit`. Lightning calls it after the other callbacks and the module.

    It does so for a `Checkpoint`. `TrialCallback` cannot be one, or it would replace the `ModelCheckpoint`.
    """

    def __init__(self, training: Training, trainer: Any) -> None:
        self._training = training
        self._checkpoint: checkpoints.Checkpoint | None = None
        self._last_metrics: dict[str, float] = {}
        self._has_given_weights = False
        self._has_ended = False
        self._validated: tuple[int, float | None] | None = None  # the last global step, and the job's metric
        self._savers = [each for each in trainer.callbacks if isinstance(each, ModelCheckpoint)]
        trainer.callbacks.append(self)
        # `fit` has chosen its `ckpt_path` before any callback runs. These methods are what loads it.
        connector = trainer._checkpoint_connector
        connector.resume_start = partial(self._read_checkpoint, trainer)
        connector.restore_training_state = partial(self._restore, trainer)
        for saver in self._savers:
            if training.saves and training.is_first_rank:
                saver._save_checkpoint = partial(self._save_model, saver)

    def detach(self, trainer: Any) -> None:
        if self in trainer.callbacks:
            trainer.callbacks.remove(self)
        for saver in self._savers:
            vars(saver).pop("_save_checkpoint", None)
        for name in ("resume_start", "restore_training_state"):
            vars(trainer._checkpoint_connector).pop(name, None)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._restore_metrics(trainer)  # the sanity check has cleared them

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        self._validated = trainer.global_step, _numbers(trainer).get(self._training.reports.metric)
        loop = trainer.fit_loop.epoch_loop
        share = (loop.batch_idx + 1) / trainer.num_training_batches
        if _counts_batches(trainer):
            step = loop.total_batch_idx + 1
        elif 0 < share < 1:  # it is 0 if the epoch's length is not known
            step = round(trainer.current_epoch + share, 6)
        else:
            return
        with self._training.saving():
            self._report(trainer, step)
            # A restart within an epoch reads its data anew, so whole epochs are repeated if possible.
            if (_counts_batches(trainer) or trainer.max_steps != -1) and not loop.done:
                self._save(trainer, is_epoch_end=False)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if _counts_batches(trainer):
            step = trainer.fit_loop.epoch_loop.total_batch_idx + 1
        else:
            step = trainer.current_epoch + 1
        with self._training.saving():
            self._report(trainer, step)
            self._save(trainer, is_epoch_end=True)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._has_ended = True
        self._weights.end_on_all_ranks(self._training, trainer.world_size)
        self._training.warn_of_best_files()
        if self._validated is not None:
            step, value = self._validated
            last_value = self._last_metrics.get(self._training.reports.metric)
            if step < trainer.global_step and value is not None and value == last_value:
                self._training.warn_of_unvalidated_end()

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        if self._has_ended:
            return
        # The checkpoint left nothing to train, so Lightning has skipped `on_train_end`.
        self._restore_metrics(trainer)
        for callback in lightning_state.averaging_callbacks(trainer):
            callback.on_train_end(trainer, pl_module)
        self.on_train_end(trainer, pl_module)

    def _read_checkpoint(self, trainer: Any, given: Any = None, **options: Any) -> None:
        training, connector = self._training, trainer._checkpoint_connector
        del connector.resume_start
        self._has_given_weights = bool(given)
        if training.saves:
            self._checkpoint = torch_state.agreed(checkpoints.read(training.folder), trainer.world_size)
        checkpoint = self._checkpoint
        training.restore_files(checkpoint)
        if checkpoint is None:
            connector.resume_start(given, **options)
            return
        if not training.is_current(checkpoint):
            connector.resume_start(None, **options)
            return
        if "weights_only" in options:  # the trial has written it itself
            options["weights_only"] = False
        connector.resume_start(str(training.folder / checkpoint.name), **options)
        states = connector._loaded_checkpoint.get("callbacks", {})
        for saver in self._savers:
            state = states.get(saver.state_key, {})
            lightning_state.follow_folder(saver, state, training.files, trainer.is_global_zero)
        if not checkpoint.is_recorded:
            _read_callback_state(checkpoint, states.get("TrialCallback", {}))

    def _restore(self, trainer: Any) -> None:
        training, checkpoint, connector = self._training, self._checkpoint, trainer._checkpoint_connector
        del connector.restore_training_state
        connector.restore_training_state()
        self._weights = weights = LightningWeights(trainer)
        if training.saves:
            weights.check_can_save()
        if training.uses_best:
            weights.check_can_load("`use: best`")
        if checkpoint is None:
            self._inherit(trainer)
        elif training.is_current(checkpoint):
            self._last_metrics = checkpoint.details["metrics"]
            self._restore_metrics(trainer)
            trainer.should_stop |= checkpoint.details["has_stopped"]
            if checkpoint.details["is_epoch_end"]:
                lightning_state.finish_epoch(trainer)
            training.resume(checkpoint, weights, self._read_best)
        else:
            weights.check_can_load("--keep-checkpoints")
            weights.load(weights.read_checkpoint(training.folder / checkpoint.name))
            epochs, steps = Path(checkpoint.name).stem.split("-")[:2]
            lightning_state.skip_to(trainer, int(epochs), int(steps))
        training.begin(weights)

    def _inherit(self, trainer: Any) -> None:
        """In a train trial, load the weights that the search trial's training left."""
        folder, weights = self._training.search_folder, self._weights
        if folder is None or self._has_given_weights:
            return
        checkpoint = torch_state.agreed(checkpoints.read(folder), trainer.world_size)
        if checkpoint is None:
            return
        weights.check_can_load("train.inherit_checkpoints")
        if checkpoint.best_name is None:
            weights.load(weights.read_checkpoint(folder / checkpoint.name))
        else:
            weights.load(weights.read(folder / checkpoint.best_name))

    def _read_best(self, reports: TrainingReports, step: float, path: Path) -> Any:
        """Return the weights of a step, if a `ModelCheckpoint` has kept them as its best."""
        for saver in self._savers:
            is_kept = saver.monitor == reports.metric and Path(saver.best_model_path).is_file()
            if is_kept and float(saver.best_model_score) == reports.curve[step]:
                return self._weights.read_checkpoint(Path(saver.best_model_path))
        return None

    def _restore_metrics(self, trainer: Any) -> None:
        trainer.callback_metrics.update({k: torch.tensor(v) for k, v in self._last_metrics.items()})

    def _report(self, trainer: Any, step: float) -> None:
        self._last_metrics = _numbers(trainer)
        if self._training.uses_best:  # all ranks must keep the weights of the same step
            self._last_metrics = torch_state.gather(self._last_metrics, trainer.world_size)[0]
        self._training.report(self._last_metrics, step)

    def _save(self, trainer: Any, is_epoch_end: bool) -> None:
        training = self._training
        if not training.saves:
            return
        stem = f"{trainer.current_epoch + int(is_epoch_end)}-{trainer.global_step}"
        name = training.new_name(f"{stem}-{trainer.fit_loop.epoch_loop.total_batch_idx + 1}", ".ckpt")
        self._weights.check_same_best(training, trainer.world_size)
        trainer.save_checkpoint(training.folder / name)
        details = {
            "metrics": self._last_metrics,
            "has_stopped": bool(trainer.should_stop),
            "is_epoch_end": is_epoch_end,
        }
        files = [path for saver in self._savers for path in lightning_state.best_model_files(saver)]
        training.commit(name, details, model_files=files)

    def _save_model(self, saver: Any, trainer: Any, path: str) -> None:
        self._training.files.before_writing(path)
        type(saver)._save_checkpoint(saver, trainer, path)


def _read_callback_state(checkpoint: checkpoints.Checkpoint, state: dict[str, Any]) -> None:
    """Fill in a checkpoint of an earlier release, which kept the reports in Lightning's own file."""
    checkpoint.details = {"metrics": {}, "has_stopped": state.get("has_stopped", False), "is_epoch_end": True}
    for step, metrics in state.get("reports", {}).items():
        checkpoint.reports.append({**metrics, "step": step})
        checkpoint.details["metrics"] = metrics


def _counts_batches(trainer: Any) -> bool:
    """Return whether steps are batches, since validations lie within epochs of unknown length."""
    return math.isinf(trainer.num_training_batches) and trainer.val_check_batch != math.inf


def _numbers(trainer: Any) -> dict[str, float]:
    """Return what has been logged. Every rank must call this, since it may average over the ranks."""
    logged = trainer.callback_metrics.items()
    return {
        name: float(value) for name, value in logged if name != "step" and torch.as_tensor(value).numel() == 1
    }
