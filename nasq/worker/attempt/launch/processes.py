"""Start a rank's programs, and monitor them until the first one ends."""

import math
import os
import select
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

from nasq.guard.forkserver_client import ForkServer
from nasq.guard.process import Exit, GuardedProcess
from nasq.model.progress import Outcome
from nasq.worker.attempt.capture.capture import FLOOD_BYTES, Capture
from nasq.worker.attempt.outcome.outcomes import asset_broken, flooded, timed_out
from nasq.worker.containers.container import Kept
from nasq.worker.containers.image import ContainerError

TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Program:
    """A command that a rank runs, with its environment variables."""

    command: list[str]
    env: dict[str, str]
    role: str | None = None
    """A label such as `server ps 0`, or None for the trial's own command."""
    fork_server: ForkServer | None = None
    """The fork server that starts the program, if any. `env` is then added to the server's environment."""
    kept: Kept | None = None
    """For a program in a container, what the worker starts in its place."""


class Interruption(Exception):
    """Raised when the worker ends an attempt, with the outcome that it has decided."""

    def __init__(
        self,
        outcome: Outcome,
        *,
        at_once: bool = False,
        unless_failed: bool = False,
        unless_ended: bool = False,
    ) -> None:
        self.outcome = outcome
        self.at_once = at_once
        """Whether to kill the programs without a grace period."""
        self.unless_failed = unless_failed
        """Whether a program that fails on its own, before it is stopped, decides the outcome instead."""
        self.unless_ended = unless_ended
        """Whether one that succeeds on its own does so too."""

    def yields_to(self, ended: Exit) -> bool:
        """Return whether the way in which a program has ended decides the outcome instead."""
        if ended.stopped:
            return False
        return self.unless_ended or (self.unless_failed and bool(ended.status))


def run_programs(
    programs: list[Program],
    cwd: Path,
    capture: Capture,
    *,
    grace: float,
    lease_seconds: float,
    timeout: float | None,
    on_tick: Callable[[], Interruption | None],
    while_stopping: Callable[[], None],
    delay: float,
    tick: Callable[[], float],
    has_shared_data: bool,
) -> tuple[Program, Exit]:
    """Run a rank's programs until the first of them ends, and return that program and how it ended.

    Each runs under a guard, and `grace` is the seconds from SIGTERM to SIGKILL. No process is left running
    when this returns or raises.

    Output and exits are seen at once. Every `tick()` seconds, the metrics file is read and `on_tick` is
    called. If that returns an `Interruption`, SIGTERM follows `delay` seconds later, `while_stopping`
    is called on each tick from then on, and the `Interruption` is raised once the programs have ended.
    """
    started, processes = time.monotonic(), []

    def next_interruption() -> Interruption | None:
        if capture.is_flooded():
            return Interruption(flooded(FLOOD_BYTES), at_once=True)
        if timeout and time.monotonic() - started > timeout:
            return Interruption(timed_out(timeout))
        return on_tick()

    output, writer = os.pipe()
    with FileIO(output), ExitStack() as cleanup:
        with FileIO(writer, "w"):
            for each in programs:
                if each.kept:
                    cleanup.callback(each.kept.remove)
                on_host = each.kept or each
                process = GuardedProcess(
                    on_host.command,
                    cwd=cwd,
                    env=on_host.env,
                    output=writer,
                    grace=grace,
                    heartbeat_timeout=lease_seconds,
                    root_only=bool(each.kept),  # a keeper passes SIGTERM on
                    respects_permissions=has_shared_data and not each.kept,  # a container mounts it read-only
                    reuse=True,
                    guard=each.fork_server,
                )
                cleanup.callback(process.kill)
                processes.append(process)
        stopped = _follow(processes, output, capture, next_interruption, while_stopping, delay, tick)
        first = next(index for index, process in enumerate(processes) if process.has_ended())
    while capture.read_reports():
        if capture.is_flooded():
            raise Interruption(flooded(FLOOD_BYTES), at_once=True)
    ended = processes[first].wait()
    if stopped and stopped.yields_to(ended):
        stopped = None
    capture.read_last_lines(is_finished=not stopped and ended.status == 0)
    if stopped:
        raise stopped
    _blame_the_runtime(programs[first].kept)
    return programs[first], ended


def _blame_the_runtime(kept: Kept | None) -> None:
    """Raise an `Interruption` that requeues the trial, if its container's runtime has failed."""
    if kept:
        try:
            kept.raise_if_failed()
        except ContainerError as error:
            raise Interruption(asset_broken(f"its container failed: {error}")) from None


def _follow(
    processes: list[GuardedProcess],
    output: int,
    capture: Capture,
    interruption: Callable[[], Interruption | None],
    while_stopping: Callable[[], None],
    delay: float,
    tick: Callable[[], float],
) -> Interruption | None:
    """Capture the programs' output until one of `processes` has ended, together with its children.

    Return the `Interruption` for which the worker stopped the trial, or None if it ended by itself. After an
    interruption, only `processes[0]` is stopped and waited for. That is the user's command, if the rank has
    one.
    """
    stopped, next_tick, stop_at = None, time.monotonic() + tick(), math.inf
    outputs, awaited = [output], processes
    while True:
        exits = [process.fileno() for process in awaited]
        ready = select.select(outputs + exits, [], [], max(next_tick - time.monotonic(), 0))[0]
        if output in ready:
            data = os.read(output, 65_536)
            if data:
                capture.add_output(data)
            else:
                outputs.clear()
        # A tree is gone. Look again, since its last output may have come in the middle of `select`.
        elif ready and not select.select(outputs, [], [], 0)[0]:
            return stopped
        if time.monotonic() >= next_tick:
            for process in processes:
                process.heartbeat()
            capture.read_reports()
            found = interruption()
            if found and found.at_once:
                raise stopped or found
            if found and not stopped and not any(process.has_ended() for process in processes):
                stopped, stop_at = found, time.monotonic() + delay
                awaited = [processes[0]]
            if stopped:
                while_stopping()
            if time.monotonic() >= stop_at:
                stop_at = math.inf
                processes[0].stop()
            next_tick = time.monotonic() + tick()
            if stopped:
                next_tick = time.monotonic() + TICK_SECONDS
