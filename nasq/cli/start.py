"""Commands that prepare a search: init and pilot."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

import click

import nasq
from nasq.cli import options
from nasq.errors import InputError
from nasq.runtime.export_formats import FORMATS


@click.command()
@click.argument("template", type=click.Choice(["mobile", "cell", "tabular"], case_sensitive=False))
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--framework",
    type=click.Choice(["keras", "torch"], case_sensitive=False),
    default="keras",
    show_default=True,
)
@click.option(
    "--export",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    help="Search by the latency of the model's file in this format, and report that file's accuracy.",
)
def init(template: str, folder: Path, framework: str, export: str | None) -> None:
    """Write a search into DIR, to run as it is and then edit.

    For images, `mobile` is MnasNet's space, and `cell` is NAS-Bench-201's. `tabular` is for a CSV file.
    """
    from nasq.templates.write import write_template

    folder = folder.expanduser()
    names = write_template(template, framework, folder, export)
    advice = "For your own images, set FOLDER in data.py, and `data` in job.yaml"
    search = ["nasq run job.yaml", f"nasq download {template} winner"]
    if template == "tabular":
        advice = "For your own CSV file, set FILE and TARGET in data.py, and `data` in job.yaml"
        commands = ["python data.py", *search, "python predict.py winner"]
    elif export is None:
        commands = [*search, "python train.py winner"]
    else:
        commands = ["pip install -r requirements.txt", *search, "python predict.py winner"]
    click.echo(f"Wrote {', '.join(names)} to {folder}. {advice}. Next:")
    for command in [f"cd {shlex.quote(str(folder))}", *commands]:
        click.echo(f"  {command}")


@click.command()
@options.job_file
@click.option(
    "--architectures",
    type=click.IntRange(6, 1000),
    default=10,
    show_default=True,
    metavar="N",
    help="How many to compare.",
)
@options.hardware
@options.as_json
@options.local
def pilot(file: Path, architectures: int, as_json: bool, local: bool, **hardware: Any) -> None:
    """Test whether a job's cheap score predicts its full one, on a few architectures.

    It runs on the fleet at NASQ_REDIS_URL, or else on this machine, for which the hardware options are.
    """
    from nasq.cli.foreground import foreground_fleet, run_to_end
    from nasq.client.pilot import read_pilot
    from nasq.display.text import printable
    from nasq.pilot.job import pilot_of
    from nasq.pilot.text import pilot_json, pilot_lines

    original = nasq.NasJobSpec.from_file(file)
    try:
        spec = pilot_of(original, architectures)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    if options.uses_embedded_store(local):
        client = foreground_fleet(spec, **hardware)
    else:
        client = options.open_client(local)
    with client:
        job = client.submit(spec)
        if options.uses_embedded_store(local):
            run_to_end(job)
        else:
            click.echo(
                f"Ctrl-C leaves the pilot running; `nasq show {job.id}` then has its result.", err=True
            )
            job.wait(progress=True)
        summary, result = job.wait(), read_pilot(job)
    if as_json:
        document = {"id": job.id, "state": summary.state, "reason": summary.reason}
        if result:
            document |= pilot_json(result)
        click.echo(json.dumps(document, indent=2))
    else:
        click.echo(printable(": ".join(filter(None, [f"Pilot {job.id} {summary.state}", summary.reason]))))
        if result:
            click.echo("\n".join(pilot_lines(result)))
        else:
            click.echo()
    sys.exit(0 if summary.state == "succeeded" else 1)
