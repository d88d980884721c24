"""Commands that save the ledger to a file, bring it back, and say where its files are."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nasq.cli import options
from nasq.errors import NasqError

if TYPE_CHECKING:
    from nasq.ledger.backup.backup_file import BackupHeader

_file = click.argument("file", type=click.Path(path_type=Path, readable=False))


@click.command()
@_file
@options.local
def backup(file: Path, local: bool) -> None:
    """Save the record of all jobs to FILE, while the fleet runs.

    It includes the jobs' code, but not the trials' checkpoints and models. It replaces an earlier backup in
    FILE.
    """
    from nasq.ledger.backup import backup_file
    from nasq.ledger.backup.transfer import take
    from nasq.ledger.connection import LedgerConnection
    from nasq.ledger.url import RedisUrl

    file = file.expanduser()
    backup_file.check_destination(file)
    with _redis(local) as (url, where), closing(LedgerConnection(RedisUrl.parse(url))) as connection:
        connection.check_server()
        taken = take(connection)
    if not taken.header.jobs:  # after Redis has lost its data, this would replace the last good backup
        unset = ""
        if options.uses_embedded_store(local) and not local:
            unset = ", and NASQ_REDIS_URL is not set"
        raise NasqError(f"{where} has no jobs{unset}, so {file} was not written")
    backup_file.write(file, taken)
    click.echo(f"Saved {_contents(taken.header)} from {where} to {file} ({file.stat().st_size:,} bytes)")
    click.echo("Checkpoints, models and other artifacts are not in a backup.")


@click.command()
@_file
@click.option(
    "--overwrite",
    is_flag=True,
    help="Remove every job that is there now, even those that FILE does not have.",
)
@click.option(
    "--take-over",
    is_flag=True,
    help="This Redis replaces the one that FILE was taken from, and may write and delete its jobs' files.",
)
@options.local
def restore(file: Path, overwrite: bool, take_over: bool, local: bool) -> None:
    """Bring back the jobs that `nasq backup` saved in FILE. Workers may stay up."""
    from nasq.ledger.backup import backup_file
    from nasq.ledger.backup.borrowing import BORROWED_FILES, HOW_TO_TAKE_OVER
    from nasq.restore import restore

    saved = backup_file.read(file.expanduser())
    with _redis(local) as (url, where):
        embedded = options.uses_embedded_store(local)
        restored = restore(url, saved, overwrite=overwrite, embedded=embedded, take_over=take_over)
    taken_at = f"{saved.header.taken_at.astimezone():%Y-%m-%d %H:%M:%S %Z}"
    click.echo(f"Restored {_contents(saved.header)} to {where}, as they were at {taken_at}")
    if restored.removed:
        click.echo(f"Removed, since the backup does not have them: {', '.join(restored.removed)}")
    for job in restored.continuing:
        click.echo(f"Job {job} goes on from there")
    for job in restored.cancelled:
        command = f"nasq resume {job}"
        if local:
            command += " --local"
        click.echo(f"Job {job} is stopped, since its fleet is not here; continue it with: {command}")
    click.echo("Checkpoints, models and other artifacts are not in a backup, and were left as they are.")
    if restored.borrowing:
        how = HOW_TO_TAKE_OVER
        if local:
            how += " with --local"
        click.echo(
            f"This is a copy: its jobs' files {BORROWED_FILES}, and are only read here. To run those jobs, "
            f"use another NASQ_ARTIFACTS, or {how}."
        )


@click.command()
@click.option("--move", is_flag=True, help="Have workers use this machine's NASQ_ARTIFACTS from now on.")
@click.option(
    "--take-over", is_flag=True, help="Let restored jobs write and delete the files of the backup's ledger."
)
@options.local
def store(move: bool, take_over: bool, local: bool) -> None:
    """Show or change the artifact store that the fleet's workers must use."""
    from nasq.client.stores import move_fleet
    from nasq.display.text import printable

    if move and options.uses_embedded_store(local):
        raise click.UsageError("--move is for the fleet at NASQ_REDIS_URL")
    with options.open_connection(local) as connection:
        ledger = connection.ledger
        if move:
            move_fleet(connection)
        if take_over:
            ledger.stores.take_over()
        recorded = ledger.stores.recorded()
        borrowing = ledger.stores.borrowed().keys() & ledger.read.jobs()
    place = recorded.place if recorded else "none is recorded"
    click.echo(printable(f"The fleet's artifact store: {place}"))
    click.echo(f"Jobs whose files belong to another ledger: {len(borrowing)}")


@contextmanager
def _redis(local: bool) -> Iterator[tuple[str, str]]:
    """Yield the URL of the Redis that the options select, and a description of it for messages.

    Unlike opening a client, this does not upgrade a ledger of an older format.
    """
    from nasq.embedded.redis_server import EmbeddedRedis
    from nasq.ledger.url import RedisUrl
    from nasq.settings import load_settings

    settings = load_settings()
    if options.uses_embedded_store(local):
        with closing(EmbeddedRedis(settings.home)) as server:
            yield server.url, "the embedded store"
    else:
        yield settings.fleet_url(), f"Redis at {RedisUrl.parse(settings.fleet_url()).shown}"


def _contents(header: "BackupHeader") -> str:
    from nasq.display.text import plural

    jobs = f"{header.jobs:,} {plural('job', header.jobs)} ({header.active_jobs:,} unfinished)"
    return f"{jobs} and {header.trials:,} {plural('trial', header.trials)}"
