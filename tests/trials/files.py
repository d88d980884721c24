"""Trials that write files. Their one parameter is `x`."""

import hashlib
import json
import mmap
import os
import signal
import sys
import time
from pathlib import Path

from scripted import wait_for

ODD_NAMES = ["spa ce", "q?#%20&+", "ünï/日本", "back\\slash\n", os.fsdecode(b"latin-\xe9"), "n" * 255]


def gate(trial, name=None):
    wait_for(Path(trial.args["gates"], name or f"{trial.stage}-{trial.params['x']}"))


def odd(trial):
    for name in ODD_NAMES:
        (trial.output_dir / name).parent.mkdir(exist_ok=True)
        (trial.output_dir / name).write_bytes(os.fsencode(name))
    (trial.output_dir / "empty folder").mkdir()
    (trial.output_dir / "empty").touch()
    (trial.output_dir / "run.sh").touch(0o755)
    (trial.output_dir / "env.json").write_text(json.dumps(dict(os.environ)))
    (trial.checkpoint_dir / "best").write_text("the best")
    (trial.output_dir / "outside").symlink_to(trial.checkpoint_dir / "best")
    (trial.output_dir / "inside").symlink_to(trial.output_dir / "spa ce")
    (trial.output_dir / "nowhere").symlink_to("/no/such/file")
    (trial.output_dir / "above").symlink_to("..")
    os.mkfifo(trial.output_dir / "pipe")
    return 1


def large(trial):
    digest = hashlib.sha256()
    with (trial.output_dir / "model").open("wb") as model:
        for _ in range(trial.args["megabytes"]):
            model.write(piece := os.urandom(1000) * 1000)
            digest.update(piece)
    print(digest.hexdigest())
    return 1


def checkpointed(trial):
    """Each start saves a checkpoint and removes the one before."""
    folder, attempt = trial.checkpoint_dir, os.environ["NASQ_ATTEMPT"]
    mine = f"rank-{trial.rank}-"
    print(*sorted(f"{path.name}={path.read_text()}" for path in folder.iterdir()))

    def save_and_exit(*_):
        time.sleep(0.3)
        (folder / "told").write_text(attempt)
        sys.exit(1)

    signal.signal(signal.SIGTERM, save_and_exit)
    for old in folder.glob(f"{mine}*"):
        old.unlink()
    (folder / f"{mine}{attempt}").write_text(trial.stage)
    trial.report(starts=int(attempt), pid=os.getpid())
    gate(trial)
    (trial.output_dir / f"model-{trial.rank}").write_text(attempt)
    return trial.params["x"]


def stale(trial):
    """Works from inside its output folder, and writes to it again when its own gate opens."""
    attempt = os.environ["NASQ_ATTEMPT"]
    os.chdir(trial.output_dir)
    with Path("model").open("w") as model:
        trial.report(starts=int(attempt), pid=os.getpid())
        gate(trial, f"attempt-{attempt}")
        model.write(attempt)
    return int(attempt)


def bulky(trial):
    for folder in (trial.checkpoint_dir, trial.output_dir):
        (folder / "weights").write_bytes(bytes(trial.args.get("bytes", 100_000)))
    print("." * 200_000, f"the end of {trial.params['x']}")
    return trial.params["x"] * 7 % 10


def saves_at_its_gate(trial):
    trial.report(waiting=1)
    gate(trial)
    (trial.output_dir / "model").write_bytes(bytes(100_000))
    return 1


def rank_0_saves_when_stopped(trial):
    """Its second attempt scores 1 if it finds that checkpoint."""
    saved = trial.checkpoint_dir / "saved"
    if os.environ["NASQ_ATTEMPT"] != "1":
        return int(saved.exists())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        trial.report(waiting=1)
        gate(trial)
    finally:
        if trial.rank == 0:
            saved.write_text("whole")


def awkward(trial):
    """Its first attempt is stopped while it rewrites a checkpoint. Its second writes through a memory map."""
    best, link = trial.checkpoint_dir / "best", trial.output_dir / "link"
    if not link.is_symlink():
        link.symlink_to(best)
        best.write_text("whole")
        gate(trial, "rewrite")
        with best.open("w") as file:
            print("ha", end="", file=file, flush=True)
            trial.report(waiting=1)
            time.sleep(600)
    print(best.read_text())
    best.write_text("better")
    with (trial.output_dir / "mapped").open("w+b") as file:
        file.truncate(4)
        with mmap.mmap(file.fileno(), 4) as mapped:
            mapped[:] = b"0000"
            os.utime(file.name, (0, 0))  # as if it had lain still
            gate(trial, "finish")
            mapped[:] = b"1111"
        os.utime(file.name, (0, 0))
    return 1
