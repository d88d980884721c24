"""The parent of the embedded redis-server: `python -m nasq.embedded.redis_supervisor FOLDER COMMAND...`.

The store's last user shuts Redis down. The keeper does so when that user was killed instead, and
starts Redis again if it is stopped while in use.
"""

import subprocess
import sys
from pathlib import Path

from nasq._util.locks import FileLock


def keep(folder: Path, command: list[str]) -> None:
    mutex, users = FileLock(folder / "door.lock"), FileLock(folder / "users.lock")
    server = subprocess.Popen(command)
    while True:
        try:
            if server.wait(0.25) > 0 or users.is_free():  # unable to start, or no longer wanted
                return
        except subprocess.TimeoutExpired:
            pass
        if mutex.acquire(wait=False):
            if users.is_free():
                server.terminate()
                server.wait()
                return  # the door stays locked until this process is gone
            mutex.release()
        if server.returncode is not None:
            server = subprocess.Popen(command)


if __name__ == "__main__":
    alive = FileLock(Path(sys.argv[1]) / "keeper.lock")
    if alive.acquire(wait=False):
        keep(Path(sys.argv[1]), sys.argv[2:])
