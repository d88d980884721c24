"""Trials that give away the variable TOKEN in every way that they can, and one that eats memory."""

import json
import os
import sys
import time
import zlib
from pathlib import Path
from urllib.parse import quote


def run(trial):
    token = os.environ.get("TOKEN", "")
    print("plain", token, json.dumps(token), repr(token), quote(token, safe=""))
    for letter in token:
        os.write(2, letter.encode())
    print(file=sys.stderr)
    trial.report(waiting=1, note=f"uses {token}")
    (trial.output_dir / "model").write_text("weights")
    while trial.args and not Path(trial.args["gates"], f"{trial.stage}-{trial.params['x']}").exists():
        time.sleep(0.01)
    if trial.params["x"] == 1:
        raise PermissionError(f"the server refuses {token}")
    return zlib.crc32(token.encode())


def eat_memory(trial):
    if trial.params["x"]:
        os.kill(os.getpid(), 9)
    return len(b"x" * 2**30)
