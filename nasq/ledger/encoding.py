"""Turn specs, architectures, workers and outcomes into the parts of the ledger's requests."""

import json
import os
import time
from datetime import datetime
from typing import Literal

from nasq.artifacts.layout import is_s3_store
from nasq.job_code.bundle import Bundle
from nasq.ledger import requests
from nasq.ledger.members import GpuShare, Member
from nasq.ledger.messages import Outcome, Progress
from nasq.policies import retry
from nasq.policies.lookahead import lookahead, measured_ahead
from nasq.spec.job import NasJobSpec
from nasq.spec.resources import ResourceRequest, carrier_of
from nasq.spec.stages import stages_of
from nasq.spec.values import Params, fingerprint

_OUTPUT: dict[bool | None, Literal["files", "empty"] | None] = {True: "files", False: "empty", None: None}


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def architecture(params: Params) -> requests.Architecture:
    return requests.Architecture(fingerprint=fingerprint(params), params=compact(params))


def batch(proposals: list[Params], informed: int, exhausted: bool, waits: bool = False) -> requests.Batch:
    return requests.Batch(
        proposals=list(map(architecture, proposals)), informed=informed, exhausted=exhausted, waits=waits
    )


def resources(request: ResourceRequest) -> requests.Resources:
    return requests.Resources(
        queue=request.queue,
        carrier=carrier_of(request.queue),
        replicas=request.replicas,
        gpus=request.gpu_count,
        needs_scheduler=bool(request.labels or request.exclusive or request.requirements_digest),
        request=request.model_dump_json(exclude_defaults=True),
    )


def configuration(spec: NasJobSpec) -> requests.Configuration:
    """Return the spec as JSON, with the fields of the job's Redis hash that are derived from it.

    `lua/schema.lua` lists those fields.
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
            "resources": resources(stage.job.resources).model_dump(),
        }
        for stage in stages_of(spec).values()
    ]
    fields = {
        "name": spec.name,
        "owner": spec.owner or False,
        "priority": spec.priority or False,
        "metric": spec.metric.name,
        "stages": compact(stages),
        "timeout": spec.timeout or False,
        "max_trial_count": search.trial_limit,
        "uncounted": search.max_trial_count is None and 1,
        "deadline_at": isinstance(spec.deadline, datetime) and milliseconds(spec.deadline.timestamp()),
        "deadline_in": isinstance(spec.deadline, float) and milliseconds(spec.deadline),
        "max_gpu_hours": spec.max_gpu_hours or False,
        "lookahead": lookahead(spec),
        "learns": spec.learns and 1,
        "failure_limit": search.failure_limit,
        "fail_fast": not search.max_failed_trial_count and 1,
        "objectives": bool(spec.objectives) and 1,
        "keep": spec.leaders_kept() or (bool(spec.objectives) and top_size),
        "keeps_all": bool(spec.objectives) and search.keep_files == "all" and 1,
        "measure_limit": spec.measures_first and spec.measure_limit,
        "measured_ahead": spec.measures_first and measured_ahead(spec),
        "has_requirements": any(job.requirements_digest for job in spec.stages().values()) and 1,
        "inherit": bool(train and train.inherit_checkpoints) and 1,
        "frequency": train.frequency if train else False,
        "skip_superseded": bool(train and train.skip_superseded) and 1,
    }
    return requests.Configuration.model_validate(
        {
            "spec": json.dumps(spec.model_dump(mode="json", exclude={"notify"})),
            "notify": compact([url.get_secret_value() for url in spec.notify]),
            "fields": fields,
        }
    )


def code(bundle: Bundle) -> requests.Code:
    return requests.Code(
        digest=bundle.digest,
        left_out=compact(
            {os.fsencode(path).decode(errors="replace"): why for path, why in bundle.left_out.items()}
        ),
        git_commit=bundle.git_commit,
        git_dirty=bundle.git_dirty,
    )


def worker_facts(worker: Member) -> requests.WorkerFacts:
    return requests.WorkerFacts(
        id=worker.id,
        name=worker.name,
        fleet=worker.fleet,
        kernel=worker.kernel,
        slots=worker.slots,
        cpu_slots=worker.cpu_slots,
        queues=worker.queues,
        own_queue=worker.own_queue,
        store=worker.store,
        in_s3=is_s3_store(worker.store),
    )


def gpu_shares(gpus: list[GpuShare]) -> list[requests.GpuShare]:
    return [requests.GpuShare(id=gpu.id, share=gpu.share, limit=gpu.limit) for gpu in gpus]


def accelerator(gpus: list[GpuShare]) -> str | None:
    """Return the GPU model to record for a trial: that of its first GPU, or None if it has no GPU."""
    return gpus[0].accelerator if gpus else None


def progress(new: Progress) -> requests.Progress:
    rungs = new.rungs and requests.Rungs(
        rungs=[
            requests.RungValue(rung=each.rung, score=each.score, other_scores=_words(each.other_scores))
            for each in new.rungs.rungs
        ],
        step=new.rungs.step,
        unconfirmed=new.rungs.unconfirmed,
        repeats_steps=new.rungs.repeats_steps,
    )
    origins = new.result._asdict() if new.result else {}
    metrics = origins.pop("metrics", None)
    return requests.Progress(
        metrics=None if metrics is None else json.dumps(metrics),
        value=new.value,
        step=None if new.step is None else repr(new.step),
        origins=compact(origins) if any(origins.values()) else None,
        warnings=compact(new.warnings) if new.warnings else None,
        output=_OUTPUT[new.has_output],
        drops=new.drops,
        attributes=compact(new.attributes) if new.attributes else None,
        suggested=compact(new.suggested) if new.suggested else None,
        steps={f"{step} {name}": value for (step, name), value in new.steps.items()},
        log_end=new.log_end,
        log_base=new.log_base,
        gpu_peak=new.gpu_peak,
        trouble=new.trouble,
        rungs=rungs or None,
        prune=new.prune,
        stalled=new.stalled,
        wrote_ago_ms=ago(new.wrote_at),
        longest_silence=new.longest_silence,
    )


def result(outcome: Outcome, charged: int, max_attempts: int) -> requests.Result:
    """Decide whether a trial runs again after an attempt's `outcome`, and encode that for the ledger.

    `charged` is how many earlier attempts count against `max_attempts`.
    """
    blame, escalation = outcome.blame, outcome.escalation
    again = blame.retry if blame else "charged" if escalation and escalation.charged else None
    decision = retry.decide(outcome.cause, outcome.reason, charged, max_attempts, outcome.retry or again)
    return requests.Result(
        cause=outcome.cause,
        state=decision.state,
        reason=decision.reason,
        charged=decision.charged,
        precedence=decision.precedence,
        resources=resources(escalation.resources) if escalation else None,
        needs_largest_gpu=bool(escalation and escalation.needs_largest_gpu),
        score=outcome.score,
        other_scores=_words(outcome.other_scores),
        ago_ms=ago(outcome.at),
        blame=requests.Blame(worker=blame.worker, at_fault=blame.at_fault, defer=blame.defer)
        if blame
        else None,
    )


def _words(scores: tuple[float, ...]) -> str | None:
    return " ".join(map(repr, scores)) or None


def ago(moment: float | None) -> int | None:
    """Return the milliseconds since a value of `time.monotonic`, which mean the same on every machine."""
    return None if moment is None else milliseconds(time.monotonic() - moment)
