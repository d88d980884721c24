"""The supervisor of the embedded Redis: `python -m nasq.embedded.redis_supervisor FOLDER COMMAND...`.

Normally the last process that uses Redis shuts it down. The supervisor does so if that process was
killed. It also restarts Redis if Redis is stopped while in use.
"""

import subprocess
import sys
from pathlib import Path

from nasq._util.locks import FileLock


def supervise(folder: Path, command: list[str]) -> None:
    """Keep `command` running for as long as some process holds `users.lock` in `folder`."""
    mutex, users = FileLock(folder / "door.lock"), FileLock(folder / "users.lock")
    server = subprocess.Popen(command)
    while True:
        try:
            if server.wait(0.25) > 0 or users.is_free():  # Redis failed, or exited with no users left
                return
        except subprocess.TimeoutExpired:
            pass
        if mutex.acquire(wait=False):
            if users.is_free():
                server.terminate()
                server.wait()
                return  # the mutex stays locked until this process has exited
            mutex.release()
        if server.returncode is not None:
            # If Redis was killed in the middle of a write, it had not acknowledged that write.
            server = subprocess.Popen([*command, "--aof-load-truncated", "yes"])


if __name__ == "__main__":
    alive = FileLock(Path(sys.argv[1]) / "keeper.lock")
    if alive.acquire(wait=False):
        supervise(Path(sys.argv[1]), sys.argv[2:])
