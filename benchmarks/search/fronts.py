"""Searches for accuracy and cost together, judged by how much of the table's own front they find."""

from functools import cache

import moocore
import numpy as np

from benchmarks.search.problems import Measured, Problem
from benchmarks.search.runs import Run
from benchmarks.search.tables import table
from nasq.spec.values import Params

BUDGETS = (50, 100)
PAIRS = (
    "nb201_cifar10 titan_rtx_b256_ms",
    "nb201_cifar100 gold_6240_ms",
    "nb201_imagenet16 edgegpu_ms",
    "nb_macro_cifar10 flops",
    "nb_graph_arxiv latency_ms",
)
TRIPLES = tuple(f"{pair} params" for pair in PAIRS)
"""Each problem is named by its table and the columns of its costs."""


@cache
def results(name: str) -> dict[tuple[str, ...], Measured]:
    """Costs that a NAS-Bench-201 table lacks are those of the same cell in `nb201_latency`."""
    source, *costs = name.split()
    more = table("nb201_latency").rows if source.startswith("nb201") else {}
    return {
        key: Measured(row["val"], 0, costs=tuple(row[c] if c in row else more[key][c] for c in costs))
        for key, row in table(source).rows.items()
    }


def problem(name: str) -> Problem:
    space, known = table(name.split()[0]).space, results(name)

    def run(params: Params) -> Measured | None:
        return known.get(tuple(params[decision] for decision in space))

    return Problem(space, run, costs=len(name.split()) - 1)


def _scores(measured: list[Measured]) -> np.ndarray:
    return np.array([[-each.score, *np.log(each.costs)] for each in measured])


@cache
def reference(name: str) -> tuple[np.ndarray, float]:
    """The table's median accuracy and highest costs, and the hypervolume of its own front up to there."""
    scores = _scores(list(results(name).values()))
    point = np.array([np.median(scores[:, 0]), *scores[:, 1:].max(axis=0)])
    return point, moocore.hypervolume(scores, point)


def missing_hypervolume(run: Run) -> list[float]:
    """After each of the budgets. With three objectives, GPSampler is too slow for the larger one."""
    point, whole = reference(run.problem)
    budgets = BUDGETS[:1] if run.sampler == "GPSampler" and run.problem in TRIPLES else BUDGETS
    completions = run.completions(problem(run.problem), budgets[-1])
    found = (_scores([each.measured for each in completions[:n] if each.measured]) for n in budgets)
    missing = [1 - moocore.hypervolume(scores, point) / whole for scores in found]
    return missing + [np.nan] * (len(BUDGETS) - len(budgets))
