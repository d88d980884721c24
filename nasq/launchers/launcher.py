"""What a launcher is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import Protocol

from nasq.spec.trial import TrialJobSpec
from nasq.spec.values import Params


@dataclass(frozen=True)
class Request:
    job: TrialJobSpec
    params: Params
    metric: str
    python: str
    """The worker's interpreter for this tool."""


@dataclass(frozen=True)
class Launch:
    command: list[str]
    defaults: dict[str, str] = field(default_factory=dict)
    """Environment variables that the worker's and the job's own may override."""


class Launcher(Protocol):
    modules: tuple[str, ...]
    """What the tool's interpreter must be able to import, for a worker to serve it unasked."""

    def launch(self, request: Request) -> Launch: ...
