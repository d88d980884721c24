"""Which search trials keep their files.

Files are deleted for good, so a trial keeps them for as long as it could still be among the best.
The ledger never deletes the files of a trial that has been promoted.
"""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from nasq.policies.promotion import Completion, may_be_in_top


class OpenRound(NamedTuple):
    """A training round that has not yet chosen its `size` best search trials."""

    number: int
    after: int
    """How many search trials had finished when the round opened. It chooses among those."""
    size: int


def evicted(contenders: Sequence[Completion], keep: int, undecided: Sequence[OpenRound] = ()) -> list[int]:
    """Return the ids of the trials whose files can be deleted.

    `contenders` are the finished search trials that still have their files. Those that may be among the best
    `keep` keep their files, which includes the whole Pareto front. So do those that a round in `undecided`
    may choose for training, since their train trials may need their checkpoints.
    """
    kept = set(may_be_in_top(contenders, keep))
    for round in undecided:
        kept.update(may_be_in_top(contenders, round.size, round.after))
    return sorted(each.trial for each in contenders if each.trial not in kept)


def is_outranked(scores: Sequence[float], contenders: Sequence[Completion], keep: int) -> bool:
    """Whether a trial that ends with `scores` misses the best `keep`, so that its files are not kept.

    It is compared with `contenders`, the search trials that ended before it and still have their files.
    """
    latest = Completion(trial=0, number=sys.maxsize, scores=scores)
    return latest.trial in evicted([*contenders, latest], keep)
