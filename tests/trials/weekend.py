"""Trials for broken workers, stalls, long curves and deadlines. Their one parameter is `x`."""

import os
import random
import time
from pathlib import Path


def needs_data(trial):
    """Reads the file of its stage in the worker's folder DATA, and fails for an x in `args["broken"]`."""
    x = trial.params["x"]
    Path(os.environ["DATA"], trial.stage).read_text()
    if trial.args.get("broken") == "all" or x in trial.args.get("broken", ()):
        raise RuntimeError(f"x={x} is broken")
    time.sleep(trial.args.get("seconds", 0.05))
    return x


def hangs(trial):
    """An x in `held` is silent until its gate opens. With `once`, it is so only at its first start."""
    x, started = trial.params["x"], trial.checkpoint_dir / "started"
    print("starting")
    if x in trial.args["held"] and not (trial.args.get("once") and started.exists()):
        started.touch()
        while not Path(trial.args["gates"], f"{trial.stage}-{x}").exists():
            if trial.rank in trial.args.get("talkative_ranks", ()):
                print("working")
            time.sleep(0.05)
        print("back")
        while not Path(trial.args["gates"], f"end-{x}").exists():
            print("working")
            time.sleep(0.05)
    return x


def second_rank_hangs(trial):
    """Rank 1 is silent for good in the first attempt, while rank 0 succeeds at once."""
    if trial.rank == 1 and os.environ["NASQ_ATTEMPT"] == "1":
        time.sleep(600)
    return 1


def curve(steps, seed=0):
    generator = random.Random(seed)
    return {step: {"score": generator.random(), "loss": generator.random()} for step in range(steps)}


def reports_by_batch(trial):
    """Reports `args["steps"]` steps. With a gate, it waits for that after the first half."""
    steps, half = curve(trial.args["steps"], seed=trial.rank), trial.checkpoint_dir / "half"
    for step, metrics in steps.items():
        if "gates" in trial.args and step == len(steps) // 2 and not half.exists():
            half.touch()
            trial.report(waiting=1)
            time.sleep(600)
        if step >= len(steps) // 2 or not half.exists():
            trial.report(step, **metrics)
