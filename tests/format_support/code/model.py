"""The trials of every job in the stores of released formats. Their one parameter is `x`."""

import os
import sys
import time
from pathlib import Path


def measure(trial):
    return {"latency": trial.args["latencies"][trial.params["x"]]}


def train(trial):
    """Train for `epochs`, from the checkpoint if there is one.

    The best score is `scores[x]`. It is the last epoch's, or with `overfits` the first's.
    """
    x, epochs = trial.params["x"], trial.args["epochs"]
    score = trial.args["scores"][x]
    checkpoint = trial.checkpoint_dir / f"epoch-{trial.rank}"
    done = int(checkpoint.read_text()) if checkpoint.exists() else 0
    print(f"x={x} starts after epoch {done}")
    if score == "fail":
        sys.tracebacklimit = 0  # a traceback would put the worker's paths into the log
        raise RuntimeError(f"x={x} is broken")
    if score == "reject":
        trial.reject("too big")
    if x in trial.args.get("verbose", ()):
        print("größer " * 200)  # more than the ledger keeps, so that readers need the artifact store
    for epoch in range(done + 1, epochs + 1):
        checkpoint.write_text(str(epoch))
        (trial.output_dir / f"model-{trial.rank}.bin").write_bytes(bytes([0xFF, x, epoch]))
        if trial.args.get("overfits"):
            trial.report(epoch, score=score / epoch, loss=1 / epoch)
        else:
            trial.report(epoch, score=score * epoch / epochs, loss=1 / epoch)
        print(f"epoch {epoch}")
        if epoch == done + 1 and x in trial.args.get("paused", ()):
            pause(f"{trial.args['name']}-{trial.stage}-{x}")


def pause(gate):
    """Wait for a file in the folder that the worker's GATES names. Without that variable, go on at once."""
    while "GATES" in os.environ and not Path(os.environ["GATES"], gate).exists():
        time.sleep(0.02)
