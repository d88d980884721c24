"""Run the embedded fleet's worker and coordinator, with the same `nasq` commands as in any other fleet."""

import sys
import time
from pathlib import Path

from nasq.errors import NasqError, last_line
from nasq.guard.process import GuardedProcess

_MOST_RESTARTS_A_MINUTE = 5


class ServiceProcess:
    """A `nasq worker` or `nasq coordinator` subprocess that is killed if this process dies.

    Its output goes to a log file in `folder`. `grace` is the time in seconds between SIGTERM and SIGKILL.
    """

    def __init__(self, arguments: list[str], env: dict[str, str], folder: Path, grace: float) -> None:
        self._grace = grace
        self._name = arguments[0]
        self._command = [sys.executable, "-P", "-m", "nasq", *arguments]
        self._env = env
        self._cwd = Path.cwd()
        self._log = folder / f"{self._name}.log"
        self._restarts: list[float] = []
        self.process = self._start()

    def raise_if_stopped(self) -> None:
        if self.process.has_ended():
            raise self._stopped_error()

    def restart_if_dead(self) -> None:
        """Restart the process if it has died. Raise NasqError if that has happened too often in a minute."""
        if not self.process.has_ended():
            return
        self._restarts = [at for at in self._restarts if time.monotonic() - at < 60]
        if len(self._restarts) >= _MOST_RESTARTS_A_MINUTE:
            raise self._stopped_error()
        self._restarts.append(time.monotonic())
        self.process.wait()
        self.process = self._start()

    def kill(self) -> None:
        self.process.kill()

    def _stopped_error(self) -> NasqError:
        last = last_line(self._log.read_text(errors="replace"))
        return NasqError(f"the embedded {self._name} stopped: {last or self.process.wait().not_started}")

    def _start(self) -> GuardedProcess:
        with self._log.open("ab") as log:
            return GuardedProcess(
                self._command,
                cwd=self._cwd,
                env=self._env,
                output=log.fileno(),
                grace=self._grace,
                root_only=True,
            )
