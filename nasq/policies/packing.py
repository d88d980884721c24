"""Decide how much of a GPU a trial should take: the advice to pack more trials, and the limit for JAX."""

import math
from typing import NamedTuple

from nasq.spec.memory import GB
from nasq.spec.resources import ResourceRequest

_FEWEST_TRIALS = 3
_MARGIN = 1.2
_OUTSIDE_JAX = 1.5 * GB
"""What a JAX process needs beside its allocator's memory: CUDA's context, cuDNN's code and NCCL's buffers."""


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
    if not peak.capacity:  # the GPU shares the machine's main memory
        return None
    gigabytes = max(math.ceil(_MARGIN * peak.memory / GB), 1)
    booked = max(request.gpus * peak.capacity, request.gpu_memory or 0)
    would_fit, fit_now = peak.capacity // (gigabytes * GB), max(int(peak.capacity / booked + 1e-9), 1)
    if would_fit >= 2 * fit_now:
        return Packing(gigabytes, would_fit)
    return None


def jax_fraction(*, booked: int, free: int, total: int) -> float:
    """Return the part of a GPU's `total` bytes that JAX's allocator may use, which by default is 75%.

    The trial has `booked` bytes, and programs outside nasq leave `free` bytes.
    """
    outside = min(max(_OUTSIDE_JAX, 0.05 * total), 0.25 * free)
    return min(booked, free - outside) / total
