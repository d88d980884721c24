"""Helpers for trials that use Keras. Like everything that a trial imports, this module runs on Python 3.8."""

from __future__ import annotations

import inspect
import json
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nasq.runtime import checkpoints, exporting, keras_state, model_files
from nasq.runtime.checkpoints import Checkpoint
from nasq.runtime.exported import ExportedModel
from nasq.runtime.keras_state import ModelWeights
from nasq.runtime.timing import check_no_runtime_options, report_size_and_latency
from nasq.runtime.training import Training, next_checkpoint
from nasq.runtime.trial import Trial

if os.environ.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true"):
    import tf_keras as keras
else:
    import keras

__all__ = ["TrialCallback", "export", "report_cost"]


@dataclass
class _Fits:
    """The calls of `fit` for one model, which together are one training.

    Attributes:
        checkpoint: The checkpoint of an earlier attempt, until the `fit` that wrote it has resumed from it.
        ends: The last epoch of each `fit` so far, counted from 1.
        logs: The logs of each epoch, by its number as text.
    """

    training: Training
    checkpoint: Checkpoint | None = None
    ends: list[int] = field(default_factory=list)
    logs: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def epochs(self) -> int:
        if not self.ends:
            return 0
        return self.ends[-1]

    @property
    def lacks_last_value(self) -> bool:
        """Whether the job's metric is in the logs, but not in those of the last epoch."""
        epochs = [int(epoch) for epoch, logs in self.logs.items() if self.training.reports.metric in logs]
        return bool(epochs) and max(epochs) < self.epochs


_fits_by_model: weakref.WeakKeyDictionary[Any, _Fits] = weakref.WeakKeyDictionary()


class TrialCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """A Keras callback that reports each epoch's logs, and resumes training after a restart.

    The logs keep Keras's names, such as `val_accuracy`, and are reported as steps 1, 2, 3... After each
    epoch the callback saves a checkpoint of the weights, the optimizer and the other callbacks, atomically.
    With `use: best`, `fit` leaves the model with the weights of its best epoch. With
    `train.inherit_checkpoints`, a train trial starts from its search trial's weights, with its own
    optimizer and at epoch 1. The callback runs after all others, wherever it is in the list.

    Args:
        trial: The trial to report to.
        checkpoints: Whether to save and restore checkpoints, in `trial.checkpoint_dir`.

    Raises:
        ValueError: During `fit`, if the model to restore is not built, or if a model's second `fit` would
            repeat epochs. For the latter, pass `initial_epoch` to `fit`.
    """

    def __init__(self, trial: Trial, checkpoints: bool = True) -> None:
        super().__init__()
        self._trial = trial
        self._saves = checkpoints
        self._others: list[Any] = []
        self._weights: ModelWeights | None = None
        self._epochs: int | None = None
        self._goes_on = False

    @property
    def initial_epoch(self) -> int:
        """The number of epochs that are done. Pass this as `initial_epoch` to a model's second `fit`."""
        self._goes_on = True
        if self._epochs is not None:
            return self._epochs
        # Which model will be fitted is not known yet. If it has been before, `on_train_begin` corrects this.
        checkpoint = next_checkpoint(self._trial, "keras", _read)
        if self._saves and checkpoint is not None:
            return int(checkpoint.details["ends"][0])
        return 0

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        # Keras tells a callback nothing of the others, but it is their list that calls this method.
        frame = inspect.currentframe()
        while frame is not None and not isinstance(frame.f_locals.get("self"), keras.callbacks.CallbackList):
            frame = frame.f_back
        if frame is not None and self in frame.f_locals["self"].callbacks:
            callback_list = frame.f_locals["self"]
            self._others = [each for each in callback_list.callbacks if each is not self]
            callback_list.callbacks = [*self._others, self]

    def on_train_begin(self, logs: Any = None) -> None:
        self._fits = fits = self._fits_of_model()
        training = fits.training
        if fits.epochs and self._saves and self.params["epochs"] <= fits.epochs:
            raise ValueError(self._repeated_epochs_message())
        self._weights = ModelWeights(self.model, training.is_first_rank)
        self._watch_model_checkpoints()
        fits.ends.append(fits.epochs)
        if fits.checkpoint is None:
            if len(fits.ends) == 1:
                self._inherit(self._weights)
            elif self._goes_on:
                keras_state.start_at(self.model, fits.epochs)
        elif training.is_current(fits.checkpoint):
            self._resume(fits.checkpoint, self._weights)
        else:
            self._resume_other_version(fits.checkpoint)
        self._epochs, self._goes_on = fits.epochs, False
        training.begin(self._weights)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch >= self._fits.epochs:
            return
        if self._saves:
            raise ValueError(self._repeated_epochs_message())
        self._fits.training.begin_again()

    def on_test_begin(self, logs: Any = None) -> None:
        if self._weights is None or not self._fits.training.uses_best:
            return
        if getattr(self.model.optimizer, "use_ema", False):
            self._weights.validated = self.model.get_weights()  # `SwapEMAWeights` has just swapped them in

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        fits = self._fits
        numbers = {k: float(v) for k, v in (logs or {}).items() if np.ndim(v) == 0 and k != "step"}
        with fits.training.saving():
            fits.training.report(numbers, epoch + 1)
            fits.logs[str(epoch + 1)] = numbers
            fits.ends[-1] = self._epochs = epoch + 1
            if self._saves:
                self._save()

    def on_train_end(self, logs: Any = None) -> None:
        training = self._fits.training
        self.model._initial_epoch = None
        self._weights = None
        for callback in self._others:
            vars(callback).pop("_get_file_path", None)
        training.end()
        restored = keras_state.restored_epoch(self.model, self._others)
        if restored is not None and training.best_step is None:
            training.report_final(training.reports.values_at(restored))
            return
        training.warn_of_best_files()
        if self._fits.lacks_last_value:
            training.warn_of_unvalidated_end()
        elif keras_state.averages_without_validating(self.model, self._others):
            training.warn_of_last_value(
                f"the model ends with the optimizer's averaged weights, and {training.reports.metric} is "
                "that of the plain ones; add the callback SwapEMAWeights"
            )

    def _fits_of_model(self) -> _Fits:
        fits = _fits_by_model.get(self.model)
        if fits is not None and fits.training.trial is self._trial and fits.training.saves == self._saves:
            return fits
        fits = _Fits(Training(self._trial, "keras", saves=self._saves, is_first_rank=self._trial.rank == 0))
        if self._saves:
            fits.checkpoint = _read(fits.training.folder)
        fits.training.restore_files(fits.checkpoint)
        _fits_by_model[self.model] = fits
        return fits

    def _inherit(self, weights: ModelWeights) -> None:
        """In a train trial, load the weights that the search trial's training left."""
        folder = self._fits.training.search_folder
        if folder is None:
            return
        checkpoint = _read(folder)
        if checkpoint is None:
            return
        keras_state.load_without_optimizer(self.model, folder / checkpoint.name)
        if checkpoint.best_name is not None:
            weights.load(weights.read(folder / checkpoint.best_name))

    def _resume(self, checkpoint: Checkpoint, weights: ModelWeights) -> None:
        """Go on from the checkpoint. If a later `fit` wrote it, skip this one."""
        fits, details, last = self._fits, checkpoint.details, self.params["epochs"]
        path, index, first = fits.training.folder / checkpoint.name, len(fits.ends) - 1, fits.epochs + 1
        if not checkpoint.is_recorded and last < details["ends"][-1]:
            details["ends"].insert(index, last)
        is_skipped = index < len(details["ends"]) - 1
        fits.ends[-1], fits.logs = details["ends"][index], details["logs"]
        if is_skipped:
            keras_state.load_without_optimizer(self.model, path)
        else:
            keras_state.load_with_optimizer(self.model, path, details.get("rate"))
            self._restore_callbacks(checkpoint)
            fits.checkpoint = None
        if index == 0:
            fits.training.resume(checkpoint, weights)
        for epoch in range(first, fits.epochs + 1):
            keras_state.add_to_history(self.model, epoch, fits.logs.get(str(epoch)))
        if is_skipped or details.get("has_stopped"):
            keras_state.start_at(self.model, last)
        else:
            keras_state.start_at(self.model, fits.epochs)

    def _restore_callbacks(self, checkpoint: Checkpoint) -> None:
        fits = self._fits
        if checkpoint.is_recorded:
            states = pickle.loads((fits.training.folder / checkpoint.details["callbacks"]).read_bytes())
            keras_state.set_callback_states(self._others, states)
            return
        # Their state was not saved. The best model that they can still choose is the checkpoint's own.
        for callback in self._others:
            if isinstance(callback, (keras.callbacks.ModelCheckpoint, keras.callbacks.EarlyStopping)):
                callback.on_epoch_end(fits.epochs - 1, dict(fits.logs.get(str(fits.epochs), {})))

    def _resume_other_version(self, checkpoint: Checkpoint) -> None:
        """Take only the weights and the epoch from what other code saved, and leave an epoch to train."""
        fits, saved_epochs = self._fits, checkpoint.details["ends"][-1]
        keras_state.load_without_optimizer(self.model, fits.training.folder / checkpoint.name)
        fits.ends[-1] = min(saved_epochs, max(self.params["epochs"] - 1, 0))
        fits.checkpoint = None
        steps = checkpoint.details.get("steps", saved_epochs * (self.params.get("steps") or 0))
        keras_state.advance_schedule(self.model.optimizer, steps * fits.epochs // saved_epochs)
        keras_state.start_at(self.model, fits.epochs)

    def _watch_model_checkpoints(self) -> None:
        """Have each `ModelCheckpoint` say which file it is about to write."""
        self._targets: dict[int, tuple[Path, object]] = {}
        self._best_files: dict[int, Path] = {}
        is_watching = self._saves and self._trial.rank == 0
        for index, callback in enumerate(self._others):
            if is_watching and isinstance(callback, keras.callbacks.ModelCheckpoint):
                callback._get_file_path = partial(self._file_path, index)

    def _file_path(self, index: int, *arguments: Any, **options: Any) -> Any:
        callback = self._others[index]
        path = type(callback)._get_file_path(callback, *arguments, **options)
        self._fits.training.files.before_writing(path)
        if callback.save_best_only:
            target = model_files.absolute(path)
            self._targets[index] = target, model_files.stamp(target)
        return path

    def _best_model_files(self) -> set[Path]:
        """Return the file that each `ModelCheckpoint` with `save_best_only` has written last."""
        paths = set(self._fits.training.files.copies)
        for index, (target, stamp) in self._targets.items():
            if model_files.stamp(target) != stamp:
                paths.discard(self._best_files.get(index, target))
                paths.add(target)
                self._best_files[index] = target
        return paths

    def _save(self) -> None:
        fits, training, optimizer = self._fits, self._fits.training, self.model.optimizer
        name = training.new_name(fits.epochs, ".weights.h5")
        states = training.new_name(fits.epochs, ".callbacks")
        if training.is_first_rank:
            training.folder.mkdir(exist_ok=True)
            self.model.save_weights(str(training.folder / name))
            (training.folder / states).write_bytes(pickle.dumps(keras_state.callback_states(self._others)))
        else:  # saving can be a collective operation, so every rank must do it
            with tempfile.TemporaryDirectory() as scratch:
                self.model.save_weights(str(Path(scratch, name)))
        details = {
            "ends": fits.ends,
            "logs": fits.logs,
            "callbacks": states,
            "has_stopped": self.model.stop_training and keras_state.has_stopped_early(self._others),
            "rate": keras_state.fixed_rate(optimizer),
            "steps": keras_state.steps_taken(optimizer),
        }
        training.commit(name, details, [states], self._best_model_files())

    def _repeated_epochs_message(self) -> str:
        return (
            f"this model's checkpoint already has {self._fits.epochs} epochs, which fit would repeat; pass "
            "it initial_epoch=callback.initial_epoch and more epochs, or give TrialCallback checkpoints=False"
        )


def _read(folder: Path) -> Checkpoint | None:
    """Return a folder's checkpoint, also if an earlier release wrote it as `EPOCH.weights.h5`."""
    checkpoint = checkpoints.read(folder)
    stems = [path.name.split(".")[0] for path in folder.glob("*.weights.h5")]
    done = max((int(stem) for stem in stems if stem.isdecimal()), default=0)
    if checkpoint is not None or not done:
        return checkpoint
    logs = {}
    if (folder / "logs.json").exists():
        logs = json.loads((folder / "logs.json").read_bytes())
    logs = {step: values for step, values in logs.items() if int(step) <= done}
    reports = [{**values, "step": int(step)} for step, values in logs.items()]
    return Checkpoint(f"{done}.weights.h5", reports=reports, details={"ends": [done], "logs": logs})


def report_cost(
    trial: Trial,
    model: Any,
    inputs: Any = None,
    *,
    runtime: str | None = None,
    threads: int = 1,
    timer: Callable[[Path], float] | None = None,
) -> dict[str, float]:
    """Measure a model's size and latency, and report them as the trial's metrics.

    The job's constraints are checked against the values immediately. A measure or search trial that
    violates one is ended at once, so call this before training.

    Args:
        trial: The trial to report to.
        model: A built Keras model.
        inputs: The batch to time. The default is one example of zeros.
        runtime: `onnx`, `litert` or `litert-int8`, to time a temporary file of that format in its own
            runtime, on the CPU. An architecture that cannot be exported is rejected.
        threads: The number of threads for `runtime`.
        timer: A function that times that file elsewhere, such as on a device. It takes the file's path, and
            returns milliseconds.

    Returns:
        The reported metrics: `parameters`, the model's number of parameters, and `latency_ms`, the
        median time of `predict_on_batch` in milliseconds. With `runtime`, that is the time of the file, and
        `bytes` is its size.

    Raises:
        ValueError: `inputs` was not given, and the model's inputs are not numbers of a fixed shape. Or
            `runtime` is no format, or is missing beside `threads` or `timer`.
        ModuleNotFoundError: A package that `runtime` needs is missing.
    """
    if inputs is None:
        inputs = _zero_inputs(model, "report_cost")
    if runtime is not None:
        return exporting.report_cost(trial, _exporter(model, inputs), runtime, threads, timer)
    check_no_runtime_options(threads, timer)
    # `predict_on_batch` returns NumPy arrays, so it waits for the device.
    return report_size_and_latency(trial, model.count_params(), lambda: model.predict_on_batch(inputs))


def export(
    trial: Trial,
    model: Any,
    format: str,
    inputs: Any = None,
    *,
    calibration: Any = None,
    path: str | Path | None = None,
) -> ExportedModel:
    """Write a model as a file for a device, and report the file's size as `bytes`.

    An architecture that cannot be exported, or whose file does not run, is rejected.

    Args:
        trial: The trial to report to.
        model: A built model of Keras 3, on TensorFlow.
        format: `onnx`, `litert` or `litert-int8`.
        inputs: A batch, whose shapes the file will take. The default is one example.
        calibration: For `litert-int8`, training examples in the form of `inputs`, from which the range of
            each layer's values is found. About 200 are enough. The other formats ignore it.
        path: The file. The default is `model.onnx`, `model.tflite` or `model-int8.tflite`, in
            `trial.output_dir`.

    Returns:
        The file in its runtime, with `path` and `predict(inputs)`.

    Raises:
        ValueError: `format` is no format, `inputs` is needed, or `calibration` is missing or does not fit.
        ModuleNotFoundError: A package that the format needs is missing.
    """
    if inputs is None:
        inputs = _zero_inputs(model, "export")
    return exporting.export(trial, _exporter(model, inputs), format, calibration, path)


def _exporter(model: Any, inputs: Any) -> exporting.Exporter:
    from nasq.runtime.keras_export import KerasExporter  # it imports Keras 3, which tf_keras's users may lack

    return KerasExporter(model, inputs)


def _zero_inputs(model: Any, helper: str) -> Any:
    """Build a batch of one all-zero example for each of the model's inputs."""

    def like(tensor: Any) -> Any:
        return np.zeros((1, *tensor.shape[1:]), getattr(tensor.dtype, "name", tensor.dtype))

    try:
        named = getattr(model, "input", None)
        if isinstance(named, dict):
            return {name: like(tensor) for name, tensor in named.items()}
        first, *others = map(like, model.inputs)
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            f"the model's inputs are not numbers of a fixed shape; give {helper} `inputs`"
        ) from None
    if others:
        return [first, *others]
    return first
