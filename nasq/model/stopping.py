"""What the stopping policy has decided, as the coordinator gives it to the ledger."""

from nasq.model.base import FrozenModel
from nasq.model.history import StoredOutlook
from nasq.spec.values import Params


class TrialOrder(FrozenModel):
    """What to note of one search trial, and what to do to it."""

    trial: int
    state: str
    attempts: int
    """`state` and `attempts` are as the policy saw them. The order is dropped if they have changed."""
    judged_step: float | None = None
    outlook: StoredOutlook | None = None
    suspend: str | None = None
    """The reason for which to suspend it."""
    stop: str | None = None
    """The reason for which to stop it."""


class SearchOrders(FrozenModel):
    """One decision on a job's search."""

    trials: list[TrialOrder] = []
    next: list[int | Params] = []
    """What gets the next free slots, in order: a suspended trial, or a new architecture."""
    fit: str | None = None
    exhausted: bool = False
    """Whether the sampler will never have another architecture."""
    error: str | None = None
    """What the policy has raised, if this was decided without it."""
