"""Print jobs and workers on stdout, as tables, CSV or JSON."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from nasq._util.text import describe_deadline, describe_duration, number
from nasq.client.job import Job
from nasq.client.pilot_text import pilot_json, pilot_lines, read_pilot
from nasq.display import text as display
from nasq.display.export import as_csv
from nasq.display.text import text
from nasq.ledger.records import JobSummary, Record, RoundRecord, TrialRecord, WorkerRecord
from nasq.spec.job import NasJobSpec, StageName

_RANKED_STAGES: tuple[StageName, ...] = ("search", "train")


def _json_fields(record: Record) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(record.model_dump_json())  # through text, so that NaN becomes null
    return fields


def _trial_fields(trial: TrialRecord) -> dict[str, Any]:
    """Return a trial's fields for JSON, without those that apply only to another stage."""
    owners = {"completion": "search", "search_trial": "train", "round": "train"}
    return {
        name: value
        for name, value in _json_fields(trial).items()
        if owners.get(name, trial.stage) == trial.stage
    }


def print_json(job: Job, state: Any = None) -> None:
    summary, trials = job.summary(), job.trials(state=state)
    document = {
        **_json_fields(summary),
        "best": summary.best and _trial_fields(summary.best),
        "front": {stage: [trial.id for trial in job.front(stage)] for stage in _RANKED_STAGES},
        **{
            f"{stage}_trials": [_trial_fields(trial) for trial in trials if trial.stage == stage]
            for stage in get_args(StageName)
        },
        "rounds": list(map(_json_fields, job.rounds())),
        "agreement": _json_fields(job.agreement()),
        "pilot": pilot_json(pilot) if (pilot := read_pilot(job)) else None,
    }
    click.echo(json.dumps(document, indent=2))


def print_csv(job: Job, state: Any = None) -> None:
    click.echo(as_csv(job.trials(state=state), job._on_front()), nl=False)


def print_records(records: Sequence[Record]) -> None:
    click.echo(json.dumps(list(map(_json_fields, records)), indent=2))


def print_job(job: Job, state: Any = None, most: int = 10) -> None:
    """Print tables of a job's best trials, its training rounds and the trials that need attention.

    Those are the running, queued, failed, infeasible and cancelled trials. Each table has at most `most`
    rows, and a Pareto front twice as many.

    With `state`, print all the trials in that state instead.
    """
    _print(*_job_parts(job, state, most))  # all is read first, so a call that fails prints nothing


def _job_parts(job: Job, state: Any, most: int) -> Iterator[Text | Table]:
    summary, spec, read = job.summary(), job.spec, job._connection.ledger.read
    named = [*(each.name for each in spec.all_objectives), *(each.metric for each in spec.constraints)]
    metrics = list(dict.fromkeys(named))
    yield from _heading(summary, spec)
    if state:
        trials = job.trials(state=state)
        yield from _trials_table(f"Trials that are {state}", trials, metrics, len(trials))
        return
    for stage in _RANKED_STAGES:
        if spec.objectives:
            front, title = job.front(stage), f"Pareto front of the {stage} trials"
            yield from _trials_table(title, _spread(front, 2 * most), metrics, len(front))
        else:
            count = summary.counts[stage]["succeeded"]
            yield from _trials_table(
                f"Best {stage} trials", read.leaders(job.id, stage, most), metrics, count
            )
    yield from _rounds_table(read.rounds(job.id, after=-most))
    if pilot := read_pilot(job):
        yield from map(text, ["", *pilot_lines(pilot)])
    elif (agreement := job.agreement()).pairs:
        yield from map(text, ["", *display.agreement(agreement).splitlines()])
    for other in ("running", "queued", "failed", "infeasible", "cancelled"):
        count = sum(counts[other] for counts in summary.counts.values())
        yield from _trials_table(
            f"Trials that are {other}", job.trials(state=other, limit=most), metrics, count
        )
    for note in _closing_notes(job, summary, spec, most):
        yield from map(text, ["", note])


def _heading(summary: JobSummary, spec: NasJobSpec) -> Iterator[Text]:
    yield Text.assemble(text(f"{summary.name} ({summary.id}) ", "bold"), display.state(summary.state))
    yield text(f"{display.goals(spec)}: {display.tally(summary)}")
    commit = display.commit(summary.git_commit, summary.git_dirty)
    yield text("; ".join(filter(None, [display.ownership(summary), display.timing(summary), commit])))
    if summary.reason:
        yield text(summary.reason)
    for fault in summary.worker_faults:
        yield text(display.worker_fault(fault), "yellow")


def _closing_notes(job: Job, summary: JobSummary, spec: NasJobSpec, most: int) -> Iterator[str]:
    if any(trial.attempts for trial in job.trials(state="failed", limit=most)):
        yield f"For a trial's output: nasq logs {job.id} TRIAL"
    if count := summary.out_of_memory_trials:
        yield f"Trials that ran out of GPU memory, and ran again with more: {count}"
    yield from display.packing_advice(summary, spec)
    if note := note_on_best(job):
        yield note


def _spread(trials: list[TrialRecord], most: int) -> list[TrialRecord]:
    """Return at most so many evenly spaced trials, with the first and the last."""
    return (
        trials if len(trials) <= most else [trials[i * (len(trials) - 1) // (most - 1)] for i in range(most)]
    )


def note_on_best(job: Job) -> str | None:
    """Return a note for the user if the job's best trial may not be the one they expect, or else None.

    The note says if the best trial is a search trial, or if the best architecture of the search has not been
    trained.
    """
    summary, read = job.summary(), job._connection.ledger.read
    if summary.best is None:
        return None
    if summary.best.stage == "search":
        cause = "no train trial has succeeded" if job.spec.train else "the job has no train stage"
        return f"The best trial is a search trial: {cause}."
    [leader] = read.leaders(job.id, "search", 1)
    trained = read.leaders(job.id, "train", summary.counts["train"]["succeeded"])
    spearman = job.agreement().spearman
    if summary.active or any(each.search_trial == leader.id for each in trained) or (spearman or 0) < 0:
        return None
    note = "The architecture with the best search value has not been trained"
    training = job.trial(leader.children[-1]) if leader.children else None
    if training and training.state in ("failed", "infeasible"):
        note = f"The best trial is a runner-up: train trial {training.id}, of the leader, had no success"
    return f"{note}. To train it: nasq promote {job.id} {leader.id}"


def print_doubts(job: JobSummary) -> None:
    """Print each cause to doubt a job's result, on stderr."""
    for doubt in job.doubts.values():
        click.echo(text(f"Warning: {doubt}").plain, err=True)


def print_deadline(job: Job) -> None:
    """Print the time that a job's deadline was understood as, on stderr."""
    if deadline := job.summary().deadline:
        click.echo(f"Deadline: {describe_deadline(deadline)}", err=True)


def print_jobs(jobs: list[JobSummary]) -> None:
    table = _table("id", "name", "owner", "priority", "state", "submitted", "progress")
    for job in jobs:
        submitted = job.created_at.astimezone().strftime("%Y-%m-%d %H:%M")
        about = (job.id, text(job.name), text(job.owner), str(job.priority))
        held_up = [text(job.reason[:200], "yellow")] if job.active and job.reason else []
        progress = Text("\n").join([text(display.tally(job)), *held_up])
        table.add_row(*about, display.state(job.state), submitted, progress)
    _print(table if jobs else text("No jobs."))


def print_workers(workers: list[WorkerRecord], depths: Counter[str]) -> None:
    """Print the workers, their faults and the queues. `depths` counts the waiting trials by queue."""
    table = _table("name", "host", "tools", "labels", "slots in use", "GPUs")
    for worker in workers:
        gpus = Text("\n").join(text(display.gpu(each)) for each in worker.gpus)
        slots = f"{worker.running}/{worker.slots}"
        table.add_row(
            text(worker.name),
            text(worker.host),
            ", ".join(worker.tools),
            text(display.labels(worker)),
            slots,
            gpus,
        )
    _print(table if workers else text("No worker is running."))
    for worker in workers:
        for trouble in display.troubles(worker):
            click.echo(text(f"{worker.name} {trouble}").plain)  # not wrapped: it may end in a command to copy
    queues = _table("queue", "trials waiting", "workers")
    for row in display.queue_rows(workers, depths):
        serving = text(row.workers) if row.workers else text("none", "red")
        queues.add_row(text(row.name), str(row.waiting_trials), serving)
    if queues.rows:
        _print(text(""), queues)


def _trials_table(
    title: str, trials: list[TrialRecord], metrics: list[str], count: int
) -> Iterator[Text | Table]:
    """Yield a titled table of `trials`, if there are any. If they are only some of `count` trials, say so."""
    if not trials:
        return
    table = _table("trial", "stage", *metrics, "time", "architecture")
    for trial in trials:
        about = [
            text(display.architecture(trial.params)),
            *([text(display.place(trial), "dim")] if trial.state == "running" else []),
            *([text(trial.reason, "yellow")] if trial.reason else []),
            *(text(warning, "yellow") for warning in trial.warnings),
        ]
        time = describe_duration(trial.seconds) if trial.attempts else ""
        values = (number(trial.value), *(number(trial.metrics.get(name)) for name in metrics[1:]))
        table.add_row(str(trial.id), display.stage(trial), *values, time, Text("\n").join(about))
    shown = f" ({len(trials)} of {count})" if count > len(trials) else ""
    yield from (text(""), text(title + shown, "bold"), table)


def _rounds_table(rounds: list[RoundRecord]) -> Iterator[Text | Table]:
    table = _table("round", "after", "top", "promoted", "state")
    for each in rounds:
        top, promoted = (" ".join(map(str, ids)) or "-" for ids in (each.top, each.promoted))
        state = each.state + (f" by {each.closed_by}" if each.closed_by == "reconciler" else "")
        table.add_row(str(each.number), str(each.after), top, promoted, state)
    if rounds:
        yield from (text(""), text("Rounds", "bold"), table)


def _table(*headers: str) -> Table:
    columns = (Column(text(header), overflow="fold") for header in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def _print(*parts: Text | Table) -> None:
    console = Console(width=None if sys.stdout.isatty() else 200)
    with console.capture() as printed:
        for part in parts:
            console.print(part)
    click.echo("\n".join(line.rstrip() for line in printed.get().splitlines()))
