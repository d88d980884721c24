"""Find out, from the GPU memory that a stage's trials have used, whether more of them would fit on a GPU."""

import math
from typing import NamedTuple

from nasq.spec.memory import GB
from nasq.spec.resources import ResourceRequest

_FEWEST_TRIALS = 3
_MARGIN = 1.2


class StagePeak(NamedTuple):
    """The GPU memory that the trials of a stage have used, in bytes."""

    trials: int
    """How many trials have ended well with a known peak."""
    memory: int
    """The highest of their peaks."""
    capacity: int
    """The capacity of the largest GPU that they ran on."""


class Packing(NamedTuple):
    """A value for `gpu_memory` in GB, and how many trials would then fit on a GPU."""

    gigabytes: int
    trials: int


def better_packing(request: ResourceRequest, peak: StagePeak) -> Packing | None:
    """Return a `gpu_memory` with which at least twice as many trials would fit on a GPU, or None."""
    if peak.trials < _FEWEST_TRIALS or request.gpu_count != 1 or request.replicas > 1 or request.exclusive:
        return None
    gigabytes = max(math.ceil(_MARGIN * peak.memory / GB), 1)
    booked = max(request.gpus * peak.capacity, request.gpu_memory or 0)
    would_fit, fit_now = peak.capacity // (gigabytes * GB), max(int(peak.capacity / booked + 1e-9), 1)
    return Packing(gigabytes, would_fit) if would_fit >= 2 * fit_now else None
