"""The fork server: a process that imports libraries once, and forks itself to start each trial quickly.

It runs trials that are a Python function, script or module. It is also their guard: it kills a trial's
processes if its owner, the worker process that started it, dies.

Run it as `python -m nasq.guard.forkserver IDLE_SECONDS MODULE...`, with a socket to the owner as standard
input. Before it takes any request, it sends one line of JSON on that socket: null if it is ready, or the
reason why it cannot be forked.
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
from nasq.guard.tree import become_root, set_process_name
from nasq.runtime.forked import ForkedChild


def preload(modules: list[str]) -> str | None:
    """Import the modules. Return why this process cannot be forked afterwards, or None if it can."""
    before = OpenResources.now()
    for module in modules:
        try:
            import_module(module)
        except BaseException as error:
            return f"preloading {module} raised {type(error).__name__}: {error}"[:500]
        cause = hazard(before)
        if cause:
            return f"importing {module} {cause}"
    return None


def main(idle: float, modules: list[str]) -> None:
    """Import `modules`, then fork a child for each trial that the worker requests.

    Return when the worker disconnects, or after `idle` seconds without a request.
    """
    owner = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as devnull:  # noqa: PTH123
        os.dup2(devnull.fileno(), 0)
    set_process_name("nasq-template")
    original_env, original_modules = dict(os.environ), set(sys.modules)
    sys.argv = sys.argv[:1]  # for code that parses arguments as it is imported
    cause = preload(modules)
    if cause:
        owner.sendall(json.dumps(cause).encode() + b"\n")
        os._exit(1)
    forked_child = ForkedChild(original_env, original_modules, modules, list(open_files()))
    guard = Guard(owner)

    def start(request: dict[str, Any]) -> int:
        child = guard.fork()
        if not child:
            become_root(request)
            set_process_name("nasq-trial")
            forked_child.run(request["command"], request["cwd"], request["env"])
        return child

    gc.freeze()  # otherwise garbage collection in a trial would copy every shared page
    owner.sendall(b"null\n")
    guard.serve(start, idle)


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
