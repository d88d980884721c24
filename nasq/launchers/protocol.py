"""How a trial's program learns its task, and gives its results. nasq's own way adds nothing to a launch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nasq.launchers.base import Launch, Launcher, Request
from nasq.spec.space import Space


@dataclass(frozen=True)
class LaunchContext:
    space: Space
    env: Mapping[str, str]
    """The worker's variables, and the trial's `NASQ_*`."""
    code: Path
    scratch: Path
    """It does not exist yet, and is removed before the next attempt."""


class Protocol:
    """One is made for each attempt."""

    def launch(self, launcher: Launcher, request: Request, around: LaunchContext) -> Launch:
        """It also makes the folders and files that the launch names."""
        return launcher.launch(request)

    def translated(self, line: str) -> str:
        """A line of the metrics file in nasq's form, or empty."""
        return line

    def final_report(self, has_value: bool) -> str:
        """A line for the metrics file, when the program has exited with status 0."""
        return ""


def server_addresses(request: Request) -> dict[int, str]:
    """The parameter servers' by index. Number `n` runs beside rank `n % replicas`, on a port of its own."""
    size = request.world_size
    return {n: request.replicas[n % size].at(1 + n // size) for n in range(request.job.parameter_servers)}


def own_servers(request: Request) -> range:
    return range(request.rank, request.job.parameter_servers, request.world_size)
