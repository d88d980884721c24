"""Run the short programs through which a worker examines its machine."""

import subprocess
from collections.abc import Mapping, Sequence


def run_briefly(
    command: Sequence[str], seconds: float, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str] | None:
    """Return the program's output and status, or None if it cannot start or takes over `seconds`."""
    try:
        process = subprocess.Popen(
            command,
            cwd="/",  # a subfolder of the worker's working folder could shadow a module
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,  # or the signal that drains a worker would read as a fault of its GPUs
        )
    except OSError:
        return None
    try:
        output, errors = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        process.kill()  # without waiting, since a process that hangs in a driver does not die
    return subprocess.CompletedProcess(command, process.returncode, output, errors)
