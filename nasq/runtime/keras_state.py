"""Read and set the state of a Keras model, its optimizer and its callbacks, in Keras 3 and Keras 2."""

from __future__ import annotations

import pickle
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

_CALLBACK_STATE = ("wait", "stopped_epoch", "cooldown_counter", "_ema_weights_in_model")
"""The attributes of a callback that are restored, besides all whose names begin with `best`."""


class ModelWeights:
    """The `Weights` of a Keras model.

    Attributes:
        validated: The weights of the last validation, if they may be others than the model has after it.
    """

    def __init__(self, model: Any, is_first_rank: bool) -> None:
        self._model = model
        self._is_first_rank = is_first_rank
        self.validated: list[Any] | None = None

    def copy(self, path: Path) -> Any:
        return self.validated or self._model.get_weights()

    def write(self, weights: Any, path: Path) -> None:
        if self._is_first_rank:
            path.write_bytes(pickle.dumps(weights))

    def read(self, path: Path) -> Any:
        return pickle.loads(path.read_bytes())

    def load(self, weights: Any) -> None:
        self._model.set_weights(weights)


def load_with_optimizer(model: Any, path: Path, rate: float | None) -> None:
    """Load the weights and the optimizer's state. Keras 2 leaves the learning `rate` out of that file."""
    optimizer = model.optimizer
    if model.built and hasattr(optimizer, "build") and not getattr(optimizer, "built", False):
        optimizer.build(model.trainable_variables)
    _load(model, path)
    if rate is not None:
        optimizer.learning_rate = rate


def load_without_optimizer(model: Any, path: Path) -> None:
    attributes = vars(model)
    optimizer, attributes["optimizer"] = attributes["optimizer"], None
    try:
        _load(model, path)
    finally:
        attributes["optimizer"] = optimizer


def _load(model: Any, path: Path) -> None:
    if not model.built:
        raise ValueError("TrialCallback cannot restore a model that is not built; give it a keras.Input")
    model.load_weights(str(path))


def averages_without_validating(model: Any, callbacks: list[Any]) -> bool:
    """Whether `fit` ends by putting averaged weights into the model, which no validation has seen."""
    kinds = {kind.__name__ for callback in callbacks for kind in type(callback).__mro__}
    return getattr(model.optimizer, "use_ema", False) and "SwapEMAWeights" not in kinds


def fixed_rate(optimizer: Any) -> float | None:
    """Return the learning rate, or None if it follows a schedule."""
    rate = getattr(getattr(optimizer, "inner_optimizer", optimizer), "_learning_rate", None)
    if hasattr(rate, "assign"):
        return float(rate.numpy())  # type: ignore[union-attr]
    return None


def steps_taken(optimizer: Any) -> int:
    """Return the optimizer's count of steps, or 0 for a model that trains with optimizers of its own."""
    iterations = getattr(optimizer, "iterations", 0)
    if hasattr(iterations, "numpy"):
        return int(iterations.numpy())
    return int(iterations)


def advance_schedule(optimizer: Any, steps: int) -> None:
    """Move a new optimizer's schedule of the learning rate on by `steps`, if it has one."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if callable(getattr(inner, "_learning_rate", None)):
        counter = getattr(inner, "_iterations", inner.iterations)
        counter.assign(steps * (getattr(inner, "gradient_accumulation_steps", None) or 1))


def start_at(model: Any, epochs_done: int) -> None:
    """Make the `fit` that is beginning skip epochs, in the ways of Keras's own `BackupAndRestore`."""
    model._initial_epoch = epochs_done
    keras_2_hook = "_maybe_load_initial_counters_from_ckpt"

    def epoch_and_batch(*arguments: Any) -> tuple[int, int]:
        del vars(model)[keras_2_hook]
        return epochs_done, 0

    if hasattr(model, keras_2_hook):
        vars(model)[keras_2_hook] = epoch_and_batch


def add_to_history(model: Any, epoch: int, logs: dict[str, float] | None) -> None:
    """Add an epoch of an earlier attempt, counted from 1, to what `fit` returns."""
    history = getattr(model, "history", None)
    if logs is not None and history is not None:
        history.on_epoch_end(epoch - 1, logs)


def callback_states(callbacks: list[Any]) -> dict[str, dict[str, Any]]:
    """Return what callbacks such as `EarlyStopping` have learned from the epochs so far."""
    return {
        key: {
            name: value
            for name, value in vars(callback).items()
            if (name.startswith("best") or name in _CALLBACK_STATE) and _is_data(value)
        }
        for key, callback in _by_key(callbacks).items()
    }


def set_callback_states(callbacks: list[Any], states: dict[str, dict[str, Any]]) -> None:
    for key, callback in _by_key(callbacks).items():
        vars(callback).update(states.get(key, {}))


def has_stopped_early(callbacks: list[Any]) -> bool:
    """Return whether an `EarlyStopping` has ended the training. Another callback may only obey a signal."""
    return any(getattr(callback, "stopped_epoch", 0) for callback in callbacks)


def restored_epoch(model: Any, callbacks: list[Any]) -> int | None:
    """Return the epoch, counted from 1, whose weights an `EarlyStopping` has put back into the model."""
    for callback in reversed(callbacks):
        best = getattr(callback, "best_weights", None)
        if isinstance(best, list) and hasattr(callback, "best_epoch"):
            current = model.get_weights()
            if len(best) == len(current) and all(map(np.array_equal, best, current)):
                return int(callback.best_epoch) + 1
    return None


def _by_key(callbacks: list[Any]) -> dict[str, Any]:
    """Name each callback by its class, and by its place among those of that class."""
    counts: Counter[str] = Counter()
    found = {}
    for callback in callbacks:
        name = type(callback).__name__
        counts[name] += 1
        found[f"{name}-{counts[name]}"] = callback
    return found


def _is_data(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_data, value.values()))
    if isinstance(value, (list, tuple)):
        return all(map(_is_data, value))
    return value is None or isinstance(value, (int, float, np.number, np.bool_, np.ndarray))
