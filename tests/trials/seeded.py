"""Trials whose results depend on their seeds."""

import time
from random import Random


def run(trial):
    """Score `means[x]` with normal noise of size `noise`. A baseline without an x scores `default`."""
    x, args = trial.params.get("x"), trial.args
    mean = args["default"] if x is None else args["means"][x]
    (trial.output_dir / "seed").write_text(str(trial.seed))
    time.sleep(args.get("seconds", 0))
    return mean + Random(f"{x} {trial.seed}").gauss(0, args["noise"])


def timed(trial):
    """Score x, or 0 without one, with a little noise."""
    time.sleep(trial.args["seconds"])
    (trial.output_dir / "model").touch()
    return trial.params.get("x", 0) + Random(f"{trial.params} {trial.seed}").random()


def with_curve(trial):
    """A learning curve that ends at x. A baseline without an x is the worst at every step."""
    for step in range(1, 9):
        time.sleep(0.03)
        trial.report(step, score=trial.params.get("x", -100) - 1 / step)


def objective(trial):
    return trial.suggest_float("lr", 0, 1) + trial.suggest_float("dropout", 0, 1)
