"""Print jobs, trials and workers for programs to read: as JSON or CSV."""

import json
import re
from typing import Any, get_args

import click
from pydantic_core import to_json

from nasq.client.job import Job, ids_on_front
from nasq.client.pilot import read_pilot
from nasq.display.export import as_csv
from nasq.model.records import TrialRecord
from nasq.pilot.text import pilot_json
from nasq.spec.job import StageName

_FIELDS_OF_OTHER_STAGES = {
    "measure": {"completion", "search_trial", "round", "replicate"},
    "search": {"search_trial", "round", "replicate"},
    "train": {"completion"},
}


def print_json(value: object) -> None:
    """Print records or plain values as JSON in ASCII. NaN and infinity become null."""
    text = to_json(value, indent=2, inf_nan_mode="null").decode()  # 20 times as fast as `json` with an indent
    if not text.isascii():
        text = re.sub(r"[^\x00-\x7f]+", lambda found: json.dumps(found[0]).strip('"'), text)
    click.echo(text.encode())


def print_job_json(job: Job, state: Any = None) -> None:
    summary, trials = job.summary(), job.trials(state=state)
    document = summary.model_dump()
    if summary.best:
        document["best"] = _trial_fields(summary.best)
    document["finalists"] = job.finalists()
    document["front"] = {stage: [trial.id for trial in job.front(stage)] for stage in ("search", "train")}
    for stage in get_args(StageName):
        document[f"{stage}_trials"] = [_trial_fields(trial) for trial in trials if trial.stage == stage]
    pilot = read_pilot(job)
    document.update(rounds=job.rounds(), agreement=job.agreement(), pilot=None)
    if pilot:
        document["pilot"] = pilot_json(pilot)
    print_json(document)


def print_job_csv(job: Job, state: Any = None) -> None:
    click.echo(as_csv(job.trials(state=state), ids_on_front(job)), nl=False)


def _trial_fields(trial: TrialRecord) -> dict[str, Any]:
    return trial.model_dump(exclude=_FIELDS_OF_OTHER_STAGES[trial.stage])
