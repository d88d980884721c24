"""Trials that read their data."""

import os
import subprocess
import time
import zlib
from pathlib import Path


def checksum(root):
    """A number that depends on the name and the content of each file."""
    files = [path for path in [root, *root.rglob("*")] if path.is_file()]
    return sum(zlib.crc32(path.read_bytes(), zlib.crc32(bytes(path.relative_to(root)))) for path in files)


def run(trial):
    """With the argument `gate`, it first waits until that file exists."""
    while not Path(trial.args.get("gate", ".")).exists():
        time.sleep(0.05)
    return {"score": sum(map(checksum, trial.data.values()))}


def clock(trial):
    return {"score": time.time()}


def loses_a_file(trial):
    """In its first attempt, or `always`, a file vanishes just before it is read."""
    file = trial.data["photos"] / "rows"
    if os.environ["NASQ_ATTEMPT"] == "1" or trial.args.get("always"):
        file.parent.chmod(0o755)
        file.unlink()
    return int(file.read_text())


def tries_to_write(trial):
    """Returns how many of its writes to the data were refused, in this process and in a program."""
    folder, refused = trial.data["photos"], 0
    for write in (
        (folder / "rows").unlink,
        (folder / "cache").mkdir,
        lambda: (folder / "rows").write_text(""),
    ):
        try:
            write()
        except PermissionError:
            refused += 1
    return refused + bool(subprocess.run(["sh", "-c", 'echo >"$0/rows"', folder]).returncode)
