import time

from stamp import stamp


def trial(trial) -> float:
    began = time.monotonic()
    time.sleep(1)
    stamp(began)
    params = trial.params
    return -((params["x"] - 0.3) ** 2) - sum((width - 48) ** 2 for width in params["widths"]) / 1e4
