"""Choose a job's finalists, train them with more seeds, and give the verdict on the winner.

A finalist's first training is replicate 0. Every finalist gets the same seed for each later replicate.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from statistics import fmean
from typing import NamedTuple

from nasq.policies.lead import Lead, Scores, lead_of
from nasq.policies.promotion import Completion, front_of

_FEWEST_TO_DROP = 3
"""How many succeeded trainings a finalist has before it can be found to be clearly behind."""


@dataclass(frozen=True, kw_only=True)
class Training:
    """A train trial of the current version."""

    trial: int
    replicate: int = 0
    state: str
    scores: Sequence[float] = ()
    """If it has succeeded, its score for each objective. Lower is better."""
    is_earlier: bool = False
    """Whether it was created before the confirmation that is under way."""


@dataclass(frozen=True, kw_only=True)
class Trained:
    """An architecture and its train trials, the oldest first."""

    search_trial: int
    baseline: bool = False
    trainings: Sequence[Training]

    @cached_property
    def latest(self) -> dict[int, Training]:
        """The trial that counts for each replicate."""
        return {each.replicate: each for each in self.trainings}

    @cached_property
    def succeeded(self) -> list[Training]:
        return [each for each in self.latest.values() if each.state == "succeeded"]

    @cached_property
    def scores(self) -> Scores:
        return {each.replicate: each.scores[0] for each in self.succeeded}

    @cached_property
    def means(self) -> list[float]:
        """Its mean score for each objective."""
        return list(map(fmean, zip(*(each.scores for each in self.succeeded), strict=True)))

    @property
    def best(self) -> Training:
        return min(self.succeeded, key=lambda each: (each.scores[0], each.trial))

    @property
    def unsuccessful(self) -> int:
        return self.count("failed", "infeasible")

    @property
    def is_unreliable(self) -> bool:
        """Whether most of its trainings had no success, so that its mean flatters it."""
        return self.unsuccessful > len(self.succeeded)

    def count(self, *states: str) -> int:
        return sum(each.state in states for each in self.latest.values())


class Repeat(NamedTuple):
    """A training to create."""

    search_trial: int
    replicate: int


class Comparison(NamedTuple):
    winner: Trained
    against: Trained
    lead: Lead


def ranked(architectures: Iterable[Trained]) -> list[Trained]:
    """Return those that have a succeeded training, the best mean first. The baseline wins a tie."""
    return sorted(
        (each for each in architectures if each.succeeded),
        key=lambda each: (each.is_unreliable, each.means[0], not each.baseline, each.best.trial),
    )


def on_front(architectures: Iterable[Trained]) -> list[Trained]:
    """Return those whose means no other's dominate, the best by the metric first."""
    candidates = ranked(architectures)
    reliable = [each for each in candidates if not each.is_unreliable] or candidates
    front = front_of(Completion(place, place, each.means) for place, each in enumerate(reliable))
    return [reliable[place] for place in front]


def choose(architectures: Sequence[Trained], size: int, earlier: Iterable[int] = ()) -> list[Trained]:
    """Return the finalists: the best `size`, or with several objectives the front, and the baseline.

    The winner among the `earlier` finalists stays too, since newcomers may lead only by a lucky seed.
    """
    trained, earlier = ranked(architectures), set(earlier)
    challengers = [each for each in trained if not each.baseline]
    if challengers and len(challengers[0].means) > 1:
        chosen = on_front(challengers)
    else:
        chosen = challengers[:size]
    chosen += [each for each in trained if each.search_trial in earlier][:1]
    return [each for each in trained if each.baseline or each in chosen]


def compare(finalists: Iterable[Trained]) -> Comparison | None:
    """Compare the winner with the baseline, or else with the runner-up.

    Return None if their seeds are too few, or if no seed has changed any result. The code then probably
    fixes its own seed, and its one result may be a lucky one.
    """
    order = ranked(finalists)
    if len(order) < 2 or all(len(set(each.scores.values())) == 1 for each in order):
        return None
    winner, *others = order
    against = next((each for each in others if each.baseline), others[0])
    lead = lead_of(winner.scores, against.scores, [each.scores for each in order])
    if lead is None:
        return None
    return Comparison(winner, against, lead)


def next_repeats(finalists: Iterable[Trained], seeds: int, parallel: int, may_drop: bool) -> list[Repeat]:
    """Return the trainings to create now, so that `parallel` can run and one more is ready.

    They go seed by seed, so that a budget which ends them leaves the finalists with the same seeds. With
    `may_drop`, a finalist that is clearly behind gets no more. The confirmation is over when this returns
    none and no training is open.
    """
    order = [_without_earlier_failures(each) for each in ranked(finalists)]
    room = parallel + 1 - sum(each.count("queued", "running") for each in order)
    # The verdict needs the winner and the baseline most.
    by_need = [*order[:1], *sorted(order[1:], key=lambda each: not each.baseline)]
    wanted = []
    for place, finalist in enumerate(by_need):
        if may_drop and place > 1 and _is_clearly_behind(finalist, order):
            continue
        unused = (replicate for replicate in count(1) if replicate not in finalist.latest)
        wanted += [(next(unused), place) for _ in range(_missing(finalist, seeds))]
    return [
        Repeat(by_need[place].search_trial, replicate) for replicate, place in sorted(wanted)[: max(room, 0)]
    ]


def _without_earlier_failures(finalist: Trained) -> Trained:
    """Forget what has failed or was cancelled in an earlier confirmation, so that its seed is tried again."""
    kept = [t for t in finalist.trainings if not (t.is_earlier and t.state in ("failed", "cancelled"))]
    return replace(finalist, trainings=kept)


def _missing(finalist: Trained, seeds: int) -> int:
    """Return how many more trainings a finalist needs. One without success is replaced, up to a limit."""
    if finalist.count("cancelled") or finalist.unsuccessful > seeds / 2:
        return 0
    return seeds - finalist.count("succeeded", "queued", "running")


def _is_clearly_behind(finalist: Trained, order: Sequence[Trained]) -> bool:
    if len(finalist.succeeded) < _FEWEST_TO_DROP:
        return False
    lead = lead_of(order[0].scores, finalist.scores, [each.scores for each in order])
    return lead is not None and lead.low > 0
