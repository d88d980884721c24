"""Searches that begin with a good or a poor baseline, beside the same searches without one."""

from functools import cache
from random import Random
from typing import Any, NamedTuple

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


CASES = (Case("Best 5%, 20 trials", 0, 0.05, 20), Case("Worst half, 100 trials", 0.5, 1, 100))


class StartingWith(Nasq):
    """As in a job with a baseline, the first trial is given."""

    def __init__(self, first: Params, problem: Problem, algorithm: str, seed: int, **more: Any) -> None:
        super().__init__(problem, algorithm, seed, **more)
        self._first = first

    def _next(self) -> Params:
        if not self._history.seen:
            return self._first
        return super()._next()


def regrets(run: Run) -> list[list[float]]:
    """For each case: the regret without a baseline, with one that only runs first, and with the prior."""
    problem, found = _replayed(run.problem), []
    for case in CASES:
        baseline = drawn_baseline(run, case)
        searchers = (
            Nasq(problem, run.sampler, run.own_seed),
            StartingWith(baseline, problem, run.sampler, run.own_seed),
            StartingWith(baseline, problem, run.sampler, run.own_seed, baseline=baseline),
        )
        found.append([final_regret(problem, each, case.trials, run.own_seed) for each in searchers])
    return found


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


@cache
def _best_first(name: str) -> list[tuple[Any, ...]]:
    rows = table(name).rows
    return sorted(rows, key=lambda key: -rows[key]["val"])


_replayed = cache(replayed)
