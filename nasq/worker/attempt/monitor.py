"""Running a rank's process trees until the first of them ends."""

import math
import os
import select
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from nasq.guard.forkserver_client import ForkServer
from nasq.guard.process import Exit, GuardedProcess
from nasq.ledger.messages import Outcome
from nasq.worker.attempt.capture import FLOOD_BYTES, Capture
from nasq.worker.attempt.outcome import failed

TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Program:
    command: list[str]
    env: dict[str, str]
    role: str | None = None
    """Such as `server ps 0`, unless it is the trial's own command."""
    fork_server: ForkServer | None = None
    """The template that it is forked from, to whose environment `env` is then added."""


class Interruption(Exception):
    """The worker ended the attempt, and has already decided its outcome."""

    def __init__(self, outcome: Outcome, *, at_once: bool = False, unless_failed: bool = False) -> None:
        self.outcome = outcome
        self.at_once = at_once
        self.unless_failed = unless_failed
        """Whether a program that failed by itself, before it was stopped, decides the outcome instead."""


def supervise(
    programs: list[Program],
    cwd: Path,
    capture: Capture,
    *,
    timeout: float | None,
    lease_seconds: float,
    grace: float,
    interruption: Callable[[], Interruption | None],
    while_stopping: Callable[[], None],
    delay: float,
    tick: float,
) -> tuple[Program, Exit]:
    """Returns the one that ended first. Nothing of the trees is left when this returns or raises.

    `delay` is the seconds from an interruption to SIGTERM, and `grace` from that to SIGKILL. Reports and
    interruptions are looked for every `tick` seconds; output and the end are seen at once.
    """
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb", buffering=0) as output, ExitStack() as running:
        processes = []
        with os.fdopen(writer, "wb"):
            for each in programs:
                process = GuardedProcess(
                    each.command,
                    cwd=cwd,
                    env=each.env,
                    output=writer,
                    grace=grace,
                    silence=lease_seconds,
                    reuse=True,
                    guard=each.fork_server,
                )
                running.callback(process.kill)
                processes.append(process)
        started = time.monotonic()

        def next_interruption() -> Interruption | None:
            if capture.floods():
                flood = (
                    f"flooded its log or metrics file with over {FLOOD_BYTES // 10**6} MB; write less often"
                )
                return Interruption(failed(flood), at_once=True)
            if timeout and time.monotonic() - started > timeout:
                return Interruption(failed(f"timed out after {timeout:g} s"))
            return interruption()

        stopped = _follow(processes, output.fileno(), capture, next_interruption, while_stopping, delay, tick)
        first = next(index for index, process in enumerate(processes) if process.has_ended())
    while capture.read_reports():
        if capture.floods() and (flooded := next_interruption()):
            raise flooded
    capture.read_last_lines()
    ended = processes[first].wait()
    if stopped and not (stopped.unless_failed and ended.status and not ended.stopped):
        raise stopped
    return programs[first], ended


def _follow(
    processes: list[GuardedProcess],
    output: int,
    capture: Capture,
    interruption: Callable[[], Interruption | None],
    while_stopping: Callable[[], None],
    delay: float,
    tick: float,
) -> Interruption | None:
    """After a stop, it waits for the first in the list, which is the user's own if there is one."""
    stopped, next_tick, stop_at = None, time.monotonic() + tick, math.inf
    outputs = [output]
    while True:
        lifelines = [process.fileno() for process in (processes[:1] if stopped else processes)]
        ready = select.select(outputs + lifelines, [], [], max(next_tick - time.monotonic(), 0))[0]
        if output in ready:
            if data := os.read(output, 65_536):
                capture.add_output(data)
            else:
                outputs.clear()
        elif ready:  # a tree is gone, and all of its output is read
            return stopped
        if time.monotonic() >= next_tick:
            for process in processes:
                process.beat()
            capture.read_reports()
            found = interruption()
            if found and found.at_once:
                raise stopped or found
            if found and not stopped and not any(process.has_ended() for process in processes):
                stopped, stop_at = found, time.monotonic() + delay
            if stopped:
                while_stopping()
            if time.monotonic() >= stop_at:
                stop_at = math.inf
                processes[0].stop()
            next_tick = time.monotonic() + (TICK_SECONDS if stopped else tick)
