"""Trials that give the dashboard something to show."""

import math
import os
import random
import time
from pathlib import Path

from scripted import wait_for


def table(trial):
    """`rows[x]` is its score and its size, or None to fail. It says `text` wherever it can."""
    x, text = trial.params["x"], trial.args.get("text", "loss")
    print(f"\x1b[32mbar 1\rbar 2\x1b[0m\n{text}")
    trial.report(1, score=0.1, **{text: 2})
    if x in trial.args.get("held", ()):
        trial.report(waiting=1, pid=os.getpid())
        wait_for(Path(trial.args["gates"], f"{trial.stage}-{x}"))
        print("through the gate")
    if trial.args["rows"][x] is None:
        raise RuntimeError(text)
    score, size = trial.args["rows"][x]
    trial.report(2, score=score + (trial.stage == "train") / 100, **{text: 1})
    (trial.output_dir / "deep").mkdir(exist_ok=True)
    (trial.output_dir / "deep" / f"{text.replace('/', '')} #1?.html").write_text(text)
    return {"size": size}


def network(trial):
    """Made-up curves, for a space of `lr`, `dropout` and `blocks`."""
    params, noise = trial.params, random.Random(str(trial.params))
    size = sum(block["op"].get("filters", 1) ** 2 * 9 for block in params["blocks"])
    error = 0.04 + 0.03 * (math.log10(params["lr"]) + 2.5) ** 2 + 2 / (size + 30) ** 0.5 / 3
    for step in range(1, epochs := trial.args["epochs"] + 1):
        time.sleep(trial.args.get("seconds", 0) * noise.uniform(0.5, 1.5) / epochs)
        now = error + 0.3 / step**1.5 + noise.gauss(0, 0.004)
        trial.report(step, accuracy=1 - now, loss=3 * now)
    if noise.random() < trial.args.get("failing", 0):
        raise MemoryError("cannot allocate 12 GB")
    return {"parameters": size}


def many_metrics(trial):
    """The loss of x=0 diverges."""
    x = trial.params["x"]
    for step in range(1, 5):
        trial.report(step, score=x, loss=1e9 if (x, step) == (0, 4) else 2 / step + x / 10)
    return {"val_accuracy": x / 10, **dict.fromkeys("abcde", x)}
