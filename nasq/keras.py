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
        self._folder = trial.checkpoint_dir / "keras" if checkpoints else None

    @property
    def initial_epoch(self) -> int:
        """How many epochs the checkpoint has. Keras 2 needs it passed to `fit`."""
        names = [path.name for path in self._folder.glob("*.weights.h5")] if self._folder else []
        return max((int(name.split(".")[0]) for name in names if name[0].isdigit()), default=0)

    def on_train_begin(self, logs: Any = None) -> None:
        self._done = done = self.initial_epoch
        self._logs: dict[str, dict[str, float]] = {}
        if not (self._folder and done):
            return
        if (kept := self._folder / "logs.json").exists():
            self._logs = {
                step: logs for step, logs in json.loads(kept.read_text()).items() if int(step) <= done
            }
        if self._folder in _trained_here:
            if self.params["epochs"] <= done:
                raise ValueError(self._would_repeat())
            return
        if not self.model.built:
            raise ValueError("TrialCallback cannot restore a model that is not built; give it a keras.Input")
        optimizer = self.model.optimizer
        if hasattr(optimizer, "build") and not getattr(optimizer, "built", False):
            optimizer.build(self.model.trainable_variables)
        self.model.load_weights(str(self._folder / f"{done}.weights.h5"))
        self.model._initial_epoch = done  # as Keras's own BackupAndRestore does
        for step, reported in self._logs.items():  # a lost worker may not have passed them all on
            self._trial.report(int(step), **reported)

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
    tensors = getattr(model, "inputs", None)
    if not tensors or any(None in tuple(tensor.shape)[1:] for tensor in tensors):
        raise ValueError("the model's input shapes are not fixed; pass report_cost a batch as `inputs`")
    batch = [np.zeros((1, *each.shape[1:]), getattr(each.dtype, "name", each.dtype)) for each in tensors]
    return batch[0] if len(batch) == 1 else batch
