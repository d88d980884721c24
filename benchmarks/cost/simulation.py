"""One search by one tuner, on some workers, in simulated time. A mean full training takes one unit."""

import heapq
from typing import Literal, Protocol

from benchmarks.cost.problems import Point, Problem, Run

START_COST = 0.01
"""What it costs to start a trial or to resume one, in mean full trainings."""

Verdict = Literal["continue", "suspend", "stop"]
Trace = list[tuple[float, float]]
"""The cost at which each better model was finished, and its rank. Cost is the time, times the workers."""


class Tuner(Protocol):
    def suggest(self, new_trial: int, now: float) -> Point | int | None:
        """Fill a free worker with a point, for trial `new_trial`, with a suspended trial, or not at all."""

    def report(self, trial: int, step: int, value: float, now: float) -> Verdict:
        """Take a trial's value after a step, from 1. Lower is better, and NaN has diverged.

        After the problem's last step the trial has ended, whatever the verdict.
        """


def simulate(problem: Problem, tuner: Tuner, workers: int, budget: float, seed: int) -> Trace:
    """Search until the cost reaches `budget`, or the best model of all is finished.

    Only a trial that has reached its last step is a model. No tuner is told the budget, so the beginning of a
    trace is the trace of a smaller one. A tuner's own computing is free.
    """
    train = problem.trainer(seed)
    runs: list[Run] = []
    reached: list[int] = []
    running: list[tuple[float, int]] = []
    trace: Trace = []
    now, best, has_rows = 0.0, problem.worst_rank, True
    while best > 1:
        while len(running) < workers:
            suggestion = tuner.suggest(len(runs), now)
            if suggestion is None:
                break
            if isinstance(suggestion, int):
                trial = suggestion
            else:
                run = train(suggestion)
                if run is None:
                    has_rows = False
                    break
                trial = len(runs)
                runs.append(run)
                reached.append(0)
            heapq.heappush(running, (now + START_COST + runs[trial].step_cost, trial))
        if not running or not has_rows:
            break
        now, trial = heapq.heappop(running)
        if now * workers > budget:
            break
        run = runs[trial]
        reached[trial] += 1
        verdict = tuner.report(trial, reached[trial], float(run.values[reached[trial] - 1]), now)
        if reached[trial] == problem.steps and run.rank < best:
            best = run.rank
            trace.append((now * workers, best))
        if reached[trial] < problem.steps and verdict == "continue":
            heapq.heappush(running, (now + run.step_cost, trial))
    return trace
