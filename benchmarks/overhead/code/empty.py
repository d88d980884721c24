import time

from stamp import stamp


def work(x: float) -> float:
    stamp(time.monotonic())
    return x


def trial(trial) -> float:
    return work(trial.params["x"])
