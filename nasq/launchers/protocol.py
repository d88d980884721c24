"""The trial protocol: how a trial's program receives its task and reports its results."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nasq.launchers.base import Launch, Launcher, Request
from nasq.spec.space import Space


@dataclass(frozen=True)
class LaunchContext:
    """The search space, environment variables and folders for one attempt.

    `TrialProtocol.launch` uses them, along with the `Request`, to pass the trial's task to its program.
    """

    space: Space
    env: Mapping[str, str]
    """The worker's environment variables, and the trial's `NASQ_*` variables."""
    code: Path
    """The folder that holds the job's code."""
    scratch: Path
    """A folder for temporary files. It does not exist yet, and is removed before the next attempt."""


class TrialProtocol:
    """Defines how a trial's program receives its architecture and reports its metrics.

    This base class is nasq's own protocol, so it leaves the command and the reports unchanged. Subclasses
    adapt them for programs that follow other conventions. The worker creates one instance for each attempt.
    """

    def launch(self, launcher: Launcher, request: Request, context: LaunchContext) -> Launch:
        """Return the command and environment that `launcher` builds, adapted to this protocol.

        A subclass also creates any folders and files that the adapted command or environment refers to.
        """
        return launcher.launch(request)

    def translate_report(self, line: str) -> str:
        """Convert a line of the metrics file to nasq's format. An empty result drops the line."""
        return line

    def final_report(self, has_value: bool) -> str:
        """Return a line to add to the metrics file after the program has exited with status 0, or nothing.

        `has_value` says whether the program has reported the job's metric.
        """
        return ""
