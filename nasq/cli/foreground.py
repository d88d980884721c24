"""Run a job to its end on an embedded fleet, and show its progress."""

import signal
import sys
from dataclasses import replace
from typing import Any

import click

from nasq._util.streams import lossy
from nasq.cli.notes import print_deadline
from nasq.client.client import Client
from nasq.client.job import Job, connection_of
from nasq.embedded.fleet import check_fit, open_fleet
from nasq.scheduling.slots import Slots, default_run_slots
from nasq.settings import load_settings
from nasq.spec.job import NasJobSpec
from nasq.worker.gpus.driver import Driver
from nasq.worker.host.capabilities import find_capabilities
from nasq.worker.host.resources import cores


def foreground_fleet(spec: NasJobSpec, slots: int | None, **hardware: Any) -> Client:
    """Start an embedded fleet that can run `spec`, and return its client.

    From now on, the loss of the terminal or of an output pipe does not stop the command, and does not change
    its exit status.
    """
    _outlive_the_terminal()
    jobs = spec.stages().values()
    uses_gpus = any(each.gpu_count for each in jobs)
    if not uses_gpus and not any(map(hardware.get, ("gpus", "accelerator", "gpu_memory"))):
        hardware["gpus"] = []  # the driver need not be asked
    capabilities = find_capabilities(
        **hardware, needed={each.tool for each in jobs if not each.has_own_environment}
    )
    if slots:
        chosen = Slots(slots)
    else:
        chosen = default_run_slots(spec, capabilities.gpus, cores())
    check_fit(spec, capabilities, chosen)
    if not uses_gpus:  # hide the GPUs, which take seconds to test
        capabilities = replace(capabilities, named_gpus=[], driver=Driver())
    for number in (signal.SIGINT, signal.SIGTERM):  # a shell's background commands start with SIGINT ignored
        signal.signal(number, signal.default_int_handler)
    return open_fleet(load_settings(), capabilities, chosen)


def run_to_end(job: Job, again: str | None = None) -> Job:
    """Show the progress of a job of the foreground fleet, and return the job once it has ended.

    Ctrl-C cancels the job. A second Ctrl-C kills the trials without waiting for them to exit. `again` is the
    command that carries on after that, by default `nasq resume`.
    """
    print_deadline(job.summary())
    try:
        job.wait(progress=True)
    except KeyboardInterrupt:
        job.cancel()
        local = ""
        if connection_of(job).settings.redis_url:
            local = " --local"
        again = again or f"nasq resume {job.id}"
        click.echo(f"Cancelled. To carry on: {again}{local}", err=True)
        job.wait()
    return job


def _outlive_the_terminal() -> None:
    """From now on, let this process ignore SIGHUP, and drop the output that nobody can read any more."""
    signal.signal(signal.SIGHUP, lambda *_: None)  # trials would inherit SIG_IGN
    sys.stdout, sys.stderr = lossy(sys.stdout), lossy(sys.stderr, any_error=True)
