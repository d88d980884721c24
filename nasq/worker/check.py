"""`nasq worker --check`: test everything that a worker on this machine needs, without starting one."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Literal, NamedTuple

from nasq.artifacts import open_store
from nasq.errors import NasqError
from nasq.launchers.registry import launchers
from nasq.ledger import Ledger
from nasq.ledger.commands.stores import FleetStore
from nasq.model.base import SHARED_FLEET
from nasq.model.members import NO_COORDINATOR
from nasq.queue.dispatcher import Dispatcher
from nasq.settings import Settings
from nasq.worker.containers.runtime import describe_runtime
from nasq.worker.gpus.health import GpuHealth, GpuStatus
from nasq.worker.host.capabilities import Capabilities
from nasq.worker.host.network import own_address
from nasq.worker.host.probe import Tool, Unserved, examine
from nasq.worker.joining import check_store

Severity = Literal["ok", "skipped", "warning", "FAILED"]
_Results = Iterator[tuple[Severity, str]]


class Finding(NamedTuple):
    """One line of the check's report."""

    level: Severity
    subject: str
    text: str


def check_machine(
    settings: Settings, capabilities: Capabilities, named_tools: set[str], address: str | None
) -> Iterator[Finding]:
    """Check this machine, and yield each finding as it is made. A failure does not end the check.

    `named_tools` are the tools that `--tools` and `--python` name. Unlike the others, they must work.
    """
    of_redis = list(_findings("Redis", lambda: _redis(settings)))
    yield from of_redis
    yield from _findings("Artifacts", lambda: _artifacts(settings, of_redis[0].level == "ok"))
    yield from _findings("Scratch", lambda: _scratch(settings))
    if address:
        yield from _findings("Address", lambda: iter([("ok", own_address(address))]))
    status = GpuHealth(capabilities).status
    yield from _findings("GPUs", lambda: _gpus(capabilities, status))
    yield from _findings("Containers", lambda: _containers(capabilities))
    for name in sorted(launchers()):
        found: Tool | Unserved = capabilities.tools.get(name) or capabilities.unserved[name]
        if isinstance(found, Tool) and capabilities.tools_on_trust:
            found = examine(launchers()[name], found.python, "import")
        for level, text in _tool(name, found, name in named_tools, status):
            yield Finding(level, name, text)


def _findings(subject: str, check: Callable[[], _Results]) -> Iterator[Finding]:
    """Run one check, and yield its report lines. A NasqError becomes a line with the level `FAILED`."""
    try:
        for level, text in check():
            yield Finding(level, subject, text)
    except NasqError as error:
        yield Finding("FAILED", subject, str(error))


def _redis(settings: Settings) -> _Results:
    """Check Redis and the fleet's settings."""
    ledger = Ledger(settings.fleet_url())
    with closing(ledger), closing(Dispatcher(ledger.address)) as dispatcher:
        dispatcher.check_permissions()
        fleet = ledger.read.fleet()
        yield "ok", f"{ledger.address.shown}; live workers: {len(fleet.workers(SHARED_FLEET))}"
        warnings = list(ledger.read.warnings())
    if not fleet.has_coordinator(SHARED_FLEET):
        warnings.append(NO_COORDINATOR)
    other = next((each for each in fleet.live if each.lease_seconds != settings.lease_seconds), None)
    if other:
        warnings.append(
            f"NASQ_LEASE_SECONDS is {settings.lease_seconds:g} here and {other.lease_seconds:g} on "
            f"{other.name}; use one value for the whole fleet"
        )
    for warning in warnings:
        yield "warning", warning


def _artifacts(settings: Settings, reached: bool) -> _Results:
    store = open_store(settings)
    identity = store.probe()
    yield "ok", f"{store.shown}: wrote, read and deleted a file"
    if reached:
        with closing(Ledger(settings.fleet_url())) as ledger:
            check_store(ledger, FleetStore.of(store, identity or ""), store.shown)


def _scratch(settings: Settings) -> _Results:
    try:
        folder = settings.home / "work"
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"test")
    except OSError as error:
        raise NasqError(f"cannot write to {settings.home}: {error.strerror}; check NASQ_HOME") from None
    disk = os.statvfs(folder)
    yield "ok", f"{settings.home}: {disk.f_bavail * disk.f_frsize / 1e9:,.1f} GB free"


def _gpus(capabilities: Capabilities, status: GpuStatus) -> _Results:
    if status.driver_trouble:
        yield "FAILED", status.driver_trouble
    elif not status.gpus:
        yield "skipped", f"{capabilities.why_no_gpus()}, so this worker takes only trials without GPUs"
    else:
        for gpu in status.gpus:
            if gpu.trouble:
                yield "FAILED", gpu.trouble
            elif gpu.real:
                yield "ok", gpu.describe()
            else:
                yield "warning", gpu.describe()
    for warning in filter(None, [*capabilities.gpu_warnings, status.driver_warning]):
        yield "warning", warning


def _containers(capabilities: Capabilities) -> _Results:
    containers = capabilities.containers
    if not containers:
        return
    yield "ok", describe_runtime(containers)
    needs_toolkit = containers.runtime != "apptainer" and any(gpu.real for gpu in capabilities.gpus)
    if needs_toolkit and not shutil.which("nvidia-ctk"):
        yield "warning", "nvidia-ctk is not on PATH; containers get GPUs through the NVIDIA Container Toolkit"


def _tool(name: str, found: Tool | Unserved, named: bool, status: GpuStatus) -> _Results:
    if isinstance(found, Unserved):
        if found.broken or named:
            advice = f"install it again, or name another interpreter with --python {name}=PATH"
            yield "FAILED", f"{found.cause}; {advice}"
        else:
            yield "skipped", found.cause
    elif name in status.trouble and not status.driver_trouble:
        yield "FAILED", f"takes no GPU trials: {status.trouble[name]}"
    else:
        yield "ok", found.describe()
        if name in status.tool_warnings:
            yield "warning", status.tool_warnings[name]
