"""Commands that follow and manage jobs."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from nasq.cli import options


@click.command()
@options.job_id
@options.local
def wait(id: str, local: bool) -> None:
    """Show a job's progress until it ends. Ctrl-C leaves it running."""
    from nasq.cli.notes import print_doubts

    with options.open_job(id, local) as job:
        summary = job.wait(progress=True)
    print_doubts(summary)
    sys.exit(0 if summary.state == "succeeded" else 1)


@click.command()
@options.job_id
@click.option("--state", metavar="STATE", help="List all the trials in this state, and no others.")
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print the trials, safe to open in a spreadsheet.")
@options.local
def show(id: str, state: str | None, as_json: bool, as_csv: bool, local: bool) -> None:
    """Show a job's best trials, its training rounds, and the trials that need attention."""
    from nasq.cli.documents import print_job_csv, print_job_json
    from nasq.cli.tables import print_job

    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    if state:
        state = state.lower()
    with options.open_job(id, local) as job:
        if as_json:
            print_job_json(job, state)
        elif as_csv:
            print_job_csv(job, state)
        else:
            print_job(job, state)


@click.command("list")
@options.as_json
@options.local
def list_jobs(as_json: bool, local: bool) -> None:
    """List the jobs."""
    from nasq.cli.documents import print_json
    from nasq.cli.tables import print_jobs

    with options.open_client(local) as client:
        jobs = [job.summary() for job in client.jobs()]
    if as_json:
        print_json(jobs)
    else:
        print_jobs(jobs)


@click.command()
@options.job_id
@click.argument("trial", type=int)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the trial ends.")
@click.option("--attempt", type=int, metavar="N", help="By default, the latest.")
@click.option("--rank", type=int, default=0, metavar="N", help="Which of the trial's processes.")
@options.local
def logs(id: str, trial: int, follow: bool, attempt: int | None, rank: int, local: bool) -> None:
    """Print a trial's output."""
    with options.open_job(id, local) as job:
        if follow:
            for piece in job.follow_logs(trial, attempt, rank):
                click.echo(piece, nl=False)
        else:
            click.echo(job.logs(trial, attempt, rank), nl=False)


def _limits(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    """Parse the values of an option that takes METRIC=NUMBER."""
    limits = {}
    for text in given:
        name, _, number = (part.strip() for part in text.rpartition("="))
        if name in limits:
            raise click.BadParameter(f"{name!r} is given twice")
        try:
            if not name:
                raise ValueError(text)
            limits[name] = float(number)
        except ValueError:
            raise click.BadParameter(f"expected METRIC=NUMBER, as in latency_ms=2.5, not {text!r}") from None
    return limits


_limit = partial(click.option, metavar="METRIC=X", multiple=True, callback=_limits)


@click.command()
@options.job_id
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--trial", type=int, metavar="N", help="By default, the best.")
@_limit("--max", "upper", help="Take the best trial with at most this value. May be repeated.")
@_limit("--min", "lower", help="Take the best trial with at least this value. May be repeated.")
@click.option("--code", is_flag=True, help="Fetch the code that the trial ran, instead.")
@options.local
def download(
    id: str,
    folder: Path,
    trial: int | None,
    upper: dict[str, float],
    lower: dict[str, float],
    code: bool,
    local: bool,
) -> None:
    """Copy a trial's output folder into DIR, in place of an earlier download there."""
    from nasq.cli.downloads import download_code, download_outputs
    from nasq.client.job import chosen_trial

    with options.open_job(id, local) as job:
        record = chosen_trial(job, trial, upper, lower)
        if code:
            download_code(job, record, folder)
        else:
            download_outputs(job, record, folder, [*upper, *lower], is_best=trial is None)


@click.command()
@options.job_id
@click.option("--trial", type=int, metavar="N", help="Stop only this trial, and let the job go on.")
@options.local
def cancel(id: str, trial: int | None, local: bool) -> None:
    """Stop a job, or one trial. `nasq resume` continues a job."""
    with options.open_job(id, local, to_change=True) as job:
        job.cancel(trial)
        if trial is None:
            click.echo(f"Job {options.label(job)}: {job.state}")
        else:
            click.echo(f"Trial {trial} of job {options.label(job)}: cancelled")


@click.command()
@options.job_id
@options.local
def pause(id: str, local: bool) -> None:
    """Let a job's running trials finish, and start no others until `nasq resume`."""
    with options.open_job(id, local, to_change=True) as job:
        job.pause()
        click.echo(f"Job {options.label(job)}: {job.state}")


@click.command()
@options.job_id
@click.option("--parallel", type=click.IntRange(1), metavar="N", help="How many search trials run at once.")
@click.option("--max-trial-count", type=click.IntRange(1), metavar="N", help="The total of search trials.")
@click.option("--priority", type=int, metavar="N", help="Higher goes first.")
@click.option("--deadline", metavar="T", help="A time, or a duration from now.")
@click.option("--max-gpu-hours", type=float, metavar="H", help="The total of GPU hours.")
@options.local
def update(id: str, local: bool, **limits: Any) -> None:
    """Change the limits of a running job, without interrupting its trials."""
    from nasq.cli.notes import print_deadline

    if all(value is None for value in limits.values()):
        names = ", ".join(f"--{name.replace('_', '-')}" for name in limits)
        raise click.UsageError(f"give at least one of {names}")
    with options.open_job(id, local, to_change=True) as job:
        job.update(**limits)
        changed = {name.replace("_", " "): value for name, value in limits.items() if value is not None}
        click.echo(
            f"Job {options.label(job)}: " + ", ".join(f"{name} {value}" for name, value in changed.items())
        )
        if limits["deadline"] is not None:
            print_deadline(job.summary())


@click.command()
@options.job_id
@options.local
def delete(id: str, local: bool) -> None:
    """Remove a job that has ended, with its trials and their files."""
    with options.open_job(id, local, to_change=True, unique=True) as job:
        label = options.label(job)
        job.delete()
    click.echo(f"Job {label}: deleted")
