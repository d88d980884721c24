"""Print jobs and workers on stdout, as tables."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from nasq._util.text import describe_duration, number
from nasq.cli.notes import note_on_best
from nasq.client.choice import mean_metrics
from nasq.client.job import Job, connection_of
from nasq.client.pilot import read_pilot
from nasq.display import text as display
from nasq.display.terminal import coloured_state, new_table, print_parts, text
from nasq.display.verdict import mean_and_error, verdict_sentence
from nasq.model.records import Finalist, JobSummary, RoundRecord, TrialRecord, WorkerRecord
from nasq.pilot.text import pilot_lines
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.objective import describe_goals


def print_job(job: Job, state: Any = None, most: int = 10) -> None:
    """Print tables of a job's best trials, its training rounds and the trials that need attention.

    Those are the running, queued, suspended, failed, infeasible and cancelled trials. Each table has at most
    `most` rows, and a Pareto front twice as many.

    With `state`, print all the trials in that state instead.
    """
    print_parts(*_job_parts(job, state, most))  # all is read first, so a call that fails prints nothing


def _job_parts(job: Job, state: Any, most: int) -> Iterator[Text | Table]:
    summary, spec, read = job.summary(), job.spec, connection_of(job).ledger.read
    named = [*(each.name for each in spec.all_objectives), *(each.metric for each in spec.constraints)]
    metrics = list(dict.fromkeys(named))
    yield from _heading(summary, spec)
    if state:
        trials = job.trials(state=state)
        yield from _trials_table(f"Trials that are {state}", trials, metrics, len(trials))
        return
    stages: list[StageName] = ["search"]
    if not summary.finalists or summary.finalists_outdated:  # otherwise their table says more
        stages.append("train")
    for stage in stages:
        if spec.objectives:
            front, title = job.front(stage), f"Pareto front of the {stage} trials"
            yield from _trials_table(title, _spread(front, 2 * most), metrics, len(front))
        else:
            count = summary.counts[stage]["succeeded"]
            yield from _trials_table(
                f"Best {stage} trials", read.leaders(job.id, stage, most), metrics, count
            )
    yield from _finalists_table(job, summary.finalists, metrics)
    yield from _rounds_table(read.rounds(job.id, after=-most))
    pilot = read_pilot(job)
    if pilot:
        yield from map(text, ["", *pilot_lines(pilot)])
    else:
        agreement = job.agreement()
        if agreement.pairs:
            yield from map(text, ["", *display.agreement(agreement).splitlines()])
    for other in ("running", "queued", "failed", "infeasible", "cancelled"):
        count = sum(counts[other] for counts in summary.counts.values())
        if other == "queued" and summary.suspended:
            yield from _queued_and_suspended(job, spec, metrics, most)
        elif count:
            trials = job.trials(state=other, limit=most)
            yield from _trials_table(f"Trials that are {other}", trials, metrics, count)
    for note in _closing_notes(job, summary, spec, most):
        yield from map(text, ["", note])


def _queued_and_suspended(
    job: Job, spec: NasJobSpec, metrics: list[str], most: int
) -> Iterator[Text | Table]:
    queued = job.trials(state="queued")
    waiting = [trial for trial in queued if not trial.suspended]
    yield from _trials_table("Trials that are queued", waiting[:most], metrics, len(waiting))
    suspended = display.best_predicted_first((trial for trial in queued if trial.suspended), spec.metric)
    yield from _trials_table("Trials that are suspended", suspended[:most], metrics, len(suspended))


def _heading(summary: JobSummary, spec: NasJobSpec) -> Iterator[Text]:
    yield Text.assemble(text(f"{summary.name} ({summary.id}) ", "bold"), coloured_state(summary.state))
    yield text(f"{describe_goals(spec.all_objectives)}: {display.tally(summary)}")
    commit = display.commit(summary.git_commit, summary.git_dirty)
    yield text("; ".join(filter(None, [display.ownership(summary), display.timing(summary), commit])))
    for line in filter(None, [display.savings(summary), summary.reason]):
        yield text(line)
    for fault in summary.worker_faults:
        yield text(display.worker_fault(fault), "yellow")


def _closing_notes(job: Job, summary: JobSummary, spec: NasJobSpec, most: int) -> Iterator[str]:
    if any(trial.attempts for trial in job.trials(state="failed", limit=most)):
        yield f"For a trial's output: nasq logs {job.id} TRIAL"
    if summary.out_of_memory_trials:
        yield f"Trials that ran out of GPU memory, and ran again with more: {summary.out_of_memory_trials}"
    yield from display.packing_advice(summary, spec)
    verdict = None
    if not spec.pilot:
        verdict = verdict_sentence(summary, job.finalists(), spec.metric.name)
    yield from filter(None, [note_on_best(job, summary), verdict])


def _spread(trials: list[TrialRecord], most: int) -> list[TrialRecord]:
    """Return at most so many evenly spaced trials, with the first and the last."""
    if len(trials) <= most:
        return trials
    return [trials[i * (len(trials) - 1) // (most - 1)] for i in range(most)]


def print_jobs(jobs: list[JobSummary]) -> None:
    if not jobs:
        print_parts(text("No jobs."))
        return
    table = new_table("id", "name", "owner", "priority", "state", "submitted", "progress")
    for job in jobs:
        submitted = job.created_at.astimezone().strftime("%Y-%m-%d %H:%M")
        about = (job.id, text(job.name), text(job.owner), str(job.priority))
        progress = [text(display.tally(job))]
        if job.active and job.reason:
            progress.append(text(job.reason[:200], "yellow"))
        table.add_row(*about, coloured_state(job.state), submitted, Text("\n").join(progress))
    print_parts(table)


def print_workers(workers: list[WorkerRecord], depths: Counter[str]) -> None:
    """Print the workers, their faults and the queues. `depths` counts the waiting trials by queue."""
    table = new_table("name", "host", "tools", "labels", "slots in use", "GPUs")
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
    if workers:
        print_parts(table)
    else:
        print_parts(text("No worker is running."))
    for worker in workers:
        for trouble in display.troubles(worker):
            click.echo(display.printable(f"{worker.name} {trouble}"))  # not wrapped: it may end in a command
    queues = new_table("queue", "trials waiting", "workers")
    for row in display.queue_rows(workers, depths):
        if row.workers:
            serving = text(row.workers)
        else:
            serving = text("none", "red")
        queues.add_row(text(row.name), str(row.waiting_trials), serving)
    if queues.rows:
        print_parts(text(""), queues)


def _trials_table(
    title: str, trials: list[TrialRecord], metrics: list[str], count: int
) -> Iterator[Text | Table]:
    """Yield a titled table of `trials`, if there are any. If they are only some of `count` trials, say so."""
    if not trials:
        return
    table = new_table("trial", "stage", *metrics, "time", "architecture")
    for trial in trials:
        about = [text(display.architecture(trial.params))]
        if trial.state == "running":
            about.append(text(display.place(trial), "dim"))
        if trial.reason:
            about.append(text(trial.reason, "yellow"))
        if display.prediction(trial):
            about.append(text(display.prediction(trial), "dim"))
        about.extend(text(warning, "yellow") for warning in trial.warnings)
        time = ""
        if trial.attempts:
            time = describe_duration(trial.seconds)
        values = (number(trial.value), *(number(trial.metrics.get(name)) for name in metrics[1:]))
        table.add_row(str(trial.id), display.stage(trial), *values, time, Text("\n").join(about))
    if count > len(trials):
        title += f" ({len(trials)} of {count})"
    yield from (text(""), text(title, "bold"), table)


def _finalists_table(job: Job, finalists: list[Finalist], metrics: list[str]) -> Iterator[Text | Table]:
    if not finalists:
        return
    read, on_front = connection_of(job).ledger.read, []
    if job.spec.objectives:
        on_front = [trial.search_trial for trial in job.front("train")]
    table = new_table("search trial", *metrics, "train trials", "architecture")
    for finalist in finalists:
        trials = list(read.trials_by_id(job.id, finalist.trials))
        name, ids = str(finalist.search_trial), [text(" ".join(map(str, finalist.trials)))]
        if finalist.baseline:
            name += ", baseline"
        if finalist.search_trial in on_front:
            name += ", on the front"
        if finalist.unsuccessful:
            ids.append(text(f"{finalist.unsuccessful} without success", "yellow"))
        means = mean_metrics(trials)
        values = (mean_and_error(finalist), *(number(means.get(metric)) for metric in metrics[1:]))
        table.add_row(name, *values, Text("\n").join(ids), text(display.architecture(trials[0].params)))
    yield from (text(""), text("Finalists: means over their seeds, ± a standard error", "bold"), table)


def _rounds_table(rounds: list[RoundRecord]) -> Iterator[Text | Table]:
    table = new_table("round", "after", "top", "promoted", "state")
    for each in rounds:
        top, promoted = (" ".join(map(str, ids)) or "-" for ids in (each.top, each.promoted))
        state: str = each.state
        if each.closed_by == "reconciler":
            state += " by reconciler"
        table.add_row(str(each.number), str(each.after), top, promoted, state)
    if rounds:
        yield from (text(""), text("Rounds", "bold"), table)
