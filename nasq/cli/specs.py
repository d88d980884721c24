"""Commands that work on job files without running them: check, import and schema."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nasq.cli import options
from nasq.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from nasq.spec.job import NasJobSpec

_FILES_NAMED = 10


@click.command()
@options.job_file
def check(file: Path) -> None:
    """Validate a job file without running it."""
    from decimal import Decimal

    from nasq.client.connection import pack_code
    from nasq.display.text import goals
    from nasq.notices.urls import check_urls
    from nasq.settings import load_settings
    from nasq.spec.job import NasJobSpec

    spec = NasJobSpec.from_file(file)
    try:
        spec.check_deadline()
        check_urls([url.get_secret_value() for url in spec.notify], "notify")
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    code = pack_code(spec, load_settings())
    warn_of_likely_mistakes(spec)
    count = spec.space.count()
    size = "endless" if count is None else f"{count:,}" if count < 10**18 else f"{Decimal(count):.3e}"
    click.echo(f"{file} is valid")
    click.echo(f"Goal: {goals(spec)}")
    click.echo(f"Architectures in the space: {size}")
    for line in _describe_budgets(spec):
        click.echo(line)
    click.echo(f"Code: {spec.code}, {len(code.data) / 1000:,.1f} kB packed")
    names = code.names()
    more = f" and {len(names) - _FILES_NAMED:,} more" if len(names) > _FILES_NAMED else ""
    click.echo(f"Files sent to workers, largest first: {', '.join(names[:_FILES_NAMED]) or 'none'}{more}")


def _describe_budgets(spec: "NasJobSpec") -> Iterator[str]:
    """Yield the lines that say how many trials a job runs, and within what time and GPU hours."""
    from nasq.spec.deadline import describe_deadline, describe_duration

    if spec.measure and spec.measures_first and (spec.search.max_trial_count or spec.measure.max_trial_count):
        yield f"Measure trials: at most {min(spec.measure_limit, spec.space.count() or spec.measure_limit):,}"
    elif spec.measure and not spec.measures_first:
        yield "Measure trials: one for each model that a trainer exports"
    if spec.search.max_trial_count is None:
        yield "Search trials: as many as the budget allows"
    else:
        at_most = "at most " if spec.deadline or spec.max_gpu_hours else ""
        yield f"Search trials: {at_most}{spec.most_search_trials():,}"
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
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--command", metavar="TEXT", help='Replaces the image\'s entry point, such as "python train.py".'
)
@click.option("--warm-start", metavar="ID", help="The earlier nasq job that this one learns from.")
@options.local
def import_file(file: Path, command: str | None, warm_start: str | None, local: bool) -> None:
    """Print a Vertex AI NAS job, a PyGlove space or a Batch AI job as a nasq job file.

    Whatever could not be carried over is listed on stderr.
    """
    from nasq.compat.importing import import_job

    with options.open_job(warm_start, local) if warm_start else nullcontext() as earlier:
        imported = import_job(file, command=command, warm_start=earlier)
    click.echo(imported.text.encode(), nl=False)
    for note in imported.notes:
        click.echo(f"Note: {note}", err=True)


@click.command()
def schema() -> None:
    """Print the JSON Schema of job files, for editors."""
    from nasq.spec.schema import job_schema

    click.echo(json.dumps(job_schema(), indent=2))


def warn_of_likely_mistakes(spec: "NasJobSpec") -> None:
    """Warn of likely mistakes in a valid job. They are not errors: workers may have what this host lacks."""
    for mistake in _likely_mistakes(spec):
        click.echo(f"Warning: {mistake}", err=True)


def _likely_mistakes(spec: "NasJobSpec") -> Iterator[str]:
    from nasq.launchers.registry import launchers

    left = spec.deadline
    if isinstance(left, datetime):
        left = left.timestamp() - time.time()
    if left and spec.timeout and spec.timeout < left:
        yield "timeout: comes before the deadline, so it may fail the job before its last trainings end"
    if spec.measures_first and spec.measure_limit < (spec.search.max_trial_count or 0):
        yield "measure.max_trial_count: is below search.max_trial_count, so the search will end early"
    for stage, job in spec.stages().items():
        if job.tool not in launchers():
            hint = did_you_mean(job.tool, launchers())
            yield f"{stage}.job.tool: no launcher for {job.tool} is installed here; {hint}"
        if job.function and (cause := _why_not_found(spec, job.function)):
            yield f"{stage}.job.function: {cause}"


def _why_not_found(spec: "NasJobSpec", function: str) -> str | None:
    """Explain why `function`, given as `MODULE:NAME`, seems to be missing, or return None.

    The code is read and not imported, because its libraries may be installed only on the workers.
    """
    module, _, name = function.partition(":")
    top, name = module.partition(".")[0], name.partition(".")[0]
    file = spec.code / f"{module.replace('.', '/')}.py"
    if file.is_file():
        text = file.read_text(errors="replace")
        if not re.search(rf"\b{name}\b|import \*|def __getattr__", text):
            return (
                f"{file.name} has no {name!r}; {did_you_mean(name, re.findall(r'(?m)^def +([^ (]+)', text))}"
            )
    elif not (spec.code / top).is_dir() and not find_spec(top):
        return f"the code folder has no {top}.py, so the workers must have {top} installed"
    return None


COMMANDS = (check, import_file, schema)
