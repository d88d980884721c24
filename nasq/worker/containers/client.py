"""Run a runtime's program on the host, and turn its failures into its own words."""

import os
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from nasq._util.text import without_escapes
from nasq.errors import last_line
from nasq.guard.process import GuardedProcess
from nasq.worker.containers.choice import Containers
from nasq.worker.containers.image import ContainerError
from nasq.worker.host.subprocesses import run_briefly

_SECONDS = 120
_MAX_MESSAGE = 1000
_ERROR = re.compile(r"^(?:FATAL|Error|ERROR)\b.*", re.MULTILINE | re.DOTALL)


def ask(containers: Containers, *arguments: str) -> str:
    """Return what the runtime prints. Raise ContainerError if it fails."""
    done = run_briefly([containers.client, *arguments], _SECONDS)
    if done is None:
        raise ContainerError(f"{containers.runtime} does not answer")
    if done.returncode:
        raise _failure(containers, done.stderr or f"ended with status {done.returncode}")
    return done.stdout


def pull(
    containers: Containers, arguments: list[str], variables: Mapping[str, str], show: Callable[[str], None]
) -> None:
    """Run a long command so that it ends if this process does. `show` gets its progress, and may raise."""
    with tempfile.NamedTemporaryFile() as output:
        command, env = [containers.client, *arguments], {**os.environ, **variables}
        process = GuardedProcess(command, cwd=Path("/"), env=env, output=output.fileno(), grace=1)
        try:
            show("pulling")
            while not process.has_ended(within=0.5):
                show(progress(Path(output.name).read_text(errors="replace")))
        finally:
            ended = process.kill()
        said = Path(output.name).read_text(errors="replace")
    if ended.status != 0:
        raise _failure(containers, said or ended.not_started or f"ended with status {ended.status}")


def progress(output: str) -> str:
    """Say how far a pull has come. Docker tells of each layer, and the others of their current step."""
    layers = len(re.findall(": (Pulling fs layer|Already exists)", output))
    if layers:
        return f"{len(re.findall(': (Pull complete|Already exists)', output))} of {layers} layers"
    step = re.sub(r"^INFO: +|(?<=sha256:\w{12})\w+", "", last_line(without_escapes(output)))
    return step[:80].rstrip(". ") or "pulling"


def _failure(containers: Containers, output: str) -> ContainerError:
    output = without_escapes(output)
    error = _ERROR.search(output)
    words = " ".join((error[0] if error else last_line(output)).split())
    return ContainerError(f"{containers.runtime}: {words[:_MAX_MESSAGE]}")
