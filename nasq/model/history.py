"""The trials and results of a job, as the coordinator reads them for its sampler."""

from typing import Any

from pydantic import Json

from nasq.model.base import FrozenModel, Items


class StartedTrial(FrozenModel):
    trial: int
    params: Json[dict[str, Any]]


class EndedTrial(FrozenModel):
    trial: int
    """The id of its architecture's first trial, which is the measure trial if there was one."""
    is_measurement: bool
    state: str
    metrics: Json[dict[str, float]]
    suggested: Json[dict[str, Any]] = {}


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
    """Whether the job needs more proposals. If not, the page is empty."""
    lookahead: int = 0
    room: int = 0
    """How many search trials could start now."""
    remaining: int = 0
    """How many more search trials the budget allows."""
    open_trials: int = 0
    """How many trials that give the sampler a result are queued or running."""
    rolled_back: bool = False
    """Whether the ledger has come back from an older copy, and lacks what the sampler has read so far."""
    cursor: HistoryCursor
    started: Items[StartedTrial]
    ended: Items[EndedTrial]
    abandoned: Items[int] = []
    """On the last page, the first trials of all architectures that were cancelled for good."""
    more: bool = False
