"""Which search trials keep their files.

Files are deleted for good, so this relies on a trial's rank never improving as more trials complete.
The ledger never deletes the files of a trial that has been promoted.
"""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from nasq.policies.promotion import Completion, top_of


class OpenRound(NamedTuple):
    """A round whose top is not yet chosen."""

    number: int
    after: int
    """The completion that opened it."""
    size: int


def evicted(contenders: Sequence[Completion], keep: int, undecided: Sequence[OpenRound] = ()) -> list[int]:
    """Return the trials among `contenders` that give up their files.

    The best `keep` stay. So do those that an undecided round will promote, since their train trials may need
    their checkpoints.
    """
    kept = set(top_of(contenders, keep))
    for round in undecided:
        kept.update(top_of(contenders, round.size, round.after))
    return sorted(each.trial for each in contenders if each.trial not in kept)


def is_outranked(score: float | None, contenders: Sequence[Completion], keep: int) -> bool:
    """Whether a trial that completes with `score`, at any time after `contenders` did, gives up its files."""
    latest = Completion(trial=0, number=sys.maxsize, score=score)
    return latest.trial in evicted([*contenders, latest], keep)
