"""How many architectures the sampler proposes in advance, before trials are free to use them."""

import math

from nasq.spec.job import NasJobSpec

_MOST_PROPOSALS = 500


def lookahead(spec: NasJobSpec) -> int:
    """Return how many architectures to sample in advance, so that the next trial can start at once.

    A sampler that learns from results samples few, since they miss the newest results. If trials run one
    at a time, it samples none in advance, so the search is reproducible from its seed. A stopping policy
    samples as few, since it replaces them with each decision.
    """
    parallel = spec.search.max_parallel_trial_count
    if spec.learns or spec.search.curve_stopping:
        wanted = parallel // 2
    else:
        wanted = max(2 * parallel, 64)
    return min(wanted, _MOST_PROPOSALS)


def measured_ahead(spec: NasJobSpec) -> int:
    """Return how many architectures the measure stage prepares beyond those that can be trained at once.

    They keep training slots from waiting. They are few, since they were chosen without the newest results.
    """
    measuring = 0
    if spec.measure:
        measuring = spec.measure.max_parallel_trial_count
    return max(math.ceil(spec.search.max_parallel_trial_count / 2), measuring)


def batch_size(lookahead: int, room: int, remaining: int) -> int:
    """Return how many architectures to sample now.

    That is one for each of the `room` trials that could start, plus `lookahead` in advance. It is capped at
    `remaining`, the number of trials that the job's count still allows, and at `_MOST_PROPOSALS`.
    """
    return min(max(room, 0) + lookahead, remaining, _MOST_PROPOSALS)
