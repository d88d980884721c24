"""Help for trials that use Keras. Like the rest of what a trial imports, it runs on Python 3.8."""

from __future__ import annotations

import json
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from nasq.runtime.trial import Trial, as_numbers

if os.environ.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true"):
    import tf_keras as keras
else:
    import keras

__all__ = ["TrialCallback", "report_cost"]

_WARM_UP_CALLS = 3
_TIMED_CALLS = 25
_TIMED_SECONDS = 2

_trained_here: set[Path] = set()


class TrialCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Reports each epoch's logs, as steps 1, 2, 3... and carries on from the last epoch after a restart.

    A checkpoint holds the weights and the optimizer, and is whole or absent.
    """

    def __init__(self, trial: Trial, checkpoints: bool = True) -> None:
        super().__init__()
        self._trial = trial
        self._folder = trial.checkpoint_dir / f"keras-{trial.stage}" if checkpoints else None

    @property
    def initial_epoch(self) -> int:
        """How many epochs the checkpoint has. Keras 2 needs it passed to `fit`."""
        return _epochs_in(self._folder) if self._folder else 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._done = done = self.initial_epoch
        self._logs: dict[str, dict[str, float]] = {}
        if not self._folder:
            return
        if not done:
            self._inherit(self._folder.with_name("keras-search"))
            return
        if (kept := self._folder / "logs.json").exists():
            self._logs = {
                step: logs for step, logs in json.loads(kept.read_text()).items() if int(step) <= done
            }
        if self._folder not in _trained_here:
            self._resume(self._folder)
        elif self.params["epochs"] <= done:
            raise ValueError(self._would_repeat())

    def _inherit(self, folder: Path) -> None:
        """A train trial takes its search trial's weights, but keeps its own optimizer and epochs."""
        if not _epochs_in(folder):
            return
        attributes: Any = vars(self.model)
        optimizer, attributes["optimizer"] = attributes["optimizer"], None
        try:
            self._load(folder)
        finally:
            attributes["optimizer"] = optimizer

    def _resume(self, folder: Path) -> None:
        optimizer = self.model.optimizer
        if self.model.built and hasattr(optimizer, "build") and not getattr(optimizer, "built", False):
            optimizer.build(self.model.trainable_variables)
        self._load(folder)
        self.model._initial_epoch = self._done  # as Keras's own BackupAndRestore does
        for step, logs in self._logs.items():
            self._trial.report(int(step), **logs)  # a lost worker may not have passed them all on
            for name, value in logs.items():
                self.model.history.history.setdefault(name, []).append(value)

    def _load(self, folder: Path) -> None:
        if not self.model.built:
            raise ValueError("TrialCallback cannot restore a model that is not built; give it a keras.Input")
        self.model.load_weights(str(folder / f"{_epochs_in(folder)}.weights.h5"))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch < self._done:
            raise ValueError(self._would_repeat())

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        numbers = as_numbers({k: v for k, v in (logs or {}).items() if np.ndim(v) == 0 and k != "step"})
        self._trial.report(epoch + 1, **numbers)
        if not self._folder:
            return
        self._logs[str(epoch + 1)] = numbers
        _trained_here.add(self._folder)
        if self._trial.rank == 0:
            self._save(self._folder, epoch + 1)
        else:  # saving can be a step that all ranks must take together
            with tempfile.TemporaryDirectory() as scratch:
                self._save(Path(scratch), epoch + 1)

    def on_train_end(self, logs: Any = None) -> None:
        self.model._initial_epoch = None

    def _save(self, folder: Path, epochs: int) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "partial.json").write_text(json.dumps(self._logs))
        (folder / "partial.json").replace(folder / "logs.json")
        self.model.save_weights(str(folder / "partial.weights.h5"))
        newest = (folder / "partial.weights.h5").replace(folder / f"{epochs}.weights.h5")
        for older in set(folder.glob("*.weights.h5")) - {newest}:
            older.unlink()

    def _would_repeat(self) -> str:
        return (
            f"this trial's checkpoint already has {self._done} epochs, and fit would number its own from the "
            "start; pass it initial_epoch=callback.initial_epoch, or give TrialCallback checkpoints=False"
        )


def _epochs_in(folder: Path) -> int:
    return max((int(path.name.split(".")[0]) for path in folder.glob("[0-9]*.weights.h5")), default=0)


def report_cost(trial: Trial, model: Any, inputs: Any = None) -> dict[str, float]:
    """Report `parameters` and `latency_ms`, the median time of a prediction on this worker.

    `inputs` is the batch to time, by default one example of zeros. Both are final figures, so a search
    trial that breaks a constraint with them is ended at once, and need not train.
    """
    if inputs is None:
        inputs = _zeros(model)
    for _ in range(_WARM_UP_CALLS):
        model.predict_on_batch(inputs)
    times: list[float] = []
    while len(times) < _TIMED_CALLS and (len(times) < 3 or sum(times) < _TIMED_SECONDS):
        started = time.perf_counter()
        model.predict_on_batch(inputs)
        times.append(time.perf_counter() - started)
    cost = {"parameters": model.count_params(), "latency_ms": 1000 * statistics.median(times)}
    trial._write({**cost, "step": None})
    return cost


def _zeros(model: Any) -> Any:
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
