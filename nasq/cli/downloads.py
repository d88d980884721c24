"""Download a trial's files or code, and say what was downloaded."""

from pathlib import Path

import click

from nasq._util.text import number
from nasq.artifacts.downloads import MARKER, other_names
from nasq.cli.notes import note_on_best, print_doubts, print_note
from nasq.client.job import Job, connection_of
from nasq.display.text import commit
from nasq.display.verdict import verdict_sentence
from nasq.model.records import TrialRecord


def download_code(job: Job, trial: TrialRecord | None, folder: Path) -> None:
    if trial:
        job.download(folder, trial.id, code=True)
        whose, updates = f"trial {trial.id}", trial.updates
    else:
        job.download(folder, code=True)
        whose, updates = f"job {job.id}", None
    version = connection_of(job).ledger.read.code_version(job.id, updates)
    known = commit(**version.git)
    if known:
        whose += f" ({known})"
    click.echo(f"Downloaded the code of {whose} to {folder}")


def download_outputs(
    job: Job, trial: TrialRecord | None, folder: Path, limited: list[str], is_best: bool
) -> None:
    """Download a trial's output folder, and say so. `limited` names the metrics that the user has limited."""
    trial_id = trial.id if trial else None
    target = job.download(folder, trial_id)
    if trial:
        said = f"Downloaded {trial.stage} trial {trial.id}"
        if limited:
            shown = dict.fromkeys([job.spec.metric.name, *limited])
            said += f" ({', '.join(f'{name} {number(trial.metrics[name])}' for name in shown)})"
        said += f" to {folder}"
        if {path.name for path in target.iterdir()} == {MARKER}:
            said += ", but it saved nothing in its output folder"
        click.echo(said)
        others = other_names(target)
        if others:
            more = ""
            if len(others) > 1:
                more = f" and {len(others) - 1} more"
            print_note(f"Not from this download, and left there: {others[0]}{more}")
        for warning in trial.warnings:
            print_note(f"Warning about trial {trial.id}: {warning}")
    if is_best:
        summary = job.summary()
        notes = [note_on_best(job, summary)]
        if trial and summary.best and trial.id == summary.best.id:
            notes.append(verdict_sentence(summary, job.finalists(), job.spec.metric.name))
        for note in filter(None, notes):
            print_note(note)
        print_doubts(summary)
