"""The trials and results of a job, as the coordinator reads them for its sampler and stopping policy."""

import math
from functools import cached_property
from typing import Any, Literal

from pydantic import Json

from nasq.model.base import FrozenModel, Items
from nasq.model.records import Prediction
from nasq.samplers.base import Curve


class StartedTrial(FrozenModel):
    trial: int
    params: Json[dict[str, Any]]


class StoredOutlook(Prediction):
    """A prediction, with what the budget policy reads of it."""

    score: float
    """The value as a score, for which lower is better."""
    seconds: float
    """How long the trial would run in all."""


def with_predicted_value(
    metrics: dict[str, float], name: str, outlook: Prediction | None
) -> dict[str, float]:
    """Return the metrics of a trial that a model has stopped, as a sampler may learn from them.

    The last value of the job's metric, `name`, is no final one. The prediction replaces it, if there is one.
    """
    if outlook:
        return metrics | {name: outlook.value}
    return {other: value for other, value in metrics.items() if other != name}


class _TrialWithCurve(FrozenModel):
    trial: int
    """The id of its architecture's first trial, which is the measure trial if there was one."""
    metrics: Json[dict[str, float]] = {}
    points: Json[list[tuple[float, float | None]]] = []
    seconds: float = 0
    starts: int = 1

    @cached_property
    def curve(self) -> Curve:
        points = [(step, math.nan if value is None else value) for step, value in self.points]
        return Curve(tuple(points), self.seconds, self.starts)


class EndedTrial(_TrialWithCurve):
    is_measurement: bool
    state: str
    suggested: Json[dict[str, Any]] = {}
    is_predicted: bool = False
    """Whether a model has stopped it."""
    outlook: Json[Prediction] | None = None


class UnfinishedSearchTrial(_TrialWithCurve):
    """See `UnfinishedTrial` in policies/stopping/facts.py."""

    id: int
    state: Literal["waiting", "running", "suspended"]
    attempts: int
    judged_step: float | None = None
    can_resume: bool = False


class SearchState(FrozenModel):
    """What the ledger has for a job's stopping policy. See `SearchFacts` in policies/stopping/facts.py."""

    unfinished: Items[UnfinishedSearchTrial]
    parallel: int
    room: int
    """It includes the places of the trials that have been told to stop or to suspend."""
    is_exhausted: bool
    restart_seconds: float | None = None
    seconds_left: float | None = None
    fit: str | None = None
    batches: int
    """How many decisions came before."""
    changes: int
    """How many changes this includes."""


class HistoryCursor(FrozenModel):
    """How much of a job's history its sampler has read. The default is none of it."""

    trials: int = 0
    """The id of the last trial."""
    results: int = 0
    """How many measure and search trials have ended."""
    stamp: str = ":"
    """The times of that trial and of the last result, by which the ledger recognizes its own history."""


class HistoryPage(FrozenModel):
    """A page of the measure and search trials that have started or ended since a cursor."""

    wanted: bool
    """Whether the job needs more proposals, or a decision. If not, the page is empty."""
    revision: int = 0
    """A number that changes with the job's spec."""
    version: int = 1
    """The version of its search stage."""
    has_budget: bool = False
    lookahead: int = 0
    room: int = 0
    """How many search trials could start now."""
    remaining: int = 0
    """How many more search trials the budget allows."""
    open_trials: int = 0
    """How many trials that give the sampler a result are queued or running, and not suspended."""
    rolled_back: bool = False
    """Whether the ledger has come back from an older copy, and lacks what the sampler has read so far."""
    cursor: HistoryCursor
    started: Items[StartedTrial]
    ended: Items[EndedTrial]
    abandoned: Items[int] = []
    """On the last page, the first trials of all architectures that were cancelled for good."""
    search: SearchState | None = None
    """On the last page, if the job stops trials by a model."""
    more: bool = False
