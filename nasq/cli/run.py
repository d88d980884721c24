"""Commands that start work: demo, run, submit, resume, promote, confirm and rerun."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import nasq
from nasq.cli import options
from nasq.errors import NasqError

if TYPE_CHECKING:
    from nasq.model.records import JobSummary


@click.command()
@options.slots
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="nasq-demo",
    show_default=True,
    help="Where the model and the report go.",
)
def demo(slots: int | None, output: Path) -> None:
    """Search for a network that reads handwritten digits, and train the best."""
    from nasq.cli.foreground import foreground_fleet, run_to_end
    from nasq.cli.tables import print_job
    from nasq.cli.ui import write_report
    from nasq.client.job import connection_of
    from nasq.demo.run import demo_spec, held_out_accuracy

    spec = demo_spec()
    output.mkdir(parents=True, exist_ok=True)
    with foreground_fleet(spec, slots) as client:
        job = run_to_end(client.submit(spec))
        retrying, report = connection_of(job).poll, output / "report.html"
        retrying(lambda: print_job(job, most=5))
        retrying(lambda: write_report(job, report))
        state = retrying(lambda: job.state)
        if state != "succeeded":
            raise NasqError(f"the demo's job ended as {state}; see {report}")
        model = retrying(lambda: job.download(output)) / "model.keras"
    correct, images = held_out_accuracy(model)
    click.echo(f"\nModel: {model}")
    click.echo(
        f"Held-out accuracy: {correct / images:.2%} ({correct} of {images} images that neither stage saw)"
    )
    click.echo(f"Report: {report}")


@click.command()
@options.job_file
@options.hardware
@options.as_json
def run(file: Path, as_json: bool, **hardware: Any) -> None:
    """Run a job on this machine, with an embedded fleet. Ctrl-C cancels."""
    from nasq.cli.foreground import foreground_fleet, run_to_end

    spec = nasq.NasJobSpec.from_file(file)
    with foreground_fleet(spec, **hardware) as client:
        _print_and_exit(run_to_end(client.submit(spec)), as_json)


@click.command()
@options.job_file
def submit(file: Path) -> None:
    """Send a job to the fleet at NASQ_REDIS_URL, and print its id."""
    from nasq.cli.notes import print_deadline

    spec = nasq.NasJobSpec.from_file(file)
    with nasq.Client() as client:
        job = client.submit(spec)
        click.echo(job.id)
        summary = job.summary()
        print_deadline(summary)
        if summary.reason:
            click.echo(f"The job waits: {summary.reason}", err=True)


@click.command()
@options.job_id
@click.option(
    "--max-trial-count", type=click.IntRange(1), metavar="N", help="The new total of search trials."
)
@click.option(
    "--update", type=click.Path(path_type=Path), metavar="JOB.yaml", help="New code, job blocks and limits."
)
@click.option("--retry-failed", is_flag=True, help="Run the failed trials again, on top of the budget.")
@click.option("--keep-checkpoints", is_flag=True, help="Let trials go on from the old code's checkpoints.")
@click.option("--keep-scores", is_flag=True, help="Allow a change to the search's args or command.")
@options.hardware
@options.as_json
@options.local
def resume(
    id: str,
    max_trial_count: int | None,
    update: Path | None,
    retry_failed: bool,
    keep_checkpoints: bool,
    keep_scores: bool,
    as_json: bool,
    local: bool,
    **hardware: Any,
) -> None:
    """Continue a job that is paused or has ended.

    For one that has ended on the embedded store, this starts a fleet and waits. The hardware options are for
    that fleet.
    """
    from nasq.cli.documents import print_job_json
    from nasq.cli.foreground import foreground_fleet, run_to_end
    from nasq.cli.notes import print_deadline

    new = None
    if update is not None:
        new = nasq.NasJobSpec.from_file(update)
    if retry_failed and new is None:
        click.echo("Using the code as it was submitted; add --update JOB.yaml to send changes", err=True)

    keep = {"keep_checkpoints": keep_checkpoints, "keep_scores": keep_scores}
    with options.open_job(id, local, to_change=True) as job:
        if options.uses_embedded_store(local) and job.state != "paused":
            with foreground_fleet(new or job.spec, **hardware) as client:
                job = client.job(job.id)
                job.resume(max_trial_count, new, retry_failed, **keep)
                _print_and_exit(run_to_end(job), as_json)
        else:
            job.resume(max_trial_count, new, retry_failed, **keep)
            if as_json:
                print_job_json(job)
            else:
                click.echo(f"Job {options.label(job)}: {job.state}")
            print_deadline(job.summary())


@click.command()
@options.job_id
@click.argument("trial", type=int)
@options.hardware
@options.local
def promote(id: str, trial: int, local: bool, **hardware: Any) -> None:
    """Train a succeeded search trial, and print the train trial's id.

    On the embedded store this starts a fleet and waits, unless the job is running.
    """
    from nasq.cli.foreground import foreground_fleet, run_to_end

    with options.open_job(id, local, to_change=True) as job:
        if not options.uses_embedded_store(local) or job.summary().active:
            click.echo(job.promote(trial).id)
            return
        with foreground_fleet(job.spec, **hardware) as client:
            job = client.job(job.id)
            trained = job.promote(trial).id
            click.echo(trained)
            result = run_to_end(job).trial(trained)
            if result.state != "succeeded":
                raise NasqError(f"train trial {result.id}: {result.state}: {result.reason}")


@click.command()
@options.job_id
@click.option(
    "--seeds",
    type=int,
    default=5,
    show_default=True,
    metavar="N",
    help="Train trials for each finalist, in all.",
)
@options.hardware
@options.as_json
@options.local
def confirm(id: str, seeds: int, as_json: bool, local: bool, **hardware: Any) -> None:
    """Train an ended job's finalists with more seeds, to test the winner's lead.

    On the embedded store this starts a fleet and waits.
    """
    from nasq.cli.documents import print_job_json
    from nasq.cli.foreground import foreground_fleet, run_to_end

    with options.open_job(id, local, to_change=True) as job:
        if options.uses_embedded_store(local) and not job.summary().active:
            with foreground_fleet(job.spec, **hardware) as client:
                job = client.job(job.id)
                job.confirm(seeds)
                summary = _print_result(run_to_end(job, f"nasq confirm {job.id} --seeds {seeds}"), as_json)
            sys.exit(0 if summary.confirmed else 1)
        job.confirm(seeds)
        if as_json:
            print_job_json(job)
        else:
            click.echo(f"Job {options.label(job)}: its finalists are being trained with {seeds} seeds each")


@click.command()
@options.job_id
@click.argument("trial", type=int)
@click.option("--pdb", is_flag=True, help="Open the debugger where the trial raises an exception.")
@click.option("--gpus", callback=options.comma_separated, metavar="0,1", help="The GPUs to choose from.")
@options.python
@options.data
@options.containers
@options.mounts
@options.local
def rerun(id: str, trial: int, pdb: bool, local: bool, **machine: Any) -> None:
    """Run a trial again here, in the foreground, from the code that it ran. Nothing is recorded."""
    from nasq.cli.notes import print_note
    from nasq.display.text import printable
    from nasq.rerun.trial import rerun_trial
    from nasq.worker.host.capabilities import find_capabilities

    capabilities = find_capabilities(needed=(), **machine)
    with options.open_job(id, local) as job:
        record = job.trial(trial)
        status, metrics = rerun_trial(job, record, capabilities, debug=pdb)
    for name, value in metrics.values.items():
        recorded = record.metrics.get(name)
        if value == recorded:
            note = "as recorded"
        elif recorded is None:
            note = "not recorded"
        else:
            note = f"recorded: {recorded}"
        click.echo(printable(f"{name}: {value} ({note})"))
    notes = [*metrics.complaints, metrics.pruned]
    if metrics.rejection:
        notes.append(f"rejected: {metrics.rejection}")
    for note in filter(None, notes):
        print_note(f"nasq: {note}")
    sys.exit(1 if status else 0)


def _print_and_exit(job: "nasq.Job", as_json: bool) -> None:
    sys.exit(0 if _print_result(job, as_json).state == "succeeded" else 1)


def _print_result(job: "nasq.Job", as_json: bool) -> "JobSummary":
    from nasq.cli.documents import print_job_json
    from nasq.cli.notes import print_doubts
    from nasq.cli.tables import print_job
    from nasq.client.job import connection_of

    # The result of a long job must not be lost to a restart of Redis just as the job ends.
    summary = connection_of(job).poll(job.summary)
    print_result = print_job_json if as_json else print_job
    connection_of(job).poll(lambda: print_result(job))
    if summary.state == "succeeded" and not as_json:
        click.echo(f"\nFor the best trial's files: nasq download {job.id} winner")
    print_doubts(summary)
    return summary
