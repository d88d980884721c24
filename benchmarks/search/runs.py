"""One replay for each sampler, problem and seed, boiled down to the numbers that are reported."""

import time
from dataclasses import dataclass
from functools import cache
from statistics import median

import numpy as np

from benchmarks.search.objective import THROUGH_OBJECTIVE, NasqThroughObjective
from benchmarks.search.problems import HARD, Problem, replayed
from benchmarks.search.replay import IN_FLIGHT, Completion, Nasq, Searcher, replay
from benchmarks.search.rival import RIVALS, Rival
from benchmarks.search.tables import table

BUDGETS = (50, 100, 200)
HARD_BUDGET = PROXY_BUDGET = 100
TRAINED = 5

_replayed = cache(replayed)


@dataclass(frozen=True)
class Run:
    sampler: str
    problem: str
    seed: int

    def completions(self, problem: Problem, trials: int) -> list[Completion]:
        return replay(problem, self.searcher(problem), trials, self.own_seed)

    def searcher(self, problem: Problem) -> Searcher:
        if self.sampler in RIVALS:
            return Rival(problem, self.sampler, self.own_seed)
        if self.sampler == THROUGH_OBJECTIVE:
            return NasqThroughObjective(problem, self.own_seed)
        return Nasq(problem, self.sampler, self.own_seed)

    @property
    def own_seed(self) -> int:
        """Or tables with one space would all start from the same draws."""
        return self.seed * 10_000 + sum(self.problem.encode())


def on_table(run: Run) -> list[float]:
    """The regret after each trial. GPSampler, which is slow, stops at 100 and has NaN from there."""
    completions = run.completions(_replayed(run.problem), 100 if run.sampler == "GPSampler" else BUDGETS[-1])
    regrets = np.minimum.accumulate(
        [each.measured.regret if each.measured else np.inf for each in completions]
    )
    return [*regrets, *[np.nan] * (BUDGETS[-1] - len(regrets))]


def at_first_budget(run: Run) -> float:
    """The regret after the smallest of the budgets."""
    completions = run.completions(_replayed(run.problem), BUDGETS[0])
    return min(each.measured.regret for each in completions if each.measured)


def two_stage(run: Run) -> float:
    """The regret in `test` after a search on the 12-epoch score, with its leaders judged by `val`."""
    data = table(run.problem)
    leaders = _best_first(run.completions(_replayed(run.problem, "proxy12"), PROXY_BUDGET))
    rows = list({str(each.params): data.row(each.params) for each in leaders}.values())[:TRAINED]
    return data.column("test")[0] - max(rows, key=lambda row: row["val"])["test"]


def on_hard(run: Run) -> float:
    """The true regret of the feasible trial that scored best."""
    if (run.sampler, run.problem) == ("GPSampler", "conditional"):  # it draws conditional decisions at random
        return np.nan
    return _best_first(run.completions(HARD[run.problem](run.seed), HARD_BUDGET))[0].measured.regret


def cost(run: Run, problem: Problem, trials: int) -> float:
    """CPU milliseconds for a suggestion and its result, as a mean over a span after so many random trials.

    For nasq the span is a fifth of those, so that it has its share of refits. Optuna's cost is steady.
    """
    searcher, span = run.searcher(problem), {"TPE": 40, "GPSampler": 8}.get(run.sampler, trials // 5)
    for each in Run("random", run.problem, run.seed).completions(problem, trials):
        searcher.recall(each.params, problem.run(each.params))
    running = [searcher.ask() for _ in range(IN_FLIGHT)]
    spent = 0.0
    for _ in range(span):
        params, ticket = running.pop(0)
        measured, started = problem.run(params), time.process_time()
        searcher.tell(ticket, measured)
        running.append(searcher.ask())
        spent += time.process_time() - started
    return 1000 * spent / span


def trials_to_the_top(curves: dict[str, np.ndarray]) -> float:
    """The median, over tables and seeds, of the trials until one is among the best 0.1%."""
    needed = []
    for name, by_seed in curves.items():
        values = table(name).column("val")
        allowed = values[0] - values[round(len(values) / 1000) - 1]
        needed += [
            np.argmax(curve <= allowed) + 1 if np.nanmin(curve) <= allowed else np.inf for curve in by_seed
        ]
    return median(needed)


def _best_first(completions: list[Completion]) -> list[Completion]:
    return sorted((each for each in completions if each.measured), key=lambda each: -each.measured.score)
