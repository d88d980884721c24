"""Searches that begin with a good or a poor baseline, beside the same searches without one."""

from functools import cache
from random import Random
from typing import Any, NamedTuple

import numpy as np

from benchmarks.search.problems import Problem, replayed
from benchmarks.search.replay import Nasq, completions
from benchmarks.search.runs import Run
from benchmarks.search.tables import LCBENCH, NB201, table
from nasq.spec.values import Params

FAMILIES = {"NAS-Bench-201": NB201, "lcbench": LCBENCH}


class Case(NamedTuple):
    """A baseline is drawn evenly from the rows between two shares of a table, which is sorted best first."""

    title: str
    start: float
    end: float
    trials: int


CASES = {
    "good-baseline": Case("Best 5%, 20 trials", 0, 0.05, 20),
    "poor-baseline": Case("Worst half, 100 trials", 0.5, 1, 100),
}


class StartingWith(Nasq):
    """As in a job with a baseline, the first trial is given."""

    def __init__(self, first: Params, problem: Problem, algorithm: str, seed: int, **more: Any) -> None:
        super().__init__(problem, algorithm, seed, **more)
        self._first = first

    def _next(self) -> Params:
        if not self._history.seen:
            return self._first
        return super()._next()


def regrets(case: Case, run: Run) -> list[float]:
    """The regret without a baseline, with one that only runs first, and with one that is also the prior."""
    problem, baseline = _replayed(run.problem), drawn_baseline(run, case)
    searchers = (
        Nasq(problem, run.sampler, run.own_seed),
        StartingWith(baseline, problem, run.sampler, run.own_seed),
        StartingWith(baseline, problem, run.sampler, run.own_seed, baseline=baseline),
    )
    return [final_regret(problem, each, case.trials, run.own_seed) for each in searchers]


def drawn_baseline(run: Run, case: Case) -> Params:
    rows = _best_first(run.problem)
    part = rows[round(case.start * len(rows)) : round(case.end * len(rows))]
    row = Random(f"baseline:{run.own_seed}").choice(part)
    return dict(zip(table(run.problem).space, row, strict=True))


def final_regret(problem: Problem, searcher: Nasq, trials: int, seed: int) -> float:
    """The regret of a search of so many trials. To save time, it ends once it has found the table's best."""
    least = float("inf")
    for each in completions(problem, searcher, trials, seed):
        if each.measured:
            least = min(least, each.measured.regret)
        if not least:
            break
    return least


def ratio(by_seed: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """The ratio of two means over the same seeds, and its standard error by the delta method."""
    found = by_seed.mean() / others.mean()
    residuals = (by_seed - found * others) / others.mean()
    return found, residuals.std(ddof=1) / np.sqrt(len(residuals))


@cache
def _best_first(name: str) -> list[tuple[Any, ...]]:
    rows = table(name).rows
    return sorted(rows, key=lambda key: -rows[key]["val"])


_replayed = cache(replayed)
