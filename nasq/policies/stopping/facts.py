"""The input and the output of the early stopping policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nasq.policies.stopping.rungs import is_due
from nasq.samplers.base import Curve
from nasq.spec.values import Params


@dataclass(frozen=True, kw_only=True)
class UnfinishedTrial:
    """A search trial that has not ended, and has not been told to stop for good."""

    id: int
    first_trial: int
    """Its key in `History.pending`: its own id, or that of its measure trial."""
    state: Literal["waiting", "running", "suspended"]
    """It is `waiting` if it runs as soon as a worker is free, and `suspended` from when it is told to be."""
    curve: Curve = field(default_factory=Curve)
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Its result so far."""
    judged_step: float | None = None
    """The step at which the policy last judged it."""
    can_resume: bool = False
    """Whether it has a checkpoint, in a job whose restarts have not turned out to begin again."""

    @property
    def step(self) -> float:
        """The last step of its curve, which must have one."""
        return self.curve.points[-1][0]

    @property
    def is_due(self) -> bool:
        """Whether it is running, and has reached a rung since it was last judged."""
        return self.state == "running" and bool(self.curve.points) and is_due(self.step, self.judged_step)


@dataclass(frozen=True, kw_only=True)
class SearchFacts:
    """What the policy knows about a search at one moment, besides its `History`."""

    unfinished: Sequence[UnfinishedTrial] = ()
    parallel: int = 1
    """The search's `max_parallel_trial_count`."""
    room: int = 0
    """How many more search trials that lets run now."""
    proposals_left: int = 0
    """How many more architectures the job may try. 0 once a budget has stopped the sampling."""
    leaders: int = 1
    """How many of the best search trials the job makes use of: those that a round trains, or else one."""
    max_step: float | None = None
    restart_seconds: float | None = None
    """What it takes to suspend and start a trial, beyond its training. None until it has been measured."""
    seconds_left: float | None = None
    """The time that the job's budgets leave for the search, with all its slots in use. None without any."""
    fit: str | None = None
    """The latest `Decisions.fit` that was not None."""


class Outlook(NamedTuple):
    """What is predicted for a trial if it runs to its end. Values are those of the job's metric."""

    value: float
    low: float
    high: float
    """`low` and `high` bound the final value at 80%."""
    final_step: float
    remaining_seconds: float


@dataclass(frozen=True, kw_only=True)
class Decisions:
    """What the policy has decided. Trials are named by their ids."""

    judged: Mapping[int, float] = field(default_factory=dict)
    """The running trials that were due and have been judged, each with its step. Most go on."""
    suspend: Sequence[int] = ()
    """Those of them to suspend."""
    stop: Sequence[int] = ()
    """Those of them, and the suspended trials, that end as `stopped`."""
    next: Sequence[int | Params] = ()
    """What gets the next free slots, in order: a suspended trial, or a new architecture."""
    is_short: bool = False
    """Whether the sampler had fewer new architectures than it was asked for."""
    outlooks: Mapping[int, Outlook] = field(default_factory=dict)
    """The predictions, at least for each trial in `suspend` and `stop` that has a finite value."""
    fit: str | None = None
    """The model's parameters as JSON, if they have been fitted again. The ledger keeps them."""


def most_suspended(parallel: int) -> int:
    """Return how many of a job's trials may be suspended at once. That bounds the files that they keep."""
    return min(max(4 * parallel, 16), 64)
