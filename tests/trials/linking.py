"""Trials that leave links and odd permissions in their folders. Their one parameter is `x`."""

import os
import sys
import time
from itertools import permutations
from pathlib import Path

from files import gate


def to_its_working_folder(trial):
    """Saves under a name that every trial uses, and links to that."""
    Path("run").mkdir(exist_ok=True)
    Path("run/weights").write_text(f"{trial.stage} {trial.params['x']}")
    (shared := Path(trial.args["shared"])).write_text(f"shared {trial.params['x']}")
    output, checkpoints = trial.output_dir, trial.checkpoint_dir
    if trial.stage == "train":
        print(*(f"{path.name}={path.read_text()}" for path in sorted(checkpoints.iterdir())))
        return 1
    (output / "model").symlink_to(Path("run/weights").resolve())
    (output / "run").symlink_to(Path("run").resolve())
    (output / "shared").symlink_to(shared)
    if trial.params["x"] == 1:
        (output / "data").symlink_to(trial.args["data"])
        (checkpoints / "data").symlink_to(trial.args["data"])
    Path("run/output").symlink_to(output)
    for one, other in permutations("abcd", 2):
        (output / one).mkdir(exist_ok=True)
        (output / one / "name").write_text(one)
        (output / one / f"to-{other}").symlink_to(f"../{other}")
    (checkpoints / "last").symlink_to(Path("run/weights").resolve())
    (checkpoints / "latest").symlink_to(checkpoints / "last")
    (checkpoints / "name").symlink_to(output / "a" / "name")
    return -trial.params["x"]


def restarted(trial):
    """Makes its links in its first attempt, and reads through them in the next."""
    output, checkpoints = trial.output_dir, trial.checkpoint_dir
    Path("weights").write_text(os.environ["NASQ_ATTEMPT"])
    if not (output / "model").is_symlink():
        (output / "model").symlink_to(Path("weights").resolve())
    if os.environ["NASQ_ATTEMPT"] == "1":
        (checkpoints / "epoch").write_text("saved")
        (output / "best").symlink_to(checkpoints / "epoch")
        (checkpoints / "last").symlink_to(Path("weights").resolve())
        trial.report(waiting=1)
        gate(trial)
    print((checkpoints / "last").read_text())
    return 1


def locked(trial):
    """Takes its own permissions away from all that it writes to, and checks that this has an effect."""
    for folder in (trial.output_dir, trial.checkpoint_dir, Path.cwd()):
        for name, mode in (("read-only", 0o555), ("closed", 0)):
            (folder / trial.stage / name).mkdir(parents=True)
            (folder / trial.stage / name / "weights").write_text(str(trial.params["x"]))
            (folder / trial.stage / name / "weights").chmod(mode & 0o444)
            (folder / trial.stage / name).chmod(mode)
        folder.chmod(0o555)
    try:
        (trial.output_dir / "more").touch()
    except PermissionError:
        return trial.params["x"]
    sys.exit("permissions do not bind this process")


def tells_what_it_found(trial):
    """Keeps writing its parameter by path until its gate opens."""
    x = trial.params["x"]
    found = [
        path.read_text() for folder in (trial.checkpoint_dir, trial.output_dir) for path in folder.iterdir()
    ]
    print(f"{trial.stage} {x} found {found}", f"{x}" * 2000)
    (trial.checkpoint_dir / f"of-{x}").write_text(f"{x}")
    (trial.output_dir / f"of-{x}").write_text(f"{x}")
    trial.report(waiting=1)
    while not Path(trial.args["gates"], f"{trial.stage}-{x}").exists():
        (trial.output_dir / f"of-{x}").touch()
        time.sleep(0.02)
    return x
