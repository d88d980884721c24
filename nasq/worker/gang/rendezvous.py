"""Run the rendezvous program, through which a distributed trial's ranks find each other (MPI or Gloo).

It runs on rank 0's worker.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nasq.errors import NasqError, last_line
from nasq.guard.process import GuardedProcess
from nasq.launchers.base import Replica, Transport

_START_SECONDS = 120


@contextmanager
def rendezvous(
    transport: Transport, replicas: list[Replica], check: Callable[[], None]
) -> Iterator[tuple[GuardedProcess, list[dict[str, str]]]]:
    """Start the rendezvous program, and yield its process and each rank's environment variables.

    `check` is called while the program starts, and may raise. The program is killed when the block ends.
    """
    address = replicas[0].address
    if transport.mpiexec:
        nodes = [str(replica.node) for replica in replicas]
        arguments = ["nasq.rendezvous.mpi", transport.kind, transport.mpiexec, address, *nodes]
    else:
        arguments = ["nasq.rendezvous.gloo", address, str(len(replicas))]
    # Open MPI keeps its session here. The path must be short enough for a socket's.
    with tempfile.TemporaryDirectory(prefix="nasq-", ignore_cleanup_errors=True) as folder:
        output_file = Path(folder, "output")
        with output_file.open("wb") as output:
            process = GuardedProcess(
                [sys.executable, "-P", "-m", *arguments],
                cwd=Path(folder),
                env=os.environ | {"TMPDIR": folder},
                output=output.fileno(),
                grace=0,
            )
        try:
            yield process, _read_variables(process, output_file, check)
        finally:
            process.kill()


def _read_variables(
    process: GuardedProcess, output_file: Path, check: Callable[[], None]
) -> list[dict[str, str]]:
    """Wait for the rendezvous program to print each rank's environment variables as JSON, and return them."""
    deadline = time.monotonic() + _START_SECONDS
    while True:
        ended = process.has_ended(within=0.01)
        text = output_file.read_text(errors="replace")
        if text.endswith("}]\n"):
            return list(json.loads(last_line(text)))
        if ended or time.monotonic() > deadline:
            raise NasqError(f"the ranks' rendezvous did not start: {last_line(text) or 'it gave no answer'}")
        check()
