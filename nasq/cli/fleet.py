"""Commands that run and list a fleet's processes: `worker`, `coordinator`, `workers` and `drain`."""

import logging
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from nasq.cli import options
from nasq.errors import InputError

if TYPE_CHECKING:
    from nasq.settings import Settings

_COLOURS = {"ok": "green", "warning": "yellow", "FAILED": "red"}
_fleet = click.option("--fleet", default="", hidden=True, help="The embedded fleet that this process serves.")


def _log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", level=logging.WARNING)
    logging.getLogger("nasq").setLevel(logging.INFO)
    # The format shows none of these, and a slot logs twice for each trial. See the logging HOWTO.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None


def _restart_with_forks_allowed() -> None:
    """On macOS, run this command again in this process, with the variable that its slots need for TLS.

    A slot is a fork of a process with threads. macOS aborts such a fork when it first uses an Objective-C
    class, as the check of S3's certificate does. The variable is read only as a program starts.
    """
    allowing = "OBJC_DISABLE_INITIALIZE_FORK_SAFETY"
    if sys.platform == "darwin" and allowing not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {allowing: "YES"})


@click.command()
@click.option("--name", help="By default, the host's name, with a number if a live worker has it.")
@click.option(
    "--tools", callback=options.comma_separated, metavar="a,b", help="By default, all that can run here."
)
@click.option("--address", metavar="IP", help="Where ranks on other machines reach this one.")
@options.hardware
@click.option("--reserved", is_flag=True, help="Take only trials that name one of this worker's labels.")
@click.option("--cpu-slots", type=click.IntRange(1), hidden=True, help="How many of --slots may have no GPU.")
@click.option("--builds-for-any-tool", is_flag=True, hidden=True, help="Even for one that is not in --tools.")
@click.option(
    "--check", is_flag=True, help="Test Redis, the artifact store, the GPUs and each tool, and exit."
)
@_fleet
def worker(
    name: str | None,
    address: str | None,
    slots: int | None,
    cpu_slots: int | None,
    check: bool,
    fleet: str,
    **hardware: Any,
) -> None:
    """Run trials for the fleet at NASQ_REDIS_URL."""
    _restart_with_forks_allowed()

    from nasq.scheduling.slots import Slots
    from nasq.settings import load_settings
    from nasq.worker.host.capabilities import find_capabilities
    from nasq.worker.service import Worker

    options.collect_garbage_as_usual()
    _log_to_stderr()
    if hardware["tools"] == [] and not hardware["builds_for_any_tool"]:
        raise InputError("tools: name at least one")
    settings = load_settings()
    if check:
        sys.exit(_check(settings, address, hardware))
    settings.fleet_url()  # fail on a missing URL before the slow imports of the tools
    _warn_of_unused_dotenv()
    capabilities = find_capabilities(**hardware, probe_level="import")
    options.wait_for_upgrade()
    chosen = None
    if slots:
        chosen = Slots(slots, cpu_slots)
    sys.exit(Worker(settings, fleet, capabilities, name, chosen, address).serve())


def _warn_of_unused_dotenv() -> None:
    from nasq.settings import read_dotenv

    others = [name for name in read_dotenv() if not name.upper().startswith(("NASQ_", "AWS_", "COMPOSE_"))]
    unused = ", ".join(name for name in others if name not in os.environ)
    if unused:
        logging.getLogger(__name__).warning(
            "Warning: trials do not get %s from .env; for all jobs, export it before the worker starts, "
            "and for one job, list it in that job's `secrets`",
            unused,
        )


def _check(settings: "Settings", address: str | None, hardware: dict[str, Any]) -> int:
    """Print what `nasq worker --check` finds, and return its exit status."""
    from nasq.display.text import printable
    from nasq.worker.check import check_machine
    from nasq.worker.host.capabilities import find_capabilities

    capabilities = find_capabilities(**hardware, probe_level="import")
    named = {name.lower() for name in hardware["tools"] or hardware["python"]}
    failures = 0
    for level, subject, found in check_machine(settings, capabilities, named, address):
        click.echo(f"{click.style(f'{level:8}', fg=_COLOURS.get(level))} {subject:11} {printable(found)}")
        if level == "FAILED":
            failures += 1
    if failures:
        click.echo(f"\n{failures} of the checks failed.")
        return 1
    click.echo("\nThis machine can be a worker.")
    return 0


@click.command()
@click.option(
    "--no-reconciler", is_flag=True, help="Turn off fault recovery and job timeouts, for debugging."
)
@_fleet
def coordinator(no_reconciler: bool, fleet: str) -> None:
    """Coordinate the fleet at NASQ_REDIS_URL: choose architectures, start training, recover from faults."""
    from nasq.coordinator.service import Coordinator
    from nasq.settings import load_settings

    options.use_one_blas_thread()
    options.collect_garbage_as_usual()
    _log_to_stderr()
    sys.exit(Coordinator(load_settings(), fleet, reconcile=not no_reconciler).serve())


@click.command()
@options.as_json
@options.local
def workers(as_json: bool, local: bool) -> None:
    """List the live workers, and how many trials wait in each queue."""
    from nasq.cli.documents import print_json
    from nasq.cli.tables import print_workers
    from nasq.client.workers import read_workers

    with options.open_connection(local) as connection:
        read = connection.ledger.read
        live, depths, warnings = read_workers(connection), read.depths(None), read.warnings()
    if as_json:
        print_json(live)
    else:
        print_workers(live, depths)
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)


@click.command()
@click.argument("name", metavar="WORKER")
@click.option("--undo", is_flag=True, help="Let the worker take trials again.")
@options.local
def drain(name: str, undo: bool, local: bool) -> None:
    """Let a worker finish its trials and take no more. `nasq workers` shows when it is idle."""
    from nasq.display.text import printable

    with options.open_client(local) as client:
        client.drain(name, undo)
        running = sum(each.running for each in client.workers() if each.name == name)
    if undo:
        said = "takes trials again"
    else:
        said = f"takes no more trials; slots still in use: {running}"
    click.echo(printable(f"Worker {name} {said}"))
