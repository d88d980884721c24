"""Trials that have run outside nasq, in the form that `lua/commands/importing.lua` stores."""

import json
import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from nasq.ledger.commands import encoding
from nasq.model.records import TrialState
from nasq.runtime.suggestions import values_of
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import scores_of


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


def encode_imported(trial: ImportedTrial, spec: NasJobSpec) -> encoding.Arguments:
    scores, score = [], None
    if trial.state == "succeeded":
        scores = scores_of(spec.all_objectives, trial.metrics)
        score = encoding.exact(scores[0])
    started, ended = (encoding.milliseconds(each.timestamp()) for each in (trial.started_at, trial.ended_at))
    value = trial.metrics.get(spec.metric.name, math.nan)
    fields = {
        "params": encoding.compact(values_of(trial.suggested)),
        "suggested": encoding.compact(trial.suggested),
        "metrics": json.dumps(trial.metrics),
        "attributes": encoding.compact(trial.attributes),
        "queue": spec.search.job.queue,
        "created_at": started,
        "started_at": started,
        "ended_at": ended,
        "seconds": repr(max(ended - started, 0) / 1000),
    }
    if math.isfinite(value):
        fields["value"] = repr(value)
    if len(scores) > 1:
        fields["other_scores"] = " ".join(map(repr, scores[1:]))
    if trial.reason:
        fields["reason"] = trial.reason
    steps = {f"{step} {spec.metric.name}": encoding.exact(each) for step, each in trial.curve.items()}
    return {"state": trial.state, "score": score, "fields": fields, "steps": steps}
