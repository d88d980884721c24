"""Run a fetch in a process of its own, which dies with its caller.

A worker forks its slots later, and obstore hangs in a fork of a process that has used it.
"""

import json
import os
import pickle
import select
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from io import FileIO
from pathlib import Path

from nasq.artifacts import open_store
from nasq.datasets.fetch import Fetch
from nasq.datasets.local_copy import LocalCopy
from nasq.datasets.objects import DataObjects
from nasq.errors import NasqError, UnreachableError
from nasq.guard.process import GuardedProcess
from nasq.settings import Settings

_REPORT_SECONDS = 0.25


def fetch_in_process(settings: Settings, digest: str, folder: Path, report: Callable[[int], None]) -> None:
    """Make `folder` hold an intact `LocalCopy` of some data.

    `report` is called a few times a second with the bytes that are done. If it raises, the fetch is stopped.

    Raises:
        UnreachableError: The artifact store is down.
        NasqError: The store lacks a part of the data, or this machine cannot hold it.
    """
    with ExitStack() as stack:
        request, request_writer, output, output_writer = (
            stack.enter_context(end) for end in _pipe() + _pipe()
        )
        process = GuardedProcess(
            [sys.executable, "-P", "-m", __name__],
            cwd=Path("/"),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in sys.path)},
            input=request.fileno(),
            output=output_writer.fileno(),
            grace=0,
        )
        stack.callback(process.kill)
        request_writer.write(
            pickle.dumps((settings, digest, folder))
        )  # with the keys, which `ps` must not show
        done, failure, other = 0, None, ""
        for line in _lines(process, output):
            if line.startswith('{"done": '):
                done = json.loads(line)["done"]
            elif line.startswith('{"failure": '):
                failure = json.loads(line)
            elif line:
                other = line
            report(done)
        ended = process.wait()
    if failure and failure["is_unreachable"]:
        raise UnreachableError(failure["failure"])
    if failure:
        raise NasqError(failure["failure"])
    if ended.status != 0:
        cause = ended.not_started or other or f"exit status {ended.status}"
        raise NasqError(f"the process that fetches it has failed: {cause}")


def _pipe() -> tuple[FileIO, FileIO]:
    reader, writer = os.pipe()
    return FileIO(reader), FileIO(writer, "w")


def _lines(process: GuardedProcess, output: FileIO) -> Iterator[str]:
    """Yield the process's lines until it ends, and an empty one whenever it has been silent for a while.

    The pipe's end would not do as a sign, since a slot that is forked meanwhile keeps the pipe open.
    """
    poller, rest = select.poll(), b""
    poller.register(output, select.POLLIN)
    poller.register(process, select.POLLIN)
    while True:
        ready = dict(poller.poll(_REPORT_SECONDS * 1000))
        if output.fileno() in ready:
            *lines, rest = (rest + os.read(output.fileno(), 65536)).split(b"\n")
            yield from (line.decode(errors="replace") for line in lines)
        elif ready:
            return
        else:
            yield ""


def _main() -> None:
    settings, digest, folder = pickle.load(sys.stdin.buffer)
    next_report = 0.0

    def report(done: int) -> None:
        nonlocal next_report
        if time.monotonic() >= next_report:
            next_report = time.monotonic() + _REPORT_SECONDS
            print(json.dumps({"done": done}), flush=True)

    try:
        Fetch(DataObjects(open_store(settings)), digest, LocalCopy(folder), report).run()
    except NasqError as error:
        print(json.dumps({"failure": str(error), "is_unreachable": isinstance(error, UnreachableError)}))
    except OSError as error:
        print(
            json.dumps({"failure": f"{error.filename or folder}: {error.strerror}", "is_unreachable": False})
        )


if __name__ == "__main__":
    _main()
