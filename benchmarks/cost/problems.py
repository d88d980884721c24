"""Tables of learning curves, from the folder `tables` in NASQ_TEST_DATA, and how a tuner reaches a row."""

import csv
import gzip
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

TABLES = (
    "baker_lstm_ptb",
    "baker_metaqnn_cifar10",
    "baker_metaqnn_svhn",
    "baker_resnet_tinyimagenet",
    "lcbench_168329",
    "lcbench_168331",
    "lcbench_189873",
    "lcbench_189908",
    "lcbench_7593",
    "nbnlp_wikitext2",
    "taskset_patch128_lstm128_avg_bs64",
    "taskset_patch128_lstm128_bs64",
    "taskset_patch128_lstm128_embed128_bs64",
    "taskset_patch32_gru128_bs128",
    "taskset_patch32_gru64_avg_bs128",
    "taskset_patch32_irnn64_relu_avg_bs128",
    "taskset_patch32_irnn64_relu_last_bs128",
    "taskset_patch32_lstm128_bs128",
    "taskset_patch32_lstm128_e128_bs128",
    "taskset_patch32_vrnn128_tanh_bs128",
    "taskset_patch32_vrnn64_relu_avg_bs128",
    "taskset_patch32_vrnn64_tanh_avg_bs128",
)
SET_ASIDE = TABLES[1::3]
"""Every third table in alphabetical order. nasq is never tuned on these."""
FOR_TUNING = tuple(name for name in TABLES if name not in SET_ASIDE)

_MOST_LEVELS = 32

Point = Mapping[str, float]


class Run(NamedTuple):
    """One training."""

    values: np.ndarray
    """The metric after each step, signed so that lower is better. NaN once the training has diverged."""
    step_cost: float
    """The cost of a step, in mean full trainings."""
    rank: float
    """The place of the finished model among all of the problem's, from 1."""


@dataclass(frozen=True)
class Problem:
    name: str
    space: dict[str, int | None]
    """Each decision is a whole number from 0 to below its count here, or with None any number from 0 to 1."""
    steps: int
    worst_rank: float
    """The rank of a search that has not finished any model."""
    trainer: Callable[[int], Callable[[Point], Run | None]]
    """Given a seed, returns the function with which one search trains. That gives None once all are tried."""


def data_file(name: str) -> Path:
    path = Path(os.environ.get("NASQ_TEST_DATA", ""), "tables", name)
    if not path.is_file():
        raise click.ClickException(f"{path} is missing; set NASQ_TEST_DATA to the folder that holds `tables`")
    return path


def _places(column: np.ndarray) -> tuple[int | None, np.ndarray]:
    """Return a decision's number of levels, or None if there are many, and each row's place from 0 to 1."""
    levels, indexes, counts = np.unique(column, return_inverse=True, return_counts=True)
    if len(levels) <= _MOST_LEVELS:
        return len(levels), indexes / max(len(levels) - 1, 1)
    return None, (np.cumsum(counts) - counts / 2)[indexes] / len(column)


@cache
def table(name: str) -> Problem:
    """Return a table as a problem.

    Every tuner proposes a point in the same space, and gets the nearest row that it has not yet tried. None
    is told that row's own decisions. The noisy losses of TaskSet count by their best so far.
    """
    with gzip.open(data_file(f"curves_{name}.csv.gz"), "rt", newline="") as file:
        records = list(csv.DictReader(file))

    def columns(names: list[str]) -> np.ndarray:
        return np.array([[float(record[each] or "nan") for each in names] for record in records])

    values = columns([each for each in records[0] if each.startswith("val_")])
    if name.startswith(("lcbench", "baker_metaqnn", "baker_resnet")):
        values = -values
    if name.startswith("taskset"):
        values = np.fmin.accumulate(values, axis=1)
    steps = values.shape[1]
    step_costs = columns(["step_cost"])[:, 0]
    step_costs /= step_costs.mean() * steps
    finals = np.nan_to_num(values[:, -1], nan=np.inf)
    ranks = np.searchsorted(np.sort(finals), finals) + 1

    space, places = {}, []
    for decision in [each for each in records[0] if each.startswith("x_")]:
        levels, place = _places(columns([decision])[:, 0])
        if levels != 1:
            space[decision] = levels
            places.append(place)
    scale = np.array([(levels or 2) - 1 for levels in space.values()])

    def trainer(seed: int) -> Callable[[Point], Run | None]:
        order = np.random.default_rng(seed).permutation(len(values))  # decides between equally near rows
        rows = np.column_stack(places)[order]
        squares = (rows**2).sum(axis=1)

        def train(point: Point) -> Run | None:
            distances = squares - 2 * rows @ (np.array([point[each] for each in space]) / scale)
            nearest = int(distances.round(9).argmin())
            if squares[nearest] == np.inf:
                return None
            squares[nearest] = np.inf
            row = order[nearest]
            return Run(values[row], float(step_costs[row]), float(ranks[row]))

        return train

    return Problem(name, space, steps, len(values), trainer)
