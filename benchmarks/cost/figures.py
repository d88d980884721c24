"""The figures that compare two methods' traces."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.cost.simulation import Trace
from benchmarks.cost.store import Traces

BUDGETS = (48, 96)
MISS_FACTOR = 2
"""A quality that nasq never reaches is counted as reached at this many times the budget of its runs."""
SIGNIFICANCE = 0.05
_ROUNDING = 1 + 1e-9


class Case(NamedTuple):
    """nasq against one rival, on one problem, with one number of workers and one budget."""

    problem: str
    workers: int
    budget: int
    rival_quality: float
    """At the end of the budget."""
    rival_cost: float
    """The cost at which the rival first has that quality."""
    cost: float
    """The cost at which nasq first has it."""
    is_missed: bool

    @property
    def ratio(self) -> float:
        return self.cost / self.rival_cost


class Difference(NamedTuple):
    """Both methods' qualities at the end of a budget, and the p-value for nasq being the worse."""

    problem: str
    workers: int
    budget: int
    quality: float
    rival_quality: float
    p_value: float


def rank_at(trace: Trace, cost: float, worst_rank: float) -> float:
    return min((rank for finished, rank in trace if finished <= cost), default=worst_rank)


def quality(runs: Sequence[Trace], cost: float, worst_rank: float) -> float:
    """Return the geometric mean, over the runs, of the best model's rank at a cost. Lower is better."""
    return geometric_mean(rank_at(trace, cost, worst_rank) for trace in runs)


def cost_to_reach(runs: Sequence[Trace], target: float, worst_rank: float) -> float:
    """Return the cost of the first model with which the quality is `target` or better, or else infinity."""
    for cost in sorted({finished for trace in runs for finished, _ in trace}):
        if quality(runs, cost, worst_rank) <= target * _ROUNDING:
            return cost
    return math.inf


def _settings(own: Traces, rival: Traces, problems: Iterable[str]) -> list[tuple[str, int, int]]:
    """Return each problem, number of workers and budget for which both methods have runs."""
    return [
        (problem, workers, budget)
        for problem in problems
        for workers in sorted({search.workers for search in rival.records})
        for budget in BUDGETS
        if own.runs(problem, workers, budget) and rival.runs(problem, workers, budget)
    ]


def cases(own: Traces, rival: Traces, worst_ranks: Mapping[str, float]) -> list[Case]:
    """Compare nasq with a rival on each problem in `worst_ranks`. Each is taken with all of its seeds.

    If nasq needs more than the rival's budget, its real cost counts, as far as its runs have gone.
    """
    found = []
    for problem, workers, budget in _settings(own, rival, worst_ranks):
        worst_rank = worst_ranks[problem]
        rival_runs = rival.runs(problem, workers, budget)
        target = quality(rival_runs, budget, worst_rank)
        rival_cost = min(cost_to_reach(rival_runs, target, worst_rank), budget)
        own_budget = own.common_budget(problem, workers, budget)
        cost = cost_to_reach(own.runs(problem, workers, own_budget), target, worst_rank)
        counted = min(cost, MISS_FACTOR * own_budget)
        found.append(Case(problem, workers, budget, target, rival_cost, counted, math.isinf(cost)))
    return found


def cost_ratio(compared: Iterable[Case]) -> float:
    """Return the benchmark's figure: the geometric mean of nasq's cost over the rival's."""
    return geometric_mean(case.ratio for case in compared)


def differences(own: Traces, rival: Traces, worst_ranks: Mapping[str, float]) -> list[Difference]:
    """Test whether nasq ends with worse ranks, by a one-sided Mann-Whitney U test over the seeds."""
    from scipy.stats import mannwhitneyu

    found = []
    for problem, workers, budget in _settings(own, rival, worst_ranks):
        ranks, rival_ranks = (
            [rank_at(trace, budget, worst_ranks[problem]) for trace in each.runs(problem, workers, budget)]
            for each in (own, rival)
        )
        p_value = 1.0
        if len({*ranks, *rival_ranks}) > 1:
            p_value = float(mannwhitneyu(ranks, rival_ranks, alternative="greater").pvalue)
        qualities = geometric_mean(ranks), geometric_mean(rival_ranks)
        found.append(Difference(problem, workers, budget, *qualities, p_value))
    return found
