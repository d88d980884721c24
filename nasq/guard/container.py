"""The keeper: a program that stands for a container, and ends as the container's command does.

Run it as `python -m nasq.guard.container RUNTIME RECORD FAULT_FILE COMMAND...`. COMMAND is `docker create`,
`podman create` or `apptainer exec`, with all its arguments. RECORD's name is the container's.

SIGTERM to the keeper reaches every process in the container. If the runtime fails, and not the container's
command, the keeper writes the runtime's words to FAULT_FILE.
"""

from __future__ import annotations

import json
import os
import re
import resource
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nasq.guard.container_processes import terminate
from nasq.guard.container_records import recorded
from nasq.guard.tree import die_with_parent

ENV_FILE = "NASQ_CONTAINER_VARIABLES"
"""The keeper's variable with the text that `create` reads from its standard input."""

_FAULT_STATUS = 125
_NOT_FOUND_STATUS = 127
_APPTAINER_FAILED = 255
_FATAL = re.compile(r"^FATAL: {3}(.*)", re.MULTILINE | re.DOTALL)
_CANNOT_EXECUTE = re.compile(
    r'executable file .*not found|exec: "|^(permission denied$|stat |exec |is a directory)'
)
"""The runtimes' words for a command that is missing from the image, which is the job's mistake."""
_DO_NOT_KILL = ("CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "WINCH")
_KILLING_SIGNALS = set(range(1, 32)) - {getattr(signal, f"SIG{name}") for name in _DO_NOT_KILL}
_LOOKS_BEFORE_ASKING = 20


class _Fault(Exception):
    """The runtime has failed. The message has its own words."""


def exit_status(reported: int) -> int:
    """Undo a runtime's report of a signal as 128 plus its number. Return that number negated."""
    if reported - 128 in _KILLING_SIGNALS:
        return 128 - reported
    return reported


def _run_engine(create: list[str], record: Path, stop: threading.Event) -> int:
    """Create a container of Docker or Podman, run it and remove it."""
    client, name = create[0], record.name
    with recorded(record, client) as note_answer:
        created = _ask(create, os.environ.pop(ENV_FILE))
        note_answer()
        if created.returncode:
            raise _Fault(created.stderr)
        if stop.is_set():
            return -signal.SIGTERM
        _stop_when_asked(stop, name, lambda: not _ask([client, "kill", "--signal=TERM", name]).returncode)
        start = [client, "start", "--attach", name]
        if create[2] == "--interactive":
            start.insert(2, "--interactive")
        status, errors = _run_attached(start, stop)
        inspected = _ask([client, "container", "inspect", "--format={{json .State}}", name])
        if inspected.returncode:
            raise _Fault(inspected.stderr)
        state = json.loads(inspected.stdout)
        if state.get("Error") or state["Status"] not in ("exited", "stopped") or state["ExitCode"] != status:
            return _unless_fault(state.get("Error") or errors.strip().rpartition("\n")[2])
        if status and state.get("OOMKilled"):
            print("nasq: the container ran out of main memory", file=sys.stderr, flush=True)
        return exit_status(status)


def _run_apptainer(command: list[str], name: str, stop: threading.Event) -> int:
    _stop_when_asked(stop, name, lambda: False)
    status, errors = _run_attached(command, stop)
    if status == 128 + signal.SIGCONT:  # its init woke from `terminate`, and found the command gone
        return -signal.SIGTERM
    fatal = _FATAL.search(errors)
    if status != _APPTAINER_FAILED or not fatal:
        return exit_status(status)
    return _unless_fault(fatal[1])


def _unless_fault(words: str) -> int:
    """Return the status of a command that the runtime could not execute. Raise for any other error."""
    if _CANNOT_EXECUTE.search(words):
        return _NOT_FOUND_STATUS
    raise _Fault(words)


def _ask(command: list[str], text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", errors="replace")


def _run_attached(command: list[str], stop: threading.Event) -> tuple[int, str]:
    """Run a runtime's client and pass its output on. Return its status, and the end of its standard error."""
    reader, writer = os.pipe()
    stdout = writer if os.path.sameopenfile(1, 2) else None  # one pipe keeps the order of the lines
    client = subprocess.Popen(command, stdout=stdout, stderr=writer, preexec_fn=die_with_parent)
    os.close(writer)
    end = b""
    while True:
        # Processes that outlive the client may hold the pipe. They are waited for only after a stop.
        is_over = client.poll() is not None and not stop.is_set()
        if not select.select([reader], [], [], 0 if is_over else 0.5)[0]:
            if is_over:
                break
            continue
        chunk = os.read(reader, 65_536)
        if not chunk:
            break
        sys.stderr.buffer.write(chunk)
        sys.stderr.buffer.flush()
        end = (end + chunk)[-2000:]
    return client.wait(), end.decode(errors="replace")


def _stop_when_asked(stop: threading.Event, name: str, ask_runtime: Callable[[], bool]) -> None:
    """Once `stop` is set, send SIGTERM to the container's processes, as soon as it has any.

    They cannot be seen from here if the runtime has a virtual machine. Then `ask_runtime` signals the first.
    """

    def send() -> None:
        stop.wait()
        while True:
            for _ in range(_LOOKS_BEFORE_ASKING):
                if terminate(name):
                    return
                time.sleep(0.05)
            if ask_runtime():
                return

    threading.Thread(target=send, daemon=True).start()


def _exit_as(status: int) -> None:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def main(runtime: str, record: str, fault_file: str, *command: str) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    signal.signal(signal.SIGINT, lambda *_: None)  # a terminal sends it to the runtime's client too
    try:
        if runtime == "apptainer":
            status = _run_apptainer(list(command), Path(record).name, stop)
        else:
            status = _run_engine(list(command), Path(record), stop)
    except (_Fault, OSError) as error:
        words = " ".join(str(error).split()) or "it lost the container"
        Path(fault_file).write_text(f"{runtime}: {words}", "utf-8")
        status = _FAULT_STATUS
    _exit_as(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
