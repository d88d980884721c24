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


def check_no_runtime_options(threads: int, timer: object) -> None:
    """Refuse the options of `report_cost` that would have no effect, since no file is timed."""
    if threads != 1 or timer is not None:
        raise ValueError("`threads` and `timer` are for an exported file; give report_cost a `runtime` too")


def median_milliseconds(call: Callable[[], object], most: int = 100) -> float:
    """Return the median time of `call`, which must return only once the device has finished its work.

    The first call may compile the model. It and the next few, which fill caches and raise the device's clock,
    are not counted. Then `most` calls are timed, or as many as fit in 2 seconds, but at least 5.
    """
    call()
    _times(call, fewest=2, most=20, seconds=0.2)
    return 1000 * statistics.median(_times(call, fewest=5, most=most, seconds=2))


def _times(call: Callable[[], object], fewest: int, most: int, seconds: float) -> list[float]:
    times: list[float] = []
    total = 0.0
    while len(times) < fewest or (len(times) < most and total < seconds):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
        total += times[-1]
    return times
