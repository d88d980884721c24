"""The guard program, which runs commands for its parent process and kills them if that process dies.

Run it as `python -m nasq.guard.main`, with a socket to the parent as standard input.
"""

from __future__ import annotations

import os
import socket
import subprocess
from typing import Any

from nasq.guard.server import Guard
from nasq.guard.tree import become_root


def start(request: dict[str, Any]) -> int:
    """Start the request's command as the root of a process tree, and return its process id."""
    root = subprocess.Popen(
        request["command"], cwd=request["cwd"], env=request["env"], preexec_fn=lambda: become_root(request)
    )
    root.returncode = 0  # `Tree.reap` collects the exit status, so `subprocess` must not
    return root.pid


if __name__ == "__main__":
    Guard(socket.socket(fileno=os.dup(0))).serve(start)
