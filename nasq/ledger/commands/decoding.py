"""Turn the ledger's hashes into the records that users read."""

import json
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any, get_args

from pydantic import TypeAdapter

from nasq.artifacts.layout import is_s3_store
from nasq.model.records import AttemptRecord, JobSummary, RoundRecord, TrialRecord, TrialState
from nasq.policies.doubts import ResultFacts, doubts
from nasq.runtime.suggestions import values_of, without_markers
from nasq.spec.values import flatten

_DOUBT_FACTS = TypeAdapter(ResultFacts)
_JSON_FIELDS_OF_A_TRIAL = {
    "params",
    "suggested",
    "attributes",
    "metrics",
    "step",
    "warnings",
    "failed_on",
    "saved",
    "outlook",
}


def _times(fields: dict[str, Any]) -> dict[str, datetime]:
    return {
        name: datetime.fromtimestamp(int(fields[name]) / 1000, UTC)
        for name in ("created_at", "started_at", "ended_at", "last_output_at", "deadline", "eta")
        if name in fields
    }


def trial_record(fields: dict[str, Any]) -> TrialRecord:
    decoded: dict[str, Any] = fields | _times(fields)
    for name in _JSON_FIELDS_OF_A_TRIAL & fields.keys():
        decoded[name] = json.loads(fields[name])
    proposal = decoded["params"]
    version = None
    if "started_at" in fields:
        version = fields.get("version", 1)
    decoded.update(
        proposal=proposal,
        params=values_of(decoded.get("suggested", {})) or without_markers(proposal),
        metrics=decoded.get("metrics", {}),
        version=version,
        children=fields.get("children", "").split(),
        workers=_workers(fields),
        search_trial=fields.get("parent"),
        seconds=round(float(fields.get("seconds_so_far") or fields.get("seconds", 0)), 3),
        suspended=fields.get("gate") == "suspended",
        is_stopped_by_model=fields["state"] == "stopped" and ("curve" in fields or "judged_step" in fields),
        leased="token" in fields,
        saved=[manifest["key"] for manifest in decoded.get("saved", [])],
        in_s3=is_s3_store(fields.get("stores", "").rpartition(" ")[2]),
    )
    if "resources" in fields:
        decoded["resources"] = json.loads(json.loads(fields["resources"])["request"])
    return TrialRecord.model_validate(decoded)


def _workers(trial: dict[str, Any]) -> list[str]:
    if "workers" in trial:
        return list(json.loads(trial["workers"]))
    if "worker" in trial:
        return [trial["worker"]]
    return []


def attempts_of(trial: dict[str, Any], ended: list[str]) -> list[AttemptRecord]:
    """Build the record of each attempt of a trial, including one that is under way.

    `trial` is the trial's Redis hash, and `ended` holds the JSON records of the attempts that have ended.
    """
    records = list(map(json.loads, ended))
    if "attempt_at" in trial:
        if trial["state"] == "running":
            state, reason = "running", trial.get("reason")
        else:
            state, reason = "queued", trial.get("cancelled_for")
        current = {
            "number": trial["attempts"],
            "workers": _workers(trial),
            "resources": json.loads(trial["running_with"]),
            "started_at": trial["attempt_at"],
            "state": state,
            "reason": reason,
        }
        records.append(current)
    return [
        AttemptRecord.model_validate(
            each | _times(each) | {"state": each["state"].replace("queued", "interrupted")}
        )
        for each in records
    ]


def round_record(fields: dict[str, Any]) -> RoundRecord:
    lists = {name: fields[name].split() for name in ("top", "promoted")}
    return RoundRecord.model_validate({**fields, **lists, "number": fields["id"]})


def _result_facts(fields: dict[str, Any]) -> ResultFacts:
    if "baseline" in fields:  # of an Optuna objective
        given = flatten(without_markers(json.loads(fields["baseline"]["given"])))
        asked = values_of(json.loads(fields["baseline"]["asked"]))
        fields["drawn_for_baseline"] = [name for name in asked if name not in given]
    return _DOUBT_FACTS.validate_python(fields)


def job_summary(fields: dict[str, Any]) -> JobSummary:
    names = [each["name"] for each in json.loads(fields["stages"])]
    counts = {
        stage: {state: fields.get(f"{stage}:{state}", 0) for state in get_args(TrialState)}
        for stage in [*names, "train"]
    }
    best = None
    if "best" in fields:
        best = trial_record(fields["best"])
    faults = [
        each | {"failures": each["excused"], "barred": "blamed_for" in each}
        for each in sorted(fields.get("tallies", []), key=itemgetter("worker", "stage"))
    ]
    budget = None
    if "uncounted" not in fields:
        budget = fields["budget"]
    peaks = {
        stage: [fields[f"{stage}_{name}"] for name in ("peaks", "peak_gpu_memory", "gpu_capacity")]
        for stage in counts
        if f"{stage}_peaks" in fields
    }
    decoded = {"counts": counts, "best": best, "worker_faults": faults, "budget": budget, "peaks": peaks}
    decoded["has_train_stage"] = "train" in names
    decoded["finalists"] = json.loads(fields.get("finalists", "[]"))
    decoded["verdict"] = None
    if "verdict" in fields and "confirming" not in fields:  # an interim one would be wrong more often
        decoded["verdict"] = json.loads(fields["verdict"])
    if "paused" in fields:
        decoded["state"] = "paused"
    decoded["doubts"] = found = doubts(_result_facts(fields["doubt_facts"]))
    decoded["reason"] = "; ".join(filter(None, [fields.get("reason"), *found.values()])) or None
    return JobSummary.model_validate({**fields, **_times(fields), **decoded})
