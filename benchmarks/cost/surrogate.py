"""LCBench as a continuous problem, through the neural surrogate of YAHPO Gym. It needs onnxruntime.

`python -m benchmarks.cost.surrogate` searches for each task's best accuracy again.
"""

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cost.problems import SET_ASIDE, Point, Problem, Run, data_file

_EPOCHS = 52
_REGRET_FLOOR = 0.1
"""In points of accuracy. A model's "rank" is 1 at the optimum, and grows by 1 for each such loss."""
_SAMPLES = 4096
"""How many random points give a task's mean cost and its worst model."""


class Task(NamedTuple):
    code: int
    """How the surrogate's input names it."""
    best_accuracy: float


class Range(NamedTuple):
    low: float
    high: float
    log: bool = False
    whole: bool = False


TASKS = {
    "surrogate_168329": Task(17, 54.951),
    "surrogate_168331": Task(19, 86.881),
    "surrogate_189873": Task(28, 99.242),
    "surrogate_189908": Task(31, 95.527),
    "surrogate_7593": Task(35, 91.697),
}
SURROGATES_SET_ASIDE = tuple(name for name in TASKS if name.replace("surrogate", "lcbench") in SET_ASIDE)
SURROGATES_FOR_TUNING = tuple(name for name in TASKS if name not in SURROGATES_SET_ASIDE)

_RANGES = {
    "x_batch_size": Range(16, 512, log=True, whole=True),
    "x_learning_rate": Range(1e-4, 0.1, log=True),
    "x_momentum": Range(0.1, 0.99),
    "x_weight_decay": Range(1e-5, 0.1),
    "x_num_layers": Range(1, 5, whole=True),
    "x_max_units": Range(64, 1024, log=True),
    "x_max_dropout": Range(0, 1),
}
"""As in YAHPO Gym's `lcbench/config_space.json`, in the order of the surrogate's inputs."""
_SPACE = dict.fromkeys(_RANGES) | {"x_num_layers": 5}


@cache
def _session() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(data_file("lcbench_surrogate.onnx")), options)


def _predict(code: int, places: np.ndarray, epochs: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """Return the seconds so far and the accuracy, for rows with each decision's place from 0 to 1."""
    columns = [np.broadcast_to(epochs, len(places))]
    for place, (low, high, log, whole) in zip(places.T, _RANGES.values(), strict=True):
        if log:
            column = low * (high / low) ** place
        else:
            column = low + (high - low) * place
        if whole:
            column = column.round()
        columns.append(column)
    inputs = {
        "x_cat": np.full((len(places), 1), code, np.int32),
        "x_cont": np.column_stack(columns).astype(np.float32),
    }
    outputs = _session().run(None, inputs)[0].astype(float)
    return outputs[:, 0], outputs[:, 1]


def _random_places(count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    columns = []
    for levels in _SPACE.values():
        if levels:
            columns.append(rng.integers(levels, size=count) / (levels - 1))
        else:
            columns.append(rng.random(count))
    return np.column_stack(columns)


@cache
def surrogate(name: str) -> Problem:
    """Return a task as a problem. A tuner trains exactly the point that it proposes."""
    code, best_accuracy = TASKS[name]
    seconds, accuracies = _predict(code, _random_places(_SAMPLES), _EPOCHS)
    mean_seconds = float(seconds.mean())
    scale = np.array([(levels or 2) - 1 for levels in _SPACE.values()])

    def rank(accuracy: float) -> float:
        return 1 + max(best_accuracy - float(accuracy), 0) / _REGRET_FLOOR

    def train(point: Point) -> Run:
        place = np.array([point[each] for each in _SPACE]) / scale
        elapsed, curve = _predict(code, np.tile(place, (_EPOCHS, 1)), np.arange(1, _EPOCHS + 1))
        return Run(-curve, float(elapsed[-1]) / mean_seconds / _EPOCHS, rank(curve[-1]))

    def trainer(seed: int) -> Callable[[Point], Run]:
        return train

    return Problem(name, _SPACE, _EPOCHS, rank(accuracies.min()), trainer)


def _search_best_accuracy(code: int) -> float:
    """Climb from the best 60 of a coarse grid and of many random points. Optima often lie on a bound."""
    rng = np.random.default_rng(1)
    grid = list(product([0, 0.5, 1], repeat=len(_SPACE)))
    places = np.vstack([grid, rng.uniform(-0.3, 1.3, (20_000, len(_SPACE))).clip(0, 1)])
    accuracies = _predict(code, places, _EPOCHS)[1]
    best = np.argsort(-accuracies)[:60]
    places, accuracies = places[best], accuracies[best]
    for _ in range(2000):
        lengths = 10 ** rng.uniform(-2.5, -0.2, (len(places), 1))
        is_changed = rng.random(places.shape) < 0.3
        moved = (places + rng.normal(size=places.shape) * lengths * is_changed).clip(0, 1)
        found = _predict(code, moved, _EPOCHS)[1]
        is_better = found > accuracies
        places[is_better], accuracies[is_better] = moved[is_better], found[is_better]
    return float(accuracies.max())


if __name__ == "__main__":
    for name, task in TASKS.items():
        print(f"{name}: {_search_best_accuracy(task.code):.3f}")
