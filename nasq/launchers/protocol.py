"""The trial protocol: how a trial's program receives its task and reports its results."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nasq.launchers.base import Launch, Launcher, Request
from nasq.spec.space import Space


@dataclass(frozen=True)
class LaunchContext:
    """What a protocol needs besides the `Request`: the space, the environment and the attempt's folders."""

    space: Space
    env: Mapping[str, str]
    """The worker's environment variables, and the trial's `NASQ_*` variables."""
    code: Path
    """The folder that holds the job's code."""
    scratch: Path
    """A folder for temporary files. It does not exist yet, and is removed before the next attempt."""


class Protocol:
    """nasq's own protocol, which changes nothing, and the base class of the others.

    The worker creates one instance for each attempt.
    """

    def launch(self, launcher: Launcher, request: Request, context: LaunchContext) -> Launch:
        """Adapt the launcher's launch to this protocol, and create the folders and files that it names."""
        return launcher.launch(request)

    def translate_report(self, line: str) -> str:
        """Convert a line of the metrics file to nasq's format. An empty result drops the line."""
        return line

    def final_report(self, has_value: bool) -> str:
        """Return a line to add to the metrics file after the program has exited with status 0, or nothing.

        `has_value` says whether the program has reported the job's metric.
        """
        return ""
