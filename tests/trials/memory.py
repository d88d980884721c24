"""A trial that takes memory on a make-believe GPU, in the way that `tests/support/nvidia.c` reads."""

import fcntl
import os
import time
from pathlib import Path

from scripted import wait_for


def hold(trial):
    """Take `needs[x]` GB of a GPU in `cards`, or fail as PyTorch does if they are not free."""
    args, x, device = trial.args, trial.params["x"], os.environ["CUDA_VISIBLE_DEVICES"]
    folder, wanted = Path(args["folder"]), int(args["needs"][x] * 1024)
    own = folder / f"held.{device}.{os.getpid()}.{wanted}"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        taken = sum(int(each.suffix[1:]) for each in folder.glob(f"held.{device}.*"))
        if taken + wanted > args["cards"][device] * 1024:
            raise RuntimeError(f"CUDA out of memory. Tried to allocate {wanted:.2f} MiB.")
        own.touch()
    trial.report(waiting=1)
    wait_for(Path(args["gates"], f"{trial.stage}-{x}")) if "gates" in args else time.sleep(0.3)
    own.unlink()
    return x
