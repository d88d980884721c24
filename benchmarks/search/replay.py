"""Running one sampler on one problem, with trials in flight."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Any, Protocol

from benchmarks.search.problems import Measured, Problem
from nasq import NasJobSpec
from nasq.policies.lookahead import lookahead
from nasq.samplers.base import MEASURED, History
from nasq.samplers.registry import sampler_for
from nasq.spec.objective import violation
from nasq.spec.values import Params

IN_FLIGHT = 8


class Searcher(Protocol):
    def ask(self) -> tuple[Params, Any]:
        """An architecture, and a ticket to give back with its result."""

    def tell(self, ticket: Any, measured: Measured | None) -> None: ...

    def recall(self, params: Params, measured: Measured | None) -> None:
        """Take in a trial that it did not propose."""


def job_for(problem: Problem, algorithm: str, seed: int, **more: Any) -> NasJobSpec:
    return NasJobSpec.model_validate(
        {
            "metric": {"name": "score"},
            "objectives": [{"name": f"cost {n}", "goal": "minimize"} for n in range(problem.costs)],
            "algorithm": algorithm,
            "seed": seed,
            "space": problem.space,
            "constraints": [{"metric": "size", "max": problem.max_size}] if problem.max_size else [],
            "search": {
                "max_trial_count": 1,
                "max_parallel_trial_count": IN_FLIGHT,
                "job": {"command": ["true"]},
            },
            **more,
        }
    )


class Nasq:
    """As in a fleet, a result's slot goes to the first of a batch that was ready before that result came."""

    def __init__(self, problem: Problem, algorithm: str, seed: int, **more: Any) -> None:
        self.spec = job_for(problem, algorithm, seed, **more)
        self._sampler = sampler_for(self.spec)
        self._history = History()
        self._batch = lookahead(self.spec) if self.spec.learns else 1
        self._trials = count()
        self._unheard: list[tuple[int, str, dict[str, float]]] = []

    def ask(self) -> tuple[Params, Any]:
        while len(self._unheard) > 1:
            self._history.end(*self._unheard.pop(0))
        params = self._next()
        self._history.start(trial := next(self._trials), params)
        return params, trial

    def _next(self) -> Params:
        return self._sampler.propose(self._history, self._batch)[0]

    def tell(self, ticket: Any, measured: Measured | None) -> None:
        metrics = {"score": measured.score, "size": measured.size} if measured else {}
        metrics |= {f"cost {n}": cost for n, cost in enumerate(measured.costs if measured else ())}
        state = "infeasible" if violation(self.spec.constraints, metrics) else "succeeded"
        self._unheard.append((ticket, state if measured else "failed", metrics))

    def tell_size(self, ticket: Any, size: float) -> bool:
        """Give the result of a measure trial. Return whether the architecture gets a search trial."""
        fits = not violation(self.spec.constraints, {"size": size})
        self._unheard.append((ticket, MEASURED if fits else "infeasible", {"size": size}))
        return fits

    def recall(self, params: Params, measured: Measured | None) -> None:
        self._history.start(trial := next(self._trials), params)
        self.tell(trial, measured)


@dataclass(frozen=True)
class Completion:
    params: Params
    measured: Measured | None
    """None if it failed or is infeasible."""


def replay(problem: Problem, searcher: Searcher, trials: int, seed: int) -> list[Completion]:
    return list(completions(problem, searcher, trials, seed))


def completions(problem: Problem, searcher: Searcher, trials: int, seed: int) -> Iterator[Completion]:
    """The first so many completions. Durations are log-normal, and the same for every sampler."""
    durations, now, started = Random(f"durations:{seed}"), 0.0, 0
    running: list[tuple[float, int, Params, Any]] = []
    for _ in range(trials):
        while len(running) < IN_FLIGHT and started < trials:
            started += 1
            heapq.heappush(running, (now + durations.lognormvariate(0, 0.5), started, *searcher.ask()))
        now, _, params, ticket = heapq.heappop(running)
        measured = problem.run(params)
        searcher.tell(ticket, measured)
        too_large = measured and problem.max_size and measured.size > problem.max_size
        yield Completion(params, None if too_large else measured)
