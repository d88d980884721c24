"""The requests that store trials which have run outside nasq: `lua/commands/importing.lua`."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from nasq.ledger import encoding
from nasq.ledger.records import TrialState
from nasq.ledger.requests import Arguments, Configuration, Count, Exact, Finite, OfJob
from nasq.runtime.suggestions import values_of
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import scores_of

_TRIALS_AT_ONCE = 100


@dataclass(frozen=True, kw_only=True)
class ImportedTrial:
    """A search trial that has ended outside nasq. The fields are those of `TrialRecord`."""

    state: TrialState
    reason: str | None
    suggested: dict[str, Any]
    metrics: dict[str, float]
    attributes: dict[str, Any]
    curve: dict[int, float]
    """The job's metric by step."""
    started_at: datetime
    ended_at: datetime


class _Trial(Arguments):
    state: str
    score: Finite | None
    fields: dict[str, bool | int | str]
    steps: dict[str, Exact]


class _AddTrials(OfJob):
    command, slow = "importing.add_trials", True
    configuration: Configuration
    after: Count
    trials: list[_Trial]


def import_requests(job: str, spec: NasJobSpec, trials: Sequence[ImportedTrial]) -> Iterator[OfJob]:
    configuration = encoding.configuration(spec)
    for after in range(0, len(trials), _TRIALS_AT_ONCE):
        encoded = [_encode(trial, spec) for trial in trials[after : after + _TRIALS_AT_ONCE]]
        yield _AddTrials(job=job, configuration=configuration, after=after, trials=encoded)


def _encode(trial: ImportedTrial, spec: NasJobSpec) -> _Trial:
    scores = scores_of(spec.all_objectives, trial.metrics) if trial.state == "succeeded" else []
    started, ended = (encoding.milliseconds(each.timestamp()) for each in (trial.started_at, trial.ended_at))
    value = trial.metrics.get(spec.metric.name, math.nan)
    fields: dict[str, bool | int | str] = {
        "params": encoding.compact(values_of(trial.suggested)),
        "suggested": encoding.compact(trial.suggested),
        "metrics": json.dumps(trial.metrics),
        "attributes": encoding.compact(trial.attributes),
        "value": math.isfinite(value) and repr(value),
        "other_scores": " ".join(map(repr, scores[1:])) or False,
        "queue": spec.search.job.queue,
        "reason": trial.reason or False,
        "created_at": started,
        "started_at": started,
        "ended_at": ended,
        "seconds": repr(max(ended - started, 0) / 1000),
    }
    steps = {f"{step} {spec.metric.name}": each for step, each in trial.curve.items()}
    return _Trial(state=trial.state, score=scores[0] if scores else None, fields=fields, steps=steps)
