"""The jobs, fleets and worker losses that the benchmark draws from a seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from random import Random
from statistics import median
from typing import NamedTuple

from benchmarks.search.tables import NB201, table

KINDS = (
    "deadline",
    "max_gpu_hours",
    "max_gpu_hours, small",
    "deadline, short trials",
    "deadline and a count",
    "deadline, 5 seeds",
    "max_gpu_hours, 5 seeds",
)


class Architecture(NamedTuple):
    score: float
    search_seconds: float
    train_seconds: float


class Loss(NamedTuple):
    """A worker that dies without warning."""

    at: float
    worker: int
    back_after: float | None
    """The seconds until it is started again, or None if it never is."""


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """One job and its fleet. Every trial takes one slot and one GPU."""

    seed: int
    architectures: Sequence[Architecture]
    """The search space, best score first."""
    workers: Sequence[int]
    """The slots of each worker."""
    frequency: int
    top: int
    improving: bool = False
    """Whether the search keeps finding better architectures until the end, or draws them at random."""
    losses: Sequence[Loss] = ()
    deadline: float | None = None
    max_gpu_hours: float | None = None
    max_trial_count: int | None = None
    has_baseline: bool = False
    seeds: int = 1
    plan_every: float = 1
    """The longest time between two calls of the policy, in seconds."""


@cache
def _architectures(name: str, median_seconds: float | None) -> tuple[list[Architecture], float]:
    """Return a table's architectures, best first, and its median training length.

    A search trial is 12 epochs of the training's 200. With `median_seconds`, all lengths are rescaled.
    """
    rows = list(table(name).rows.values())
    typical = median(row["train_s"] for row in rows)
    scale = median_seconds / typical if median_seconds else 1
    lengths = [(row["proxy12"], row["train_s"] * scale) for row in rows]
    found = [Architecture(score, seconds * 12 / 200, seconds) for score, seconds in lengths]
    return sorted(found, reverse=True), typical * scale


def scenario(kind: str, seed: int) -> Scenario:
    """Draw a job of one of `KINDS`."""
    rng = Random(f"{kind}:{seed}")
    architectures, training = _architectures(NB201[seed % 3], 8 if kind == "deadline, short trials" else None)
    slots = rng.randint(2, 32)
    size = min(rng.choice((1, 2, 4, 8)), slots // 2)
    workers = [min(size, slots - first) for first in range(0, slots, size)]
    budget = rng.uniform(3, 30) * training
    has_seeds = kind.endswith(", 5 seeds")
    kind = kind.removesuffix(", 5 seeds")
    gpu_seconds = {"max_gpu_hours": budget * slots, "max_gpu_hours, small": budget}.get(kind)
    length = gpu_seconds / slots if gpu_seconds else budget
    lost = rng.sample(range(len(workers)), min(rng.choice((0, 1, 2, 3)), len(workers) - 1))
    count = round(rng.uniform(0.3, 1.2) * budget * slots / (training * 12 / 200))
    return Scenario(
        seed=seed,
        architectures=architectures,
        workers=workers,
        frequency=rng.choice((10, 20, 50, 100, 200)),
        top=rng.randint(1, 5),
        improving=rng.random() < 0.5,
        losses=[
            Loss(rng.uniform(0, length), worker, rng.choice((None, rng.uniform(0.1, 1) * training)))
            for worker in lost
        ],
        deadline=None if gpu_seconds else budget,
        max_gpu_hours=gpu_seconds and gpu_seconds / 3600,
        max_trial_count=count if kind == "deadline and a count" else None,
        has_baseline=has_seeds,
        seeds=5 if has_seeds else 1,
        plan_every=max(min(training, length) / 100, 1),
    )
