"""Options that several commands share, and functions that open the client or job that the options select."""

import gc
import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from nasq.errors import InputError

if TYPE_CHECKING:
    from nasq.client.client import Client
    from nasq.client.connection import Connection
    from nasq.client.job import Job

_F = TypeVar("_F", bound=Callable[..., Any])
_USUAL_GC_THRESHOLDS = gc.get_threshold()


def comma_separated(context: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    if text is None:
        return None
    return [item.strip() for item in text.split(",") if item.strip()]


def _named_paths(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not {option.metavar}")
    return dict(pair.split("=", 1) for pair in pairs)


job_file = click.argument("file", metavar="JOB.yaml", type=click.Path(path_type=Path))
job_id = click.argument("id")
local = click.option("--local", is_flag=True, help="Use the embedded store even if NASQ_REDIS_URL is set.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")
python = click.option(
    "--python", multiple=True, callback=_named_paths, metavar="TOOL=PATH", help="A tool's interpreter."
)
data = click.option(
    "--data", multiple=True, callback=_named_paths, metavar="NAME=PATH", help="Data that jobs expect here."
)
containers = click.option(
    "--containers", metavar="RUNTIME", help="docker, podman or apptainer, for jobs with an image."
)
mounts = click.option(
    "--mount", "mounts", multiple=True, metavar="PATH[:INSIDE][:ro]", help="A folder that containers see."
)
slots = click.option(
    "--slots", type=click.IntRange(1, 4096), metavar="N", help="How many trials run at once."
)


def hardware(command: _F) -> _F:
    """Add the options that describe a worker, such as --slots and --gpus."""
    for option in (
        python,
        mounts,
        containers,
        data,
        click.option(
            "--label", "labels", multiple=True, metavar="NAME", help="A label that jobs can ask for."
        ),
        click.option(
            "--gpu-memory",
            callback=comma_separated,
            metavar="24GB,80GB",
            help="Caps or declares the memory of all GPUs, or of each.",
        ),
        click.option(
            "--ignore-foreign-memory", is_flag=True, help="Book GPUs whatever other programs hold of them."
        ),
        click.option("--accelerator", metavar="NAME", help="The GPUs' model, in place of the driver's name."),
        click.option(
            "--gpus", callback=comma_separated, metavar="0,1", help="The GPUs to use; by default, all."
        ),
        slots,
    ):
        command = option(command)
    return command


def use_one_blas_thread() -> None:
    """Limit BLAS to one thread. Call this before NumPy is imported.

    nasq's matrices are small, and idle BLAS threads spin on cores that the trials need.
    """
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")


def collect_garbage_rarely() -> None:
    """Save the collections that imports and long listings set off, in which nearly every object survives."""
    gc.set_threshold(200_000)


def collect_garbage_as_usual() -> None:
    """Call this in a server after its imports, since its garbage can hold sockets and files."""
    gc.freeze()
    gc.set_threshold(*_USUAL_GC_THRESHOLDS)


def uses_embedded_store(local: bool) -> bool:
    from nasq.settings import load_settings

    return local or load_settings().redis_url is None


def open_connection(local: bool) -> "Connection":
    """Connect to the Redis at NASQ_REDIS_URL.

    If that is unset, or `local` is True, use the embedded store instead: the private Redis in NASQ_HOME.
    """
    from nasq.client.connection import Connection
    from nasq.settings import load_settings

    settings = load_settings()
    if settings.redis_url and not local:
        return Connection(settings.redis_url, settings)
    from nasq.embedded.connection import EmbeddedConnection

    return EmbeddedConnection(settings)


def wait_for_upgrade(local: bool = False) -> None:
    """Wait while a fleet's ledger is from an older release, so that servers may start in any order."""
    from nasq.ledger import Ledger
    from nasq.ledger.connection import OlderFormat
    from nasq.settings import load_settings

    settings = load_settings()
    if local or not settings.redis_url:
        return
    for tries in itertools.count():
        try:
            Ledger(settings.fleet_url()).close()
            return
        except OlderFormat as error:
            if not tries:
                click.echo(f"nasq: waiting, since {error}", err=True)
        time.sleep(0.5)


def open_client(local: bool) -> "Client":
    from nasq.client.client import client_on

    return client_on(open_connection(local))


@contextmanager
def open_job(id: str, local: bool, *, to_change: bool = False, unique: bool = False) -> Iterator["Job"]:
    """Connect, and yield the job that `id` names. If there is none, the error says where it looked.

    With `to_change`, someone else's job needs its whole id. `unique` is that of `find_job`.
    """
    from nasq.client.job import Job
    from nasq.client.lookup import find_job
    from nasq.ledger.connection import NoSuchJob

    with open_connection(local) as connection:
        try:
            found = find_job(connection.ledger.read, id, to_change=to_change, unique=unique)
        except NoSuchJob as error:
            if local or error.similar:
                raise
            if uses_embedded_store(local):
                where = f"there is no job {id!r} in the embedded store, and NASQ_REDIS_URL is not set"
                raise InputError(where) from None
            has_run_locally = (connection.settings.home / "fleets").is_dir()
            hint = ""
            if has_run_locally:
                hint = "; for one from `nasq run`, add --local"
            raise InputError(f"the fleet has no job {id!r}; `nasq list` shows the jobs{hint}") from None
        if to_change and found.why_read_only:
            raise InputError(found.why_read_only)
        yield Job(connection, found.id)


def label(job: "Job") -> str:
    """Return how a message names a job: by its id, and with its owner if that is someone else."""
    from nasq.client.lookup import describe_job
    from nasq.display.text import printable

    return printable(describe_job(job.id, job.spec))
