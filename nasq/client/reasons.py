"""Say what holds up an active job, and what its queued trials wait for."""

from contextlib import suppress

from nasq.client.connection import Connection
from nasq.ledger.connection import NoSuchJob
from nasq.model.members import NO_COORDINATOR, Member
from nasq.model.records import JobSummary, TrialRecord
from nasq.scheduling.explain import blocked_stages
from nasq.scheduling.waiting import WaitingReasons
from nasq.scheduling.waiting_trainers import could_deadlock
from nasq.spec.job import NasJobSpec, StageName


def summary_with_reasons(connection: Connection, job: str) -> JobSummary:
    """Read a job's summary. If the job is active, add whatever holds it up to its `reason`."""
    summary = connection.ledger.read.summary(job)
    if not summary.active:
        return summary
    fleet, spec = connection.ledger.read.fleet(), connection.spec_at(job, summary.revision)
    deadlock = why_could_deadlock(connection, spec, fleet.workers(summary.fleet), job)
    reasons = [summary.reason, summary.trouble, deadlock]
    if summary.state == "paused":
        reasons.append("it is paused; `nasq resume` continues it")
    else:
        for stage, need in blocked_stages(summary, spec, fleet).items():
            if _waits_for_stage(summary, spec, stage):
                reasons.append(f"the {stage} stage {need}")
    if not fleet.has_coordinator(summary.fleet):
        reasons.append(NO_COORDINATOR)
    return summary.model_copy(update={"reason": "; ".join(filter(None, reasons)) or None})


def _waits_for_stage(job: JobSummary, spec: NasJobSpec, stage: StageName) -> bool:
    if any(any(counts.values()) for counts in job.counts.values()):
        return job.waiting(stage) > 0
    if spec.measures_first:  # the coordinator has yet to make the first trials
        return stage == "measure"
    return stage == "search"


def with_waiting_reasons(connection: Connection, job: str, trials: list[TrialRecord]) -> list[TrialRecord]:
    """Return the trials, with each queued trial's `reason` set to what it waits for."""
    if all(trial.state != "queued" for trial in trials):
        return trials
    read = connection.ledger.read
    summary = read.summary(job)
    spec = connection.spec_at(job, summary.revision)
    reasons = WaitingReasons(summary, spec, read.fleet(with_pending=True))
    explained = []
    for trial in trials:
        if trial.state == "queued":
            explained.append(trial.model_copy(update={"reason": reasons.of(trial)}))
        else:
            explained.append(trial)
    return explained


def why_could_deadlock(
    connection: Connection, spec: NasJobSpec, workers: list[Member], job: str | None
) -> str | None:
    """Explain how a job's waiting trainers could keep its measure trials off the workers of its fleet.

    `job` is its id, if it has one.
    """
    if not spec.measures_on_request or not workers:
        return None
    others = []
    for active in connection.ledger.read.active():
        if active.fleet == workers[0].fleet and active.job != job:
            with suppress(NoSuchJob):
                others.append(connection.spec_at(active.job, active.revision))
    if not could_deadlock(spec, others, workers):
        return None
    whose = ""
    if not could_deadlock(spec, [], workers):
        whose = ", with those of other jobs,"
    return (
        f"trainers that wait for their latency{whose} could fill every slot or GPU that can measure, and "
        "then none would be measured; lower search.max_parallel_trial_count, or give the measure stage a "
        "label and a worker of its own: `nasq worker --label NAME --reserved`"
    )
