"""Time a model's inference."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

from nasq.runtime.trial import Trial


def report_size_and_latency(trial: Trial, parameters: int, call: Callable[[], object]) -> dict[str, float]:
    """Time `call`, and report that and the number of parameters as values that belong to no step."""
    cost = {"parameters": parameters, "latency_ms": median_milliseconds(call)}
    trial._write({**cost, "step": None})
    return cost


def median_milliseconds(call: Callable[[], object]) -> float:
    """Return the median time of `call`, which must return only once the device has finished its work.

    The first call may compile the model. It and the next few, which fill caches and raise the device's clock,
    are not counted. Then 100 calls are timed, or as many as fit in 2 seconds, but at least 5.
    """
    call()
    _times(call, fewest=2, most=20, seconds=0.2)
    return 1000 * statistics.median(_times(call, fewest=5, most=100, seconds=2))


def _times(call: Callable[[], object], fewest: int, most: int, seconds: float) -> list[float]:
    times: list[float] = []
    while len(times) < fewest or (len(times) < most and sum(times) < seconds):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return times
