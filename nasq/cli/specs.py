"""Commands that work on job files without running them: check, import and schema."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from random import Random
from typing import Any

import click

import nasq
from nasq._util.text import describe_deadline, describe_duration
from nasq.cli import options
from nasq.errors import InputError

_FILES_NAMED = 10


@click.command()
@options.job_file
def check(file: Path) -> None:
    """Validate a job file without running it."""
    from decimal import Decimal

    from nasq.checks.code import checked_code
    from nasq.checks.start import check_can_start
    from nasq.settings import load_settings
    from nasq.spec.objective import describe_goals

    spec = nasq.NasJobSpec.from_file(file)
    try:
        check_can_start(spec)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    for name, data in spec.data.items():
        if data.path and not data.path.exists():
            raise InputError(f"{file}: data.{name}: {data.path} does not exist")
    code = checked_code(spec, load_settings())
    count = spec.space_size
    if count is None and spec.learns_space:
        size = "learned from the objective"
    elif count is None:
        size = "endless"
    elif count < 10**18:
        size = f"{count:,}"
    else:
        size = f"{Decimal(count):.3e}"
    click.echo(f"{file} is valid")
    click.echo(f"Goal: {describe_goals(spec.all_objectives)}")
    click.echo(f"Architectures in the space: {size}")
    if spec.baseline is not None:
        click.echo(_describe_baseline(spec.baseline, spec))
    for line in (*_describe_budgets(spec), *_example_commands(spec), *_describe_brought(spec)):
        click.echo(line)
    click.echo(f"Code: {spec.code}, {len(code.data) / 1000:,.1f} kB packed")
    click.echo(f"Files sent to workers, largest first: {_listed(code.names())}")
    masked = [f"the notify URLs in {name}" for name in code.masked]
    not_sent = [*masked, *code.left_out]
    if not_sent:
        click.echo(f"Not sent: {', '.join(not_sent)}")


def _describe_brought(spec: "nasq.NasJobSpec") -> Iterator[str]:
    """Yield a line for each of a job's data, and one for its secrets."""
    from nasq.client.secrets import read_secrets
    from nasq.display.text import printable

    for name, data in spec.data.items():
        yield printable(f"Data {name}: {data.path or 'from the worker'}")
    if spec.secrets:
        try:
            yield f"Secrets: {', '.join(read_secrets(spec))}"
        except InputError as error:
            click.echo(f"Warning: {error}", err=True)


def _listed(names: list[str]) -> str:
    listed = ", ".join(names[:_FILES_NAMED]) or "none"
    if len(names) > _FILES_NAMED:
        listed += f" and {len(names) - _FILES_NAMED:,} more"
    return listed


def _describe_baseline(baseline: dict[str, Any], spec: "nasq.NasJobSpec") -> str:
    from nasq.display.text import architecture, printable

    line = f"Baseline: {architecture(baseline)}"
    if baseline and not spec.learns_space:
        try:
            spec.space.architecture(baseline, "baseline")
        except InputError as error:
            line += f"; it is outside the space, which is allowed ({error})"
    return printable(line)


def _example_commands(spec: "nasq.NasJobSpec") -> Iterator[str]:
    """Yield each stage's command, as it would run for one architecture."""
    from nasq.launchers.flags import UnsendableError
    from nasq.launchers.placeholders import filled_command, own_names
    from nasq.spec.values import trial_seed

    params = spec.space.sample(Random(spec.seed))
    for stage, job in spec.stages().items():
        if job.command and job.protocol == "nasq" and not spec.learns_space:
            values = ("OUTPUT_DIR", "CHECKPOINT_DIR", str(trial_seed(spec.seed, params)), "1", stage)
            own = dict(zip(own_names(spec.data), [*values, *map(str.upper, spec.data)], strict=True))
            with suppress(UnsendableError):  # it has been warned of
                words = filled_command(job, params, spec.space, own)
                yield f"Example {stage} command: {shlex.join(words)}"


def _describe_budgets(spec: "nasq.NasJobSpec") -> Iterator[str]:
    """Yield the lines that say how many trials a job runs, and within what time and GPU hours."""
    if spec.measure and spec.measures_first and (spec.search.max_trial_count or spec.measure.max_trial_count):
        yield f"Measure trials: at most {min(spec.measure_limit, spec.space_size or spec.measure_limit):,}"
    elif spec.measures_on_request:
        yield "Measure trials: one for each model that a trainer exports"
    if spec.search.max_trial_count is None:
        yield "Search trials: as many as the budget allows"
    elif spec.deadline or spec.max_gpu_hours:
        yield f"Search trials: at most {spec.most_search_trials():,}"
    else:
        yield f"Search trials: {spec.most_search_trials():,}"
    if spec.train and spec.search.max_trial_count is None:
        yield f"Train trials: at most {spec.train.max_parallel_trial_count:,} in each round"
    else:
        yield f"Train trials: at most {spec.most_train_trials():,}"
    if isinstance(spec.deadline, datetime):
        yield f"Deadline: {describe_deadline(spec.deadline)}"
    elif spec.deadline:
        yield f"Deadline: {describe_duration(spec.deadline)} after the job starts"
    if spec.max_gpu_hours:
        yield f"GPU hours: at most {spec.max_gpu_hours:,g}"


@click.command("import")
@click.argument("source", metavar="FILE|STORAGE_URL")
@click.option("--study", metavar="NAME", help="The Optuna study to import.")
@click.option(
    "--command", metavar="TEXT", help='Replaces the image\'s entry point, such as "python train.py".'
)
@click.option("--warm-start", metavar="ID", help="The earlier nasq job that this one learns from.")
@options.local
def import_file(
    source: str, study: str | None, command: str | None, warm_start: str | None, local: bool
) -> None:
    """Print a Vertex AI NAS job, a PyGlove space or a Batch AI job as a nasq job file.

    Whatever could not be carried over is listed on stderr.

    With --study, store an Optuna study as a job that has ended, and print its id, for `warm_start`.
    """
    from nasq.compat.importing import import_job

    if study is not None or "://" in source:
        if command or warm_start:
            raise click.UsageError("--command and --warm-start are not for an Optuna study")
        _import_study(source, study, local)
        return
    with ExitStack() as stack:
        earlier = None
        if warm_start:
            earlier = stack.enter_context(options.open_job(warm_start, local))
        imported = import_job(source, command=command, warm_start=earlier)
    click.echo(imported.text.encode(), nl=False)
    for note in imported.notes:
        click.echo(f"Note: {note}", err=True)


def _import_study(storage: str, name: str | None, local: bool) -> None:
    from nasq.client.submit import new_job_id, set_owner
    from nasq.compat.optuna_study import read_study

    study = read_study(storage, name)
    set_owner(study.spec)
    with options.open_connection(local) as connection:
        job = new_job_id()
        connection.ledger.client.import_trials(job, study.spec, study.trials)
    click.echo(job)
    states = Counter(trial.state for trial in study.trials)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    if study.unfinished:
        counts += f"; {study.unfinished} unfinished left out"
    click.echo(f"Trials: {counts}", err=True)


@click.command()
def schema() -> None:
    """Print the JSON Schema of job files, for editors."""
    from nasq.spec.schema import job_schema

    click.echo(json.dumps(job_schema(), indent=2))
