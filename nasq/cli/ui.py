"""Commands that show a search in a browser: dashboard, report and flower."""

import shlex
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import nasq
from nasq.cli import options
from nasq.errors import InputError


def _listen_options(port: int, setting: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that adds the options --address and --port to a command.

    `port` is the default port. `setting` names the environment variable that holds the server's password.
    """
    address = click.option(
        "--address", default="127.0.0.1", show_default=True, help=f"Any other address needs {setting}."
    )
    on_port = click.option("--port", type=click.IntRange(1, 65535), default=port, show_default=True)
    return lambda command: address(on_port(command))


def _check_password(service: str, address: str, setting: str, auth: str | None) -> None:
    """Raise InputError if `auth` is malformed, or is missing for an address other than loopback."""
    if auth is not None and not auth.partition(":")[2]:
        raise InputError(f"{setting}: expected user:password")
    if auth is None and address not in ("127.0.0.1", "::1", "localhost"):
        raise InputError(f"to listen on {address!r}, {service} needs a password; set {setting}=user:password")


def _print_url(service: str, address: str, port: int) -> None:
    if ":" in address:  # IPv6
        address = f"[{address}]"
    click.echo(f"{service}: http://{address}:{port}", err=True)


@click.command()
@_listen_options(5556, "NASQ_DASHBOARD_AUTH")
@options.local
def dashboard(address: str, port: int, local: bool) -> None:
    """Watch jobs, trials and the fleet in a browser, and serve /metrics for Prometheus."""
    options.use_one_blas_thread()
    from nasq.web.app import serve

    options.collect_garbage_as_usual()
    options.wait_for_upgrade(local)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), options.open_connection(local) as connection:
        auth = connection.settings.dashboard_auth
        _check_password("the dashboard", address, "NASQ_DASHBOARD_AUTH", auth)
        serve(connection, address, port, auth, lambda: _print_url("Dashboard", address, port))


@click.command()
@options.job_id
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.html",
    help="By default, nasq-ID.html.",
)
@click.option(
    "--tensorboard",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the trials' curves and parameters for TensorBoard, instead.",
)
@options.local
def report(id: str, output: Path | None, tensorboard: Path | None, local: bool) -> None:
    """Save a job's page as one file that works offline."""
    from nasq.display.tensorboard import write_runs

    with options.open_job(id, local) as job:
        if tensorboard:
            scale = write_runs(tensorboard.expanduser() / job.id, job.trials(), job.steps)
            note = ""
            if scale > 1:
                note = f", with each step times {scale}, since some are not whole"
            click.echo(f"Written{note}. To look at it: tensorboard --logdir {shlex.quote(str(tensorboard))}")
        if output or not tensorboard:
            name = job.id if "/" in id else id
            path = output or Path(f"nasq-{name}.html")
            write_report(job, path)
            click.echo(f"Report: {path}")


def write_report(job: "nasq.Job", path: Path) -> None:
    from nasq.client.job import connection_of
    from nasq.web.views.job import report

    html = report(connection_of(job), job.id)
    try:
        path.expanduser().parent.mkdir(parents=True, exist_ok=True)
        path.expanduser().write_bytes(html)
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None


@click.command()
@_listen_options(5555, "NASQ_FLOWER_AUTH")
@options.local
def flower(address: str, port: int, local: bool) -> None:
    """Watch the fleet's workers and tasks in Flower."""
    from nasq.queue.flower import serve_flower

    options.collect_garbage_as_usual()
    options.wait_for_upgrade(local)
    with options.open_connection(local) as connection:
        auth = connection.settings.flower_auth
        _check_password("Flower", address, "NASQ_FLOWER_AUTH", auth)
        if auth and "," in auth:
            raise InputError("NASQ_FLOWER_AUTH: expected user:password, without a comma")
        _print_url("Flower", address, port)
        serve_flower(connection.ledger, address, port, auth)
