"""Helpers for trials that use Keras. Like everything that a trial imports, this module runs on Python 3.8."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from nasq.runtime.timing import median_milliseconds
from nasq.runtime.trial import Trial

if os.environ.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true"):
    import tf_keras as keras
else:
    import keras

__all__ = ["TrialCallback", "report_cost"]

_folders_trained_in_this_process: set[Path] = set()


class TrialCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """A Keras callback that reports each epoch's logs, and resumes training after a restart.

    The logs keep Keras's names, such as `val_accuracy`, and are reported as steps 1, 2, 3... After each
    epoch the callback saves a checkpoint of the weights and the optimizer, atomically. With
    `train.inherit_checkpoints`, a train trial starts from its search trial's weights, with its own
    optimizer and at epoch 1.

    Args:
        trial: The trial to report to.
        checkpoints: Whether to save and restore checkpoints, in `trial.checkpoint_dir`.

    Raises:
        ValueError: During `fit`, if the model to restore is not built, or if `fit` would repeat epochs
            that the checkpoint already has. For the latter, pass `initial_epoch` to `fit`.
    """

    def __init__(self, trial: Trial, checkpoints: bool = True) -> None:
        super().__init__()
        self._trial = trial
        self._folder = trial.checkpoint_dir / f"keras-{trial.stage}" if checkpoints else None

    @property
    def initial_epoch(self) -> int:
        """The number of epochs in the checkpoint, or 0 if there is none.

        Pass this as `initial_epoch` to a trial's second `fit`, and under Keras 2 to every `fit`.
        """
        return _epochs_in(self._folder) if self._folder else 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._epochs_done = done = self.initial_epoch
        self._logs: dict[str, dict[str, float]] = {}
        if not self._folder:
            return
        if not done:
            self._inherit(self._folder.with_name("keras-search"))
            return
        if (saved := self._folder / "logs.json").exists():
            self._logs = {
                step: logs for step, logs in json.loads(saved.read_text()).items() if int(step) <= done
            }
        if self._folder not in _folders_trained_in_this_process:
            self._resume(self._folder)
        elif self.params["epochs"] <= done:
            raise ValueError(self._repeated_epochs_message())

    def _inherit(self, folder: Path) -> None:
        """Start a train trial from the weights that the same architecture's search trial saved in `folder`.

        The optimizer's state and the epoch count are not loaded.
        """
        if not _epochs_in(folder):
            return
        attributes: Any = vars(self.model)
        optimizer, attributes["optimizer"] = attributes["optimizer"], None
        try:
            self._load(folder)
        finally:
            attributes["optimizer"] = optimizer

    def _resume(self, folder: Path) -> None:
        """Restore the weights, the optimizer, the epoch and the history from a checkpoint."""
        optimizer = self.model.optimizer
        if self.model.built and hasattr(optimizer, "build") and not getattr(optimizer, "built", False):
            optimizer.build(self.model.trainable_variables)
        self._load(folder)
        self.model._initial_epoch = self._epochs_done  # as Keras's own BackupAndRestore does
        for step, logs in self._logs.items():
            self._trial.report(int(step), **logs)  # a lost worker may not have sent every report
            for name, value in logs.items():
                self.model.history.history.setdefault(name, []).append(value)

    def _load(self, folder: Path) -> None:
        if not self.model.built:
            raise ValueError("TrialCallback cannot restore a model that is not built; give it a keras.Input")
        self.model.load_weights(str(folder / f"{_epochs_in(folder)}.weights.h5"))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch < self._epochs_done:
            raise ValueError(self._repeated_epochs_message())

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        numbers = {k: float(v) for k, v in (logs or {}).items() if np.ndim(v) == 0 and k != "step"}
        self._trial.report(epoch + 1, **numbers)
        if not self._folder:
            return
        self._logs[str(epoch + 1)] = numbers
        _folders_trained_in_this_process.add(self._folder)
        if self._trial.rank == 0:
            self._save(self._folder, epoch + 1)
        else:  # saving can be a collective operation, so every rank must do it
            with tempfile.TemporaryDirectory() as scratch:
                self._save(Path(scratch), epoch + 1)

    def on_train_end(self, logs: Any = None) -> None:
        self.model._initial_epoch = None

    def _save(self, folder: Path, epochs: int) -> None:
        """Write a checkpoint atomically, and delete the older ones."""
        folder.mkdir(exist_ok=True)
        (folder / "partial.json").write_text(json.dumps(self._logs))
        (folder / "partial.json").replace(folder / "logs.json")
        self.model.save_weights(str(folder / "partial.weights.h5"))
        newest = (folder / "partial.weights.h5").replace(folder / f"{epochs}.weights.h5")
        for older in set(folder.glob("*.weights.h5")) - {newest}:
            older.unlink()

    def _repeated_epochs_message(self) -> str:
        return (
            f"this trial's checkpoint already has {self._epochs_done} epochs, which fit would repeat; "
            "pass it initial_epoch=callback.initial_epoch, or give TrialCallback checkpoints=False"
        )


def _epochs_in(folder: Path) -> int:
    """Return the number of epochs in the folder's newest checkpoint, or 0 if there is none."""
    return max((int(path.name.split(".")[0]) for path in folder.glob("[0-9]*.weights.h5")), default=0)


def report_cost(trial: Trial, model: Any, inputs: Any = None) -> dict[str, float]:
    """Measure a model's size and latency on this worker, and report them as the trial's metrics.

    The job's constraints are checked against both values immediately. A measure or search trial that
    violates one is ended at once, so call this before training.

    Args:
        trial: The trial to report to.
        model: A built Keras model.
        inputs: The batch to time. The default is one example of zeros.

    Returns:
        The reported metrics: `parameters`, the model's number of parameters, and `latency_ms`, the
        median time of `predict_on_batch` in milliseconds.

    Raises:
        ValueError: `inputs` was not given, and the model's inputs are not numbers of a fixed shape.
    """
    if inputs is None:
        inputs = _zero_inputs(model)
    # `predict_on_batch` returns NumPy arrays, so it waits for the device.
    latency = median_milliseconds(lambda: model.predict_on_batch(inputs))
    cost = {"parameters": model.count_params(), "latency_ms": latency}
    trial._write({**cost, "step": None})
    return cost


def _zero_inputs(model: Any) -> Any:
    """Build a batch of one all-zero example for each of the model's inputs."""

    def like(tensor: Any) -> Any:
        return np.zeros((1, *tensor.shape[1:]), getattr(tensor.dtype, "name", tensor.dtype))

    try:
        if isinstance(named := getattr(model, "input", None), dict):
            return {name: like(tensor) for name, tensor in named.items()}
        first, *others = map(like, model.inputs)
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            "the model's inputs are not numbers of a fixed shape; give report_cost `inputs`"
        ) from None
    return [first, *others] if others else first
