"""Print the notes that go with a command's result."""

import click

from nasq._util.text import describe_deadline
from nasq.client.job import Job, connection_of
from nasq.display.text import printable
from nasq.model.records import JobSummary


def note_on_best(job: Job, summary: JobSummary) -> str | None:
    """Return a note if the best trial is a search trial, or an architecture that may be better is missing."""
    if summary.best is None:
        return None
    if summary.best.stage == "search":
        if summary.has_train_stage:
            cause = "no train trial has succeeded"
        else:
            cause = "the job has no train stage"
        what = "the baseline's" if summary.best.baseline else "a"
        return f"The best trial is {what} search trial: {cause}."
    if summary.finalists_outdated and not summary.active:
        return f"A training came after the finalists were chosen. To include it: nasq confirm {job.id}"
    if summary.active or (job.agreement().spearman or 0) < 0:
        return None
    [leader] = connection_of(job).ledger.read.leaders(job.id, "search", 1)
    trainings = [job.trial(child) for child in leader.children]
    if leader.baseline or any(training.state == "succeeded" for training in trainings):
        return None
    note = "The architecture with the best search value has not been trained"
    if trainings and trainings[-1].state in ("failed", "infeasible") and not summary.best.baseline:
        note = f"The best trial is a runner-up: train trial {trainings[-1].id}, of the leader, had no success"
    return f"{note}. To train it: nasq promote {job.id} {leader.id}"


def print_note(note: str) -> None:
    """Print a line on stderr. It may have text of a trial's, whose escape sequences get no effect."""
    click.echo(printable(note), err=True)


def print_doubts(job: JobSummary) -> None:
    """Print each cause to doubt a job's result, on stderr."""
    for doubt in job.doubts.values():
        print_note(f"Warning: {doubt}")


def print_deadline(job: JobSummary) -> None:
    """Print the time that a job's deadline was understood as, on stderr."""
    if job.deadline:
        print_note(f"Deadline: {describe_deadline(job.deadline)}")
