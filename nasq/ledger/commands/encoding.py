"""Turn specs, architectures, workers and outcomes into arguments of the ledger's commands."""

import json
import math
import os
import time
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any

from nasq.artifacts.layout import is_s3_store
from nasq.job_code.bundle import Bundle
from nasq.model.members import GpuShare, Member
from nasq.model.progress import Outcome, Progress
from nasq.policies import retry
from nasq.policies.lookahead import lookahead, measured_ahead
from nasq.policies.pruning import RungReport
from nasq.policies.stopping.facts import most_suspended
from nasq.policies.thinned_curve import CurveReport
from nasq.spec.job import NasJobSpec
from nasq.spec.resources import ResourceRequest, queue_name
from nasq.spec.stages import stages_of
from nasq.spec.values import Params, fingerprint

Arguments = dict[str, Any]

_OUTPUT = {True: "files", False: "empty", None: None}
_OPTIONAL_FIELDS = (
    "owner",
    "priority",
    "timeout",
    "max_gpu_hours",
    "deadline_at",
    "deadline_in",
    "keep",
    "measure_limit",
    "measured_ahead",
    "frequency",
    "seeds",
    "most_suspended",
)
_WORKER_FIELDS = ("id", "name", "fleet", "kernel", "slots", "cpu_slots", "queues", "own_queue", "store")


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def exact(number: float | None) -> str | None:
    """Return a number as text, since Lua would round it."""
    if number is None:
        return None
    return repr(float(number))


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def ago(moment: float | None) -> int | None:
    """Return the milliseconds since a value of `time.monotonic`, which mean the same on every machine."""
    if moment is None:
        return None
    return milliseconds(time.monotonic() - moment)


def architecture(params: Params) -> Arguments:
    return {"fingerprint": fingerprint(params), "params": compact(params)}


def secrets(values: Mapping[str, str] | None) -> str | None:
    if not values:
        return None
    return compact(values)


def unwanted(reasons: Mapping[int, str]) -> list[Arguments]:
    """Encode the trials to cancel, each with its reason."""
    return [{"trial": trial, "reason": reason} for trial, reason in reasons.items()]


def resources(request: ResourceRequest) -> Arguments:
    """Return a resource request in the form that `lua/lib/stages.lua` describes."""
    hardware = "cpu"
    if request.gpu_count:
        hardware = "gpu"  # for any model, since a worker cannot listen for every name that matches its GPUs
    return {
        "queue": request.queue,
        "carrier": queue_name(request.tool, hardware),
        "replicas": request.replicas,
        "gpus": request.gpu_count,
        "needs_scheduler": any(
            [
                request.labels,
                request.exclusive,
                request.assets,
                request.worker_data,
                request.cpus,
                request.memory,
            ]
        ),
        "request": request.model_dump_json(exclude_defaults=True),
    }


def configuration(spec: NasJobSpec) -> Arguments:
    """Return the spec as JSON, with the fields of the job's Redis hash that are derived from it.

    `lua/schema.lua` lists those fields. One that is False is removed from the hash. The spec leaves out the
    notice URLs, which are given apart.
    """
    search, train = spec.search, spec.train
    top_size = train.max_parallel_trial_count if train else 1
    stages = [
        {
            "name": stage.name,
            "source": stage.source,
            "priority": stage.priority,
            "urgent_priority": stage.urgent_priority,
            "parallel": stage.parallel,
            "max_attempts": stage.job.max_attempts,
            "resources": resources(stage.job.resources),
        }
        for stage in stages_of(spec).values()
    ]
    flags = {
        "uncounted": search.max_trial_count is None,
        "learns": spec.learns,
        "fail_fast": not search.max_failed_trial_count,
        "objectives": bool(spec.objectives),
        "keeps_all": bool(spec.objectives) and search.keep_files == "all",
        "has_assets": any(job.assets for job in spec.stages().values()),
        "inherit": train is not None and train.inherit_checkpoints,
        "skip_superseded": train is not None and train.skip_superseded,
    }
    fields: Arguments = dict.fromkeys([*flags, *_OPTIONAL_FIELDS], False)
    fields |= {name: 1 for name, is_set in flags.items() if is_set}
    fields |= {
        "name": spec.name,
        "metric": spec.metric.name,
        "stages": compact(stages),
        "max_trial_count": search.trial_limit,
        "lookahead": lookahead(spec),
        "failure_limit": search.failure_limit,
    }
    for name in ("owner", "priority", "timeout", "max_gpu_hours"):
        if getattr(spec, name):
            fields[name] = getattr(spec, name)
    if isinstance(spec.deadline, datetime):
        fields["deadline_at"] = milliseconds(spec.deadline.timestamp())
    elif isinstance(spec.deadline, float):
        fields["deadline_in"] = milliseconds(spec.deadline)
    if spec.leaders_kept():
        fields["keep"] = spec.leaders_kept()
    elif spec.objectives:
        fields["keep"] = top_size + (spec.baseline is not None)
    if spec.measures_first:
        fields["measure_limit"] = spec.measure_limit
        fields["measured_ahead"] = measured_ahead(spec)
    if search.curve_stopping:
        fields["most_suspended"] = most_suspended(search.max_parallel_trial_count)
    if train:
        fields["frequency"] = train.frequency
    if train and train.seeds > 1:
        fields["seeds"] = train.seeds
    return {
        "spec": json.dumps(spec.model_dump(mode="json", exclude={"notify"})),
        "notify": compact([url.get_secret_value() for url in spec.notify]),
        "fields": fields,
    }


def code(bundle: Bundle) -> Arguments:
    left_out = {os.fsencode(path).decode(errors="replace"): why for path, why in bundle.left_out.items()}
    return {
        "digest": bundle.digest,
        "left_out": compact(left_out),
        "git_commit": bundle.git_commit,
        "git_dirty": bundle.git_dirty,
    }


def worker_facts(worker: Member) -> Arguments:
    return {name: getattr(worker, name) for name in _WORKER_FIELDS} | {"in_s3": is_s3_store(worker.store)}


def booking(worker: Member, gpus: list[GpuShare]) -> Arguments:
    """Encode a slot of a worker and shares of its GPUs, as `lua/lib/bookings.lua` describes them.

    The GPU model that is recorded for the trial is that of its first GPU.
    """
    return {
        "worker": worker_facts(worker),
        "gpus": gpus,
        "accelerator": gpus[0].accelerator if gpus else None,
    }


def progress(new: Progress) -> Arguments:
    """Encode an attempt's progress, but for its log's tail and its manifest, which are sent apart."""
    encoded = new.model_dump(
        include={"drops", "log_end", "log_base", "gpu_peak", "trouble", "prune", "stalled", "longest_silence"}
    )
    encoded["value"] = _finite(new.value)
    encoded["steps"] = {f"{step} {name}": exact(value) for (step, name), value in new.steps.items()}
    encoded["output"] = _OUTPUT[new.has_output]
    encoded["wrote_ago_ms"] = ago(new.wrote_at)
    for name in ("warnings", "attributes", "suggested"):
        if getattr(new, name):
            encoded[name] = compact(getattr(new, name))
    if new.step is not None:
        encoded["step"] = repr(new.step)
    if new.rungs:
        encoded["rungs"] = _rungs(new.rungs)
    if new.curve:
        encoded["curve"] = _curve(new.curve)
    if new.restart:
        encoded["restart"] = new.restart._asdict()
    if new.result:
        origins = new.result._asdict()
        encoded["metrics"] = json.dumps(origins.pop("metrics"))
        if any(origins.values()):
            encoded["origins"] = compact(origins)
    return encoded


def _curve(report: CurveReport) -> Arguments:
    points = [(step, value if math.isfinite(value) else None) for step, value in report.points]
    return report._asdict() | {"points": compact(points), "step": repr(report.points[-1][0])}


def _rungs(report: RungReport) -> Arguments:
    values = [
        {"rung": str(each.rung), "score": exact(each.score), "other_scores": _words(each.other_scores)}
        for each in report.rungs
    ]
    return report._asdict() | {"rungs": values, "step": exact(report.step)}


def result(outcome: Outcome, charged: int, max_attempts: int) -> Arguments:
    """Decide whether a trial runs again after an attempt's `outcome`, and encode that for the ledger.

    `charged` is how many earlier attempts count against `max_attempts`. Raises ValueError for an outcome
    that the ledger could store only in part.
    """
    blame, escalation = outcome.blame, outcome.escalation
    again = None
    if blame:
        again = blame.retry
    elif escalation and escalation.charged:
        again = "charged"
    decision = retry.decide(outcome.cause, outcome.reason, charged, max_attempts, outcome.retry or again)
    if decision.state in ("failed", "infeasible") and not decision.reason:
        raise ValueError(f"a trial that is {decision.state} needs a reason")
    if outcome.score is not None and decision.state != "succeeded":
        raise ValueError("only a success has a score")
    return asdict(decision) | {
        "cause": outcome.cause,
        "resources": resources(escalation.resources) if escalation else None,
        "needs_largest_gpu": bool(escalation and escalation.needs_largest_gpu),
        "score": _finite(outcome.score),
        "other_scores": _words(outcome.other_scores),
        "ago_ms": ago(outcome.at),
        "blame": blame,
    }


def _finite(number: float | None) -> str | None:
    if number is not None and not math.isfinite(number):
        raise ValueError(f"a trial cannot be ranked by {number}")
    return exact(number)


def _words(scores: tuple[float, ...]) -> str | None:
    return " ".join(map(repr, scores)) or None
