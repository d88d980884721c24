"""Commands that convert and describe job files."""

import json
from contextlib import nullcontext
from pathlib import Path

import click

from nasq.cli import options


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


COMMANDS = (import_file, schema)
