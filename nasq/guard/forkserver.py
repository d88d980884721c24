"""A guard that imports libraries once, and forks function trials.

`python -m nasq.guard.forkserver IDLE_SECONDS MODULE...`, with its owner's socket as standard input.
Before any order, it sends one line of JSON there: null, or why it cannot be forked.
"""

from __future__ import annotations

import gc
import json
import os
import socket
import sys
from importlib import import_module
from typing import Any

from nasq.guard.fork_safety import OpenResources, hazard, open_files
from nasq.guard.server import Guard
from nasq.guard.tree import become_root, show_as
from nasq.runtime.forked import ForkedChild


def preload(modules: list[str]) -> str | None:
    before = OpenResources.now()
    for module in modules:
        try:
            import_module(module)
        except BaseException as error:
            return f"importing {module} ahead raised {type(error).__name__}: {error}"[:500]
        if cause := hazard(before):
            return f"importing {module} {cause}"
    return None


def main(idle: float, modules: list[str]) -> None:
    owner = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    show_as("nasq-template")
    pristine, earlier = dict(os.environ), set(sys.modules)
    sys.argv = sys.argv[:1]  # for code that parses arguments as it is imported
    if cause := preload(modules):
        owner.sendall(json.dumps(cause).encode() + b"\n")
        os._exit(1)
    heritage = ForkedChild(pristine, earlier, modules, list(open_files()))
    guard = Guard(owner)

    def start(order: dict[str, Any]) -> int:
        if not (child := guard.fork()):
            become_root()
            show_as("nasq-trial")
            heritage.run(order["command"], order["cwd"], order["env"])
        return child

    gc.freeze()  # a collection in a trial would otherwise copy every page
    owner.sendall(b"null\n")
    guard.serve(start, idle)


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
