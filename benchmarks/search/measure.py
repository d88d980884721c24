"""NAS-Bench-201 under a latency limit that a tenth of it meets, with and without a measure stage."""

import heapq
from collections import deque
from functools import cache
from itertools import count
from random import Random
from typing import Any, NamedTuple

import numpy as np

from benchmarks.search import fronts
from benchmarks.search.problems import Measured, Problem
from benchmarks.search.replay import IN_FLIGHT, Nasq
from benchmarks.search.runs import Run
from benchmarks.search.tables import table
from nasq.policies.lookahead import measured_ahead
from nasq.spec.values import Params

SEARCH_TRIALS = 50
PROBLEMS = (*fronts.PAIRS[:3], "nb201_cifar10 edgegpu_ms", "nb201_cifar100 edgegpu_ms")
MEASURING_TIME = 0.02
"""As a share of a typical search trial's time."""
STAGE = " with a measure stage"
"""The end of the name of a sampler that has one."""


class Figures(NamedTuple):
    regret: float
    early_violations: float
    late_violations: float
    """The shares of the first and of the last quarter of the architectures tried that broke the limit."""
    tried: int


@cache
def problem(name: str) -> Problem:
    whole, known = fronts.problem(name), fronts.results(name).values()
    limit = float(np.quantile([each.costs[0] for each in known], 0.1))
    best = max(each.score for each in known if each.costs[0] <= limit)

    def run(params: Params) -> Measured:
        found = whole.run(params)
        return Measured(found.score, best - found.score, found.costs[0])

    return Problem(whole.space, run, limit)


def under_the_limit(run: Run) -> Figures:
    """Without the measure stage, a violator uses a search trial, and the sampler is told its accuracy too."""
    limited = problem(run.problem)
    if run.sampler.endswith(STAGE):
        tried = _replay_with_measure_stage(limited, run.own_seed)
    else:
        tried = [each.measured for each in run.completions(limited, SEARCH_TRIALS)]
    worst = table(run.problem.split()[0]).column("val")[0]  # if nothing feasible is found, there is no model
    early, *_, late = np.array_split([each is None for each in tried], 4)
    return Figures(min((e.regret for e in tried if e), default=worst), early.mean(), late.mean(), len(tried))


def _replay_with_measure_stage(limited: Problem, seed: int) -> list[Measured | None]:
    """One device measures, ahead of the search trials. Return each architecture's result, or None."""
    stage = {"max_trial_count": 20 * SEARCH_TRIALS, "job": {"command": ["true"]}}
    searcher = Nasq(limited, "bayes", seed, measure=stage)
    most_open, most_measured = IN_FLIGHT + measured_ahead(searcher.spec), searcher.spec.measure_limit
    durations, order, now = Random(f"durations:{seed}"), count(), 0.0
    running: list[tuple[float, int, str, Measured, Any]] = []
    waiting: deque[tuple[Measured, Any]] = deque()
    tried: list[Measured | None] = []
    while True:
        stages = [each[2] for each in running]
        has_budget = sum(map(bool, tried)) < SEARCH_TRIALS and len(tried) < most_measured
        if waiting and stages.count("search") < IN_FLIGHT:
            end = now + durations.lognormvariate(0, 0.5)
            heapq.heappush(running, (end, next(order), "search", *waiting.popleft()))
        elif "measure" not in stages and has_budget and len(running) + len(waiting) < most_open:
            params, ticket = searcher.ask()
            heapq.heappush(
                running, (now + MEASURING_TIME, next(order), "measure", limited.run(params), ticket)
            )
        elif not running:
            return tried
        else:
            now, _, stage, result, ticket = heapq.heappop(running)
            if stage == "search":
                searcher.tell(ticket, result)
            else:
                tried.append(result if searcher.tell_size(ticket, result.size) else None)
                waiting += [(result, ticket)] if tried[-1] else []
