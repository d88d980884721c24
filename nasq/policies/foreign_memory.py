"""Estimate the GPU memory that no trial has booked, but that is in use all the same.

The driver knows which process holds what, but a worker in a container cannot match the driver's process ids
with its own. So the estimate also compares a GPU's use with its bookings. All amounts are in bytes.
"""

from typing import NamedTuple

_STEP = 64 * 2**20
"""Estimates are rounded down to a multiple of this, so that small changes cause no writes to Redis."""


class Foreign(NamedTuple):
    """An estimate of one GPU's foreign memory."""

    held: int = 0
    when_idle: int = 0
    """What was in use when the GPU last had no trial, or the least that has been in use since."""


def estimate(previous: Foreign, *, used: int, booked: int, identified: int) -> Foreign:
    """Return the estimate after a new reading of a GPU.

    `used` is all the memory in use, and `booked` the most that trials had booked during the reading.
    `identified` is what processes hold that are known not to be trials.
    """
    if booked:
        when_idle = min(previous.when_idle, used)
    else:
        when_idle = used
    held = max(when_idle, used - booked, identified)
    return Foreign(held - held % _STEP, when_idle - when_idle % _STEP)
