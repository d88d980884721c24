"""A made-up learning curve of 100 steps. Wider networks end higher and start slower, so curves cross.

A part of each final value is drawn at random. Otherwise the sampler would soon propose only equally good
networks, and few trials would be suspended.
"""

import math
import random
import time

STEPS = 100


def value(params, step: int) -> float:
    final = 0.9 - (params["x"] - 0.3) ** 2 - sum((width - 64) ** 2 for width in params["widths"]) / 1e5
    final -= abs(random.Random(params["x"]).gauss(0, 0.1))
    noise = random.Random(f"{params['x']} {step}").gauss(0, 0.003)
    return final * (1 - math.exp(-step / (3 + sum(params["widths"]) / 40))) + noise


def trial(trial) -> None:
    from stamp import stamp  # it is found only in a trial's folder

    saved, done = trial.checkpoint_dir / "step", 0
    if saved.exists():
        done = int(saved.read_text())
    for step in range(done + 1, STEPS + 1):
        began = time.monotonic()
        time.sleep(1)
        saved.with_suffix(".new").write_text(str(step))
        saved.with_suffix(".new").replace(saved)
        stamp(began)
        trial.report(step, score=value(trial.params, step))
