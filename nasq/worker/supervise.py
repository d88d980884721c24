"""Running one process tree to its end."""

import os
import select
import time
from collections.abc import Callable
from pathlib import Path

from nasq.guard.process import Exit, GuardedProcess
from nasq.ledger.messages import Outcome
from nasq.worker.capture import FLOOD_BYTES, Capture
from nasq.worker.outcome import failed

GRACE_SECONDS = 10
"""From SIGTERM to SIGKILL."""

_TICK_SECONDS = 0.1


class Interruption(Exception):
    """The worker ended the attempt, and has already decided its outcome."""

    def __init__(self, outcome: Outcome, *, at_once: bool = False) -> None:
        self.outcome = outcome
        self.at_once = at_once


def supervise(
    command: list[str],
    cwd: Path,
    env: dict[str, str],
    capture: Capture,
    *,
    timeout: float | None,
    lease_seconds: float,
    interruption: Callable[[], Interruption | None],
) -> Exit:
    """Nothing of the tree is left when this returns or raises."""
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb", buffering=0) as output:
        try:
            process = GuardedProcess(
                command, cwd=cwd, env=env, output=writer, grace=GRACE_SECONDS, silence=lease_seconds
            )
        finally:
            os.close(writer)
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

        try:
            stopped = _follow(process, output.fileno(), capture, next_interruption)
        finally:
            ended = process.kill()
    while capture.read_reports():
        if capture.floods() and (flooded := next_interruption()):
            raise flooded
    capture.read_last_lines()
    if stopped:
        raise stopped
    return ended


def _follow(
    process: GuardedProcess, output: int, capture: Capture, interruption: Callable[[], Interruption | None]
) -> Interruption | None:
    stopped, next_tick = None, 0.0
    watched: list[int] = [output, process.fileno()]
    while True:
        ready = select.select(watched, [], [], _TICK_SECONDS)[0]
        if output in ready:
            if data := os.read(output, 65_536):
                capture.add_output(data)
            else:
                watched.remove(output)
        elif ready:  # the tree is gone, and all of its output is read
            return stopped
        if time.monotonic() >= next_tick:
            next_tick = time.monotonic() + _TICK_SECONDS
            process.beat()
            capture.read_reports()
            found = interruption()
            if found and found.at_once:
                raise stopped or found
            if found and not stopped and not process.has_ended():
                stopped = found
                process.stop()
