"""Specs and architectures, in the form that the script takes."""

import json
from typing import Any

from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params, fingerprint

MOST_PROPOSALS = 500
"""In one batch."""


def architecture(params: Params) -> dict[str, str]:
    return {"fingerprint": fingerprint(params), "params": json.dumps(params, separators=(",", ":"))}


def lookahead(spec: NasJobSpec) -> int:
    """How many proposals are kept ready, so that no finishing trial waits for the coordinator.

    A sampler that learns gets few, as they go stale. With one trial at a time it gets none, so that
    every proposal follows from all the results before it, and a seed repeats the whole search.
    """
    parallel = spec.search.max_parallel_trial_count
    return min(parallel // 2 if spec.learns else max(2 * parallel, 64), MOST_PROPOSALS)


def batch(proposals: list[Params], informed: int, exhausted: bool) -> dict[str, Any]:
    return {"proposals": list(map(architecture, proposals)), "informed": informed, "exhausted": exhausted}


def configuration(spec: NasJobSpec) -> dict[str, Any]:
    """The spec, and the limits that the script enforces. False removes a limit."""
    search, train = spec.search, spec.train
    limits: dict[str, Any] = {
        "name": spec.name,
        "timeout": spec.timeout or False,
        "max_trial_count": search.max_trial_count,
        "parallel": search.max_parallel_trial_count,
        "lookahead": lookahead(spec),
        "learns": spec.learns and 1,
        "failure_limit": search.failure_limit,
        "fail_fast": not search.max_failed_trial_count and 1,
        "metric": spec.metric.name,
        "keep": spec.leaders_kept() or False,
        "inherit": bool(train and train.inherit_checkpoints) and 1,
        "frequency": train.frequency if train else False,
        "top": train.max_parallel_trial_count if train else False,
        "skip_superseded": bool(train and train.skip_superseded) and 1,
    }
    for stage, job in spec.stages().items():
        limits[f"{stage}_queue"] = job.queue
        limits[f"{stage}_need"] = job.need.model_dump_json()
        limits[f"{stage}_replicas"] = job.replicas
        limits[f"{stage}_cards"] = job.cards
        limits[f"{stage}_share"] = job.share
        limits[f"{stage}_max_attempts"] = job.max_attempts
    return {"spec": json.dumps(spec.model_dump(mode="json")), "limits": limits}
