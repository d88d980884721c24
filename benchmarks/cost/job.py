"""A problem as a nasq job. This module also runs with the nasq of commit ac6fa4f."""

from typing import Any

from benchmarks.cost.problems import Problem
from nasq import NasJobSpec


def job_for(problem: Problem, workers: int, seed: int, **search: Any) -> NasJobSpec:
    space = {}
    for name, levels in problem.space.items():
        if levels:
            space[name] = {"type": "int", "low": 0, "high": levels - 1}
        else:
            space[name] = {"type": "float", "low": 0, "high": 1}
    stage = {"max_trial_count": 10**6, "max_parallel_trial_count": workers, "job": {"command": ["true"]}}
    return NasJobSpec.model_validate(
        {
            "metric": {"name": "loss", "goal": "minimize"},
            "algorithm": "bayes",
            "seed": seed,
            "space": space,
            "search": stage | search,
        }
    )
