import os
import time
from pathlib import Path


def wait(trial):
    """Report `waiting`, and wait until the test makes the file that `args` names as the gate."""
    trial.report(waiting=1, pid=os.getpid())
    while not Path(trial.args["gate"]).exists():
        time.sleep(0.02)
