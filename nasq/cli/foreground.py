"""Run a job to its end on an embedded fleet: a Redis, a coordinator and a worker on this machine."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import click

from nasq._util.streams import lossy
from nasq.cli.notes import print_deadline
from nasq.client.client import Client
from nasq.client.job import Job
from nasq.embedded.fleet import check_fit, open_fleet
from nasq.scheduling.slots import Slots, default_run_slots
from nasq.settings import load_settings
from nasq.spec.job import NasJobSpec
from nasq.worker.gpus.driver import Driver
from nasq.worker.host.capabilities import cores, find_capabilities


@contextmanager
def run_to_end(
    spec: NasJobSpec, restart: Callable[[Client], Job] | None = None, *, slots: int | None, **hardware: Any
) -> Iterator[Job]:
    """Run a job on this machine, showing its progress, and yield the job once it has ended.

    This starts an embedded fleet (a coordinator and a worker) for `spec`. The job is submitted to it, unless
    `restart` is given: that gets the fleet's client, and must restart a stored job and return it.

    Ctrl-C cancels the job. A second Ctrl-C kills the trials without waiting for them to exit. The loss of the
    terminal or of an output pipe does not stop the job, and does not change the command's exit status.
    """
    _outlive_the_terminal()
    jobs = spec.stages().values()
    uses_gpus = any(each.gpu_count for each in jobs)
    if not uses_gpus and not any(map(hardware.get, ("gpus", "accelerator", "gpu_memory"))):
        hardware["gpus"] = []  # the driver need not be asked
    capabilities = find_capabilities(**hardware, needed={each.tool for each in jobs if not each.requirements})
    chosen = Slots(slots) if slots else default_run_slots(spec, capabilities.gpus, cores())
    check_fit(spec, capabilities, chosen)
    if not uses_gpus:  # hide the GPUs, which take seconds to test
        capabilities = replace(capabilities, named_gpus=[], driver=Driver())
    settings = load_settings()
    for number in (signal.SIGINT, signal.SIGTERM):  # a shell's background commands start with SIGINT ignored
        signal.signal(number, signal.default_int_handler)
    with open_fleet(settings, capabilities, chosen) as client:
        if restart:
            job = restart(client)
        else:
            job = client.submit(spec)
        print_deadline(job.summary())
        try:
            job.wait(progress=True)
        except KeyboardInterrupt:
            job.cancel()
            local = " --local" if settings.redis_url else ""
            click.echo(f"Cancelled. To carry on: nasq resume {job.id}{local}", err=True)
            job.wait()
        yield job


def _outlive_the_terminal() -> None:
    """From now on, let this process ignore SIGHUP, and drop the output that nobody can read any more."""
    signal.signal(signal.SIGHUP, lambda *_: None)  # trials would inherit SIG_IGN
    sys.stdout, sys.stderr = lossy(sys.stdout), lossy(sys.stderr, any_error=True)
