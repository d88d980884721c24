"""Format jobs, trials and users' values as short text, for a terminal or a web page."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from nasq._util.text import describe_deadline, describe_duration, number, without_escapes
from nasq.model.members import gpu_troubles
from nasq.model.records import (
    Agreement,
    GpuRecord,
    JobSummary,
    TrialRecord,
    TrialState,
    WorkerFault,
    WorkerRecord,
)
from nasq.policies.packing import better_packing
from nasq.spec.job import NasJobSpec
from nasq.spec.memory import describe_memory
from nasq.spec.objective import MetricSpec

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def printable(value: object) -> str:
    """Convert a value to one line of text without escape sequences or control characters."""
    if value is None:
        return ""
    return _CONTROL.sub(" ", without_escapes(str(value)))


def plural(noun: str, count: int) -> str:
    """Return a regular noun in the form that goes with `count`."""
    if count == 1:
        return noun
    return f"{noun}s"


def stage(trial: TrialRecord) -> str:
    """Return the name of a trial's stage, or `train of 12` for a train trial made from search trial 12.

    It goes on to say if that is the baseline or a repeat with a new seed, and to give a version above 1.
    """
    if trial.stage == "train":
        name = f"train of {trial.search_trial}"
    else:
        name = trial.stage
    if trial.baseline:
        name += ", baseline"
    if trial.replicate:
        name += f", repeat {trial.replicate}"
    if (trial.version or 1) > 1:
        return f"{name}, version {trial.version}"
    return name


def architecture(value: Any, outermost: bool = True) -> str:
    """Format an architecture briefly, such as `lr=0.003 blocks=[conv(kernel=3), pool]`."""
    if isinstance(value, list):
        return f"[{', '.join(architecture(item, False) for item in value)}]"
    if isinstance(value, float):
        return f"{value:.3g}"
    if isinstance(value, str):
        return value
    if not isinstance(value, dict):
        return json.dumps(value)
    kind = ""
    if isinstance(value.get("kind"), str) and not outermost:
        kind = value["kind"]
    inside = " ".join(f"{k}={architecture(v, False)}" for k, v in value.items() if not (kind and k == "kind"))
    if outermost:
        return inside or "(defaults)"
    if kind and not inside:
        return kind
    return f"{kind}({inside})"


def counts(job: JobSummary) -> str:
    """Count a job's trials, as in `search 12/40 (1 failed), train 2/4`."""
    measure, search, train = job.counts.get("measure"), job.counts["search"], job.counts["train"]
    parts = []
    if measure:
        done = measure["succeeded"] + measure["infeasible"] + measure["failed"]
        parts.append(f"measure {done}{_in_brackets(measure, 'infeasible', 'failed')}")
    budget = ""
    if job.budget is not None:
        budget = f"/{job.budget}"
    unsuccessful = _in_brackets(search, "stopped", "infeasible", "failed")
    parts.append(f"search {job.completions}{budget}{unsuccessful}")
    if job.suspended:
        parts.append(f"{job.suspended} suspended")
    total = sum(train.values()) - train["cancelled"]
    if total:
        done = total - train["queued"] - train["running"]
        parts.append(f"train {done}/{total}{_in_brackets(train, 'failed')}")
    return ", ".join(parts)


def _in_brackets(by_state: Mapping[TrialState, int], *states: TrialState) -> str:
    """Count the trials in some states, as in ` (2 stopped, 1 failed)`. Return no text if there are none."""
    listed = ", ".join(f"{by_state[state]} {state}" for state in states if by_state[state])
    if not listed:
        return ""
    return f" ({listed})"


def tally(job: JobSummary) -> str:
    """Summarise a job's progress, such as `search 12/40, train 2/4, best 0.97 (train trial 9)`."""
    if not job.best:
        return counts(job)
    if job.finalists and len(job.finalists[0].trials) > 1:  # its best trial's own value is a lucky one
        winner = job.finalists[0]
        source = f"mean of {len(winner.trials)} seeds; train trial {job.best.id}"
        return f"{counts(job)}, best {number(winner.mean)} ({source})"
    return f"{counts(job)}, best {number(job.best.value)} ({job.best.stage} trial {job.best.id})"


def usage(job: JobSummary) -> str:
    """Say what a job has used, such as `12.5 of 200 GPU hours, 50 slot hours`."""
    slots = f"{_hours(job.usage.slot_hours)} slot hours"
    if not job.usage.gpu_hours and not job.max_gpu_hours:
        return slots
    limit = ""
    if job.max_gpu_hours:
        limit = f" of {job.max_gpu_hours:g}"
    return f"{_hours(job.usage.gpu_hours)}{limit} GPU hours, {slots}"


def savings(job: JobSummary) -> str | None:
    """Say how much training a model's early stopping has saved, and what keeps it from saving more."""
    parts = []
    if job.saved_seconds >= 1:
        parts.append(f"early stopping has saved about {describe_duration(job.saved_seconds)} of training")
    if job.begins_again:
        parts.append("trials are no longer suspended, since they do not resume from their checkpoints")
    return "; ".join(parts) or None


def state(trial: TrialRecord) -> str:
    """Return a trial's state, or `suspended` in place of `queued`."""
    if trial.suspended:
        return "suspended"
    return trial.state


def prediction(trial: TrialRecord) -> str | None:
    """Say what is predicted for a trial that has not ended. A stopped trial's `reason` says that."""
    if trial.outlook and trial.state in ("queued", "running"):
        return trial.outlook.describe()
    return None


def best_predicted_first(trials: Iterable[TrialRecord], metric: MetricSpec) -> list[TrialRecord]:
    def score(trial: TrialRecord) -> float:
        if trial.outlook:
            return metric.score(trial.outlook.value)
        return math.inf

    return sorted(trials, key=score)


def _hours(hours: float) -> str:
    if hours >= 100:
        return f"{hours:.0f}"
    if hours >= 0.1:
        return f"{hours:.3g}"
    return f"{hours:.3f}"


def time_left(end: datetime) -> str:
    return f"about {describe_duration(max((end - datetime.now(UTC)).total_seconds(), 1))} left"


def timing(job: JobSummary) -> str:
    """Say what a job has used and, while it runs, how long it has left and when its deadline is."""
    parts = [f"used {usage(job)}"]
    if job.eta:
        parts.append(time_left(job.eta))
    if job.deadline and job.state in ("running", "paused"):
        parts.append(f"deadline {describe_deadline(job.deadline)}")
    return "; ".join(parts)


def progress(job: JobSummary) -> float:
    """Return how far a job has come, from 0 to 1, by whichever of its limits is closest."""
    shares = [0.0]
    if job.budget:
        shares.append(job.completions / job.budget)
    elif job.state == "succeeded":
        shares.append(1.0)
    if job.max_gpu_hours:
        shares.append(job.usage.gpu_hours / job.max_gpu_hours)
    if job.deadline and job.deadline > job.created_at:
        shares.append(
            ((job.ended_at or datetime.now(UTC)) - job.created_at) / (job.deadline - job.created_at)
        )
    return min(max(shares), 1)


def commit(git_commit: str | None = None, git_dirty: bool = False) -> str | None:
    if not git_commit:
        return None
    if git_dirty:
        return f"commit {git_commit[:10]}, with changes"
    return f"commit {git_commit[:10]}"


def ownership(job: JobSummary) -> str:
    """Say whose job it is, and its priority unless that is the default, as in `owner alice, priority 5`."""
    parts = {"owner": job.owner, "priority": job.priority}
    return ", ".join(f"{name} {value}" for name, value in parts.items() if value)


def packing_advice(job: JobSummary, spec: NasJobSpec) -> list[str]:
    """Say which `gpu_memory` to set, for each stage whose trials have used only a small part of a GPU."""
    advice = []
    for stage, peak in job.peaks.items():
        if stage not in spec.stages():
            continue
        packing = better_packing(spec.stages()[stage], peak)
        if packing:
            advice.append(
                f"The {peak.trials} {stage} trials that were measured used at most "
                f"{describe_memory(peak.memory)} of GPU memory. "
                f"With `gpu_memory: {packing.gigabytes}GB` in {stage}.job, and no `gpus`, "
                f"{packing.trials} would fit on a GPU of {describe_memory(peak.capacity)}, "
                f"as far as {stage}.max_parallel_trial_count allows."
            )
    return advice


def place(trial: TrialRecord) -> str:
    """Say where a trial runs, as in `on box-1 (nvidia-l4), attempt 2`."""
    text = f"on {', '.join(dict.fromkeys(trial.workers))}"
    if trial.accelerator:
        text += f" ({trial.accelerator})"
    if trial.attempts > 1:
        text += f", attempt {trial.attempts}"
    return text


def gpu(record: GpuRecord) -> str:
    """Describe a GPU, as in `0 nvidia-l4, 22.5 GB (25% booked, and 3 GB by other programs)`."""
    memory = ""
    if record.memory:
        memory = f", {describe_memory(record.memory)}"
    foreign = ""
    if record.foreign_memory:
        foreign = f", and {describe_memory(record.foreign_memory)} by other programs"
    return f"{record.device[:12]} {record.accelerator or 'gpu'}{memory} ({record.used:.0%} booked{foreign})"


def labels(worker: WorkerRecord) -> str:
    text = ", ".join(worker.labels)
    if worker.reserved:
        text += " (reserved)"
    return text


def worker_fault(fault: WorkerFault) -> str:
    """Describe a worker that is at fault for some of a job's failed attempts."""
    attempts = f"{fault.failures} {fault.stage} {plural('attempt', fault.failures)}"
    if fault.barred:
        now = "is barred, after failing"
    else:
        now = "works again, after failing"
    return f"Worker {fault.worker} {now} {attempts} at no cost to the job: {fault.reason}"


def headline(job: JobSummary) -> str:
    """Describe a job in one line: its name, id, state and progress, and why it stopped or waits, if known."""
    line = f"{job.name} ({job.id}) {job.state}: {tally(job)}"
    if job.reason:
        line += f"; {job.reason}"
    return line


def troubles(worker: WorkerRecord) -> list[str]:
    """List the problems that stop a worker from running some or all trials.

    Each is a phrase to print after the worker's name, such as `takes no trials: REASON`.
    """
    lines = []
    if worker.trouble and worker.takes_trials:
        lines.append(f"is {worker.trouble}")
    elif worker.trouble:
        lines.append(f"takes no trials: {worker.trouble}")
    return lines + gpu_troubles(worker.gpu_trouble, [gpu.trouble for gpu in worker.gpus])


class QueueRow(NamedTuple):
    """One row of the table of queues."""

    name: str
    waiting_trials: int
    workers: int


def queue_rows(workers: list[WorkerRecord], depths: Counter[str]) -> list[QueueRow]:
    """List each queue that has a worker or a waiting trial, by name. `depths` counts the waiting trials."""
    serving = Counter(queue for worker in workers for queue in worker.queues)
    return [QueueRow(queue, depths[queue], serving[queue]) for queue in sorted(serving | depths)]


def agreement(found: Agreement) -> str:
    """Describe the rank correlation between the metric's values in the search and train stages.

    If the correlation is unknown, say why.
    """
    over = f"{found.pairs} trained {plural('architecture', found.pairs)}"
    if found.spearman is None:
        if found.pairs < 3:
            cause = "at least 3 are needed"
        else:
            cause = "one stage gave them all the same value"
        return f"Rank agreement of search and train values: unknown from {over}; {cause}."
    return (
        f"Rank agreement of search and train values: {found.spearman:.2f} (Spearman) over {over}.\n"
        "Only leaders were trained, and they differ little, so it says little of the whole space."
    )
