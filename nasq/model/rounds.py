"""The decisions that a job's rounds wait for."""

from nasq.model.base import FrozenModel, Items
from nasq.policies.promotion import Completion
from nasq.policies.retention import OpenRound


class Review(FrozenModel):
    """A request to cancel the waiting train trials whose architectures have left the best `size`."""

    size: int
    after: int
    """How many completions the job had when the request was made."""
    rounds: int
    """How many of the job's rounds had chosen their architectures by then."""
    revision: int


class UndecidedRound(FrozenModel):
    """A round that has not yet chosen its architectures, and the search trials to choose from."""

    round: OpenRound
    """Its number is 0 if the top is wanted for runners-up, outside the rounds."""
    candidates: Items[Completion]
    stamp: str
    """Changes when the outcome of a training changes the candidates."""


class RoundWork(FrozenModel):
    """What the coordinator must do next for a job's rounds.

    It may have to choose a round's architectures (`undecided`), cancel waiting train trials that are no
    longer among the best (`review`), start the next round (`can_fire`), or rank the finalists (`finalists`).
    """

    undecided: bool = False
    review: Review | None = None
    can_fire: bool = False
    finalists: bool = False
