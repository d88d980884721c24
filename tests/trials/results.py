"""Trials whose results, files and restarts the tests script. Their one parameter is `x`."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from scripted import wait_for


def by_stage(trial):
    """Returns `args[stage][x]`, and saves it as the model. None raises, and "waits" waits."""
    x = trial.params["x"]
    result = trial.args[trial.stage][x]
    if result == "waits":
        wait_for(Path(trial.args["gates"], "never"))
    if result is None:
        raise RuntimeError(f"x={x} cannot be trained")
    if not trial.args.get("saves_nothing"):
        (trial.output_dir / "model.json").write_text(json.dumps(result))
    (trial.checkpoint_dir / trial.stage).write_text("weights")
    return result


def leaves_traces(trial):
    """Reports `SCORES` from step 1, says which files it found, and waits for the gate `attempt-N`."""
    found = [
        sorted(path.name for path in each.iterdir()) for each in (trial.output_dir, trial.checkpoint_dir)
    ]
    version = os.environ["NASQ_VERSION"]
    for folder in () if os.environ.get("WRITES_NOTHING") else (trial.output_dir, trial.checkpoint_dir):
        (folder / f"v{version}").touch()
    for step, score in enumerate(json.loads(os.environ["SCORES"]), 1):
        trial.report(step, score=score)
    trial._report_final({"found": found, "attempt": int(os.environ["NASQ_ATTEMPT"])})
    wait_for(Path(trial.args["gates"], f"attempt-{os.environ['NASQ_ATTEMPT']}"))


def keeps_its_best(trial):
    """Resumes after its last epoch, and saves the best. Its first attempt waits before and after epoch 2."""
    saved = trial.checkpoint_dir / "state"
    done, best = json.loads(saved.read_text()) if saved.exists() else (0, 0)
    for epoch, score in list(enumerate([1, 9, 2], 1))[done:]:
        if not done and epoch > 1:
            wait_for(Path(trial.args["gates"], f"epoch-{epoch}"))
        trial.report(epoch, score=score)
        if score > best:
            best = score
            (trial.output_dir / "model").write_text(str(score))
        (trial.checkpoint_dir / "draft").write_text(json.dumps([epoch, best]))
        (trial.checkpoint_dir / "draft").replace(saved)
        Path(trial.args["gates"], f"saved-{epoch}").touch()


def reports_size_last(trial):
    for epoch, score in enumerate(trial.args["scores"], 1):
        trial.report(epoch, score=score)
    trial.report(epoch, size=trial.args["size"])


def computes_nan(trial):
    """Its weights turn to NaN on a worker with BAD_GPU, and for an x in `diverging`. It resumes from them."""
    saved, x = trial.checkpoint_dir / "weights", trial.params["x"]
    is_bad = os.environ.get("BAD_GPU") or x in trial.args.get("diverging", ())
    weights = float(saved.read_text()) if saved.exists() else float("nan" if is_bad else x)
    saved.write_text(str(weights))
    trial.report(1, score=weights)
    if is_bad and "gates" in trial.args:
        wait_for(Path(trial.args["gates"], "never"))
    trial.report(2, score=weights)


def meets_sigterm(trial):
    """Has a value early, and meets SIGTERM as `x` says."""
    if trial.params["x"] == 3:  # it returns as usual once its child has died
        with subprocess.Popen(["sleep", "600"]):
            trial.report(1, score=1, attempt=int(os.environ["NASQ_ATTEMPT"]))
        return 1
    stop = []
    handlers = [signal.SIG_DFL, lambda *_: sys.exit(0), lambda *_: stop.append(True)]
    previous = signal.signal(signal.SIGTERM, handlers[trial.params["x"]])
    trial.report(1, score=1, attempt=int(os.environ["NASQ_ATTEMPT"]))
    while not stop:
        time.sleep(0.01)
    signal.signal(signal.SIGTERM, previous)
    return 1


def asks(trial):
    """An Optuna objective that asks for what `ASKS` says: name, and choices or a range."""
    values = []
    for name, given in json.loads(os.environ["ASKS"]).items():
        is_range = isinstance(given, dict)
        values.append(
            trial.suggest_float(name, **given) if is_range else trial.suggest_categorical(name, given)
        )
    return sum(values)
