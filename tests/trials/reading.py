"""Trials that read their data."""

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
