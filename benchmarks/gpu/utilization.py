"""Sample a GPU's utilization: the share of time in which it runs any kernel."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import pynvml

from nasq._util.timer import RepeatingTimer


@contextmanager
def sampled(gpu: str) -> Iterator[dict[float, int]]:
    """Yield a table of percentages by time, which grows until the block ends. `gpu` is an index or a UUID."""
    pynvml.nvmlInit()
    handle = (
        pynvml.nvmlDeviceGetHandleByIndex(int(gpu))
        if gpu.isdecimal()
        else pynvml.nvmlDeviceGetHandleByUUID(gpu)
    )
    samples: dict[float, int] = {}

    def sample() -> None:
        samples[time.time()] = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu

    timer = RepeatingTimer(0.1, sample)
    timer.start()
    try:
        yield samples
    finally:
        timer.stop()
