"""Trials whose behaviour the tests script through `args`. Their one parameter is `x`."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.01)


def run(trial):
    """`values[x]` is the result, and None raises. An x in `held` waits for the file `gates/STAGE-X`."""
    x, args = trial.params["x"], trial.args
    print(f"{trial.stage} trial for x={x}")
    (trial.output_dir / "env.json").write_text(json.dumps(dict(os.environ)))
    if args.get("held") == "all" or x in args.get("held", ()):
        trial.report(waiting=1, pid=os.getpid())
        wait_for(Path(args["gates"], f"{trial.stage}-{x}"))
    if args.get("uneven"):
        time.sleep(x * 7 % 5 * 0.04)
    value = args["values"][x] if "values" in args else x
    if value is None:
        raise RuntimeError(f"x={x} is broken")
    return float(value)


def resumable(trial):
    """Saves a checkpoint, starts descendants that are hard to reach, and waits for its gate."""
    saved = trial.checkpoint_dir / "starts"
    starts = int(saved.read_text()) + 1 if saved.exists() else 1
    saved.write_text(str(starts))
    print(f"start {starts}")

    def save_and_exit(*_):
        trial.report(told=starts)
        sys.exit(1)

    signal.signal(signal.SIGTERM, signal.SIG_IGN if trial.args.get("ignores_sigterm") else save_and_exit)
    subprocess.run(["sh", "-c", "sleep 600 &"], start_new_session=trial.args.get("detach", True))
    trial.report(starts, starts=starts, pid=os.getpid())
    wait_for(Path(trial.args["gates"], f"{trial.stage}-{trial.params['x']}"))
    return trial.params["x"]


def misbehave(trial):
    match trial.params["x"]:
        case "crashes":
            return {}["missing key"]
        case "hangs":
            time.sleep(600)
        case "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exits":
            print("out of cheese", file=sys.stderr)
            sys.exit(3)
        case "nan":
            trial.report(0, score=0.9)
            trial.report(1, score=float("nan"))
        case "infinite":
            return float("inf")
        case "reports nothing":
            trial.report(scor=1, loss=2)
        case "returns text":
            return "good"
        case "rejects":
            try:
                trial.reject("too big")
            except Exception:
                return 1
        case "floods":
            while True:
                os.write(1, b"flood " * 10_000 + b"\n")
        case "talks a lot":
            for _ in range(300):
                os.write(1, b"a" * 99_999 + b"\n")
            print("the last line")
            return 2
        case "leaves a daemon":
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            return 1
    return None


def curve(trial):
    trial.report(1, score=0.1, loss=9)
    trial.report(2, score=0.2)
    trial.report(1, score=0.15)
    trial.report(lr=0.5)
    trial.report(lr=0.25)
    return {"score": 0.7, "size": 12}


def bowl(trial):
    """Best at x = `args["best"]`, by default 70. Its `size` is x, and `args["sizes"]` can spoil that."""
    x = trial.params["x"]
    size = trial.args.get("sizes", {}).get(str(x), x)
    return {"score": -abs(x - trial.args.get("best", 70)), **({} if size == "none" else {"size": size})}


def climbs(trial):
    """Reports `curves[x]` from step 1, and waits for its gate if the curve ends in "wait"."""
    x = trial.params["x"]
    if trial.rank == 0 and str(x) in trial.args.get("sizes", {}):
        trial.report(size=trial.args["sizes"][str(x)])
    for step, value in enumerate(trial.args["curves"][x], 1):
        if value == "wait":
            wait_for(Path(trial.args["gates"], f"{trial.stage}-{x}"))
        elif value == "crash":
            raise MemoryError
        elif trial.rank == 0:
            trial.report(step, **(value if isinstance(value, dict) else {"score": value}))


def measure(trial):
    """The latency is x. It rejects an x in `rejected`, and fails for one in `broken`."""
    x, args = trial.params["x"], trial.args
    if args.get("held") == "all" or x in args.get("held", ()):
        trial.report(waiting=1)
        wait_for(Path(args["gates"], f"measure-{x}"))
    if x in args.get("rejected", ()):
        trial.reject("two decisions clash")
    if x in args.get("broken", ()):
        raise RuntimeError("the device has no such operation")
    (trial.output_dir / "exported").write_text(str(x))
    return {"latency_ms": x, "memory": 7}


def table(trial):
    """Returns `results[x]`, and saves a model."""
    (trial.output_dir / "model").write_text(f"{trial.stage} {trial.params['x']}")
    return {name: float(value) for name, value in trial.args["results"][trial.params["x"]].items()}


def learns_late(trial):
    """The order of architectures is wrong at step 1, and right at step 2. The seed adds a little noise."""
    x = trial.params["x"] + trial.seed / 2**31 / 10
    trial.report(1, score=-x)
    trial.report(2, score=x)
