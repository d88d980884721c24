"""Let a worker run an image's `mpiexec` as if it were one of its own programs.

The script that `write_script` makes runs this module as `python -m MODULE CONTAINER PROGRAM ARGUMENT...`.
"""

import os
import shlex
import sys
import tempfile
from pathlib import Path

from pydantic import TypeAdapter

from nasq._util.files import replacing
from nasq.job_code.requirements import short_hash
from nasq.worker.containers.choice import Mount
from nasq.worker.containers.container import Container

_CONTAINER = TypeAdapter(Container)


def write_script(container: Container, mpiexec: str) -> str:
    """Return the path of a program on the host that runs `mpiexec` in the container."""
    command = [sys.executable, "-P", "-m", __name__, _CONTAINER.dump_json(container).decode(), mpiexec]
    script = Path(container.image.folder, f"mpiexec-{short_hash(command)}")
    with replacing(script) as draft:
        draft.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        draft.chmod(0o755)
    return str(script)


def main(container: str, *command: str) -> None:
    shared = Path(tempfile.gettempdir())  # the rendezvous has its own, where the placeholders write
    inside = _CONTAINER.validate_json(container)
    env, mounts = {"TMPDIR": str(shared)}, [Mount.at_same_path(shared)]
    kept = inside.keep(command, env, shared, shared / "container", mounts, in_gang=True, uses_mpi=True)
    os.execve(kept.command[0], kept.command, kept.env)


if __name__ == "__main__":
    main(*sys.argv[1:])
