"""Trials that tell what they find in their containers."""

import ctypes
import getpass
import json
import os
import pwd
import shutil
import signal
import socket
import sys
import time
from importlib.metadata import distributions
from pathlib import Path


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.01)


def is_writable(folder):
    try:
        Path(folder, "written").write_text("x")
    except OSError:
        return False
    return True


def names_in(folder):
    return sorted(each.name for each in Path(folder).iterdir())


def look(trial):
    ctypes.CDLL("libonlyhere.so")  # through the image's LD_LIBRARY_PATH
    found = {
        "env": dict(os.environ),
        "params": trial.params,
        "packages": sorted(f"{each.name}=={each.version}" for each in distributions()),
        "modules": {name: __import__(name).VERSION for name in trial.args.get("modules", ())},
        "exists": [path for path in trial.args.get("paths", ()) if Path(path).exists()],
        "writable": [path for path in [*trial.args.get("paths", ()), *trial.data] if writable(trial, path)],
        "data": {name: names_in(path) for name, path in trial.data.items()},
        "home": names_in(Path.home()) if is_writable(Path.home()) else None,
        "user": [getpass.getuser(), pwd.getpwuid(os.getuid()).pw_name],
        "slot": names_in(Path.cwd().parents[1]),
        "shm": shutil.disk_usage("/dev/shm").total,
    }
    (trial.output_dir / "model").write_text("weights")
    print("found:", json.dumps(found))
    return 1


def writable(trial, path):
    return is_writable(trial.data.get(path, path))


def meet(trial):
    """Rank 0 returns what rank 1 sends to it."""
    host, port = os.environ["NASQ_PEERS"].split(",")[0].split(":")
    if trial.rank == 0:
        with socket.create_server((host, int(port))) as server:
            return int(server.accept()[0].recv(10))
    while True:
        try:
            return socket.create_connection((host, int(port))).send(b"42")
        except ConnectionRefusedError:
            time.sleep(0.01)


def mpi_sum(trial):
    from mpi4py import MPI

    large = MPI.COMM_WORLD.bcast(bytes(4_000_000) if trial.rank else None, root=1)
    return MPI.COMM_WORLD.allreduce(trial.rank + 1) * len(large) / 4_000_000


def torch_sum(trial):
    import torch
    import torch.distributed

    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo")
    [batch] = torch.utils.data.DataLoader([torch.ones(20_000_000)], num_workers=1)  # over Docker's 64 MB
    total = batch[0, 0] * (trial.rank + 1)
    torch.distributed.all_reduce(total)
    return float(total)


def tensorflow_sum(trial):
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    return float(strategy.reduce("SUM", strategy.run(lambda: tf.constant(trial.rank + 1.0)), axis=None))


def resumable(trial):
    saved = trial.checkpoint_dir / "starts"
    starts = 1
    if trial.rank == 0:
        starts += int(saved.read_text()) if saved.exists() else 0
        saved.write_text(str(starts))
    if trial.args.get("ignores_sigterm"):
        signal.signal(signal.SIGTERM, lambda *_: print("told to stop"))
    trial.report(starts, starts=starts)
    wait_for(Path(trial.args["gates"], "search-0"))
    return starts


def objective(trial):
    """An Optuna objective that needs an answer at each step."""
    for step in range(1, 4):
        trial.report(trial.suggest_int("x", 0, 99), step)
        trial.should_prune()
    return 1


def save_slowly(*_):
    time.sleep(0.5)  # the shell above has long died
    print("saved")
    sys.exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, save_slowly)
    print("waiting=1")
    signal.pause()
