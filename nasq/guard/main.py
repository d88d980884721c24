"""A guard that starts programs: `python -m nasq.guard.main`, with its owner's socket as standard input."""

from __future__ import annotations

import os
import socket
import subprocess
from typing import Any

from nasq.guard.server import Guard
from nasq.guard.tree import become_root


def start(order: dict[str, Any]) -> int:
    root = subprocess.Popen(order["command"], cwd=order["cwd"], env=order["env"], preexec_fn=become_root)
    root.returncode = 0  # the tree reaps it, and `subprocess` must not
    return root.pid


if __name__ == "__main__":
    Guard(socket.socket(fileno=os.dup(0))).serve(start)
