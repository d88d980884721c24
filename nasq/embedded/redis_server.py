"""The embedded store: one redis-server for each NASQ_HOME, gone after its last user.

Users hold `users.lock` shared. Whoever enters, leaves or counts the users holds `door.lock`.
"""

import hashlib
import os
import re
import shutil
import stat
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from nasq._util.locks import FileLock
from nasq.errors import InputError, NasqError, UnreachableError, last_line
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.url import RedisUrl

_START_SECONDS = 300
"""Replaying a large ledger takes a while."""


class EmbeddedRedis:
    def __init__(self, home: Path) -> None:
        self._folder = home / "redis"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._socket = _socket_path(self._folder)
            self.url = f"unix://{self._socket}"
            self._users = FileLock(self._folder / "users.lock")
            self._keeper_alive = FileLock(self._folder / "keeper.lock")
            self._reaper: threading.Thread | None = None
            with self.mutex():
                self._users.acquire(shared=True)
                try:
                    self._ensure_server()
                except BaseException:
                    self._leave()
                    raise
        except OSError as error:
            raise InputError(
                f"cannot use {error.filename or home}: {error.strerror}; check NASQ_HOME"
            ) from None

    def mutex(self) -> FileLock:
        return FileLock(self._folder / "door.lock")

    def close(self) -> None:
        with self.mutex():
            self._leave()

    def _leave(self) -> None:
        self._users.release()
        if not self._users.is_free():
            return
        # A server that cannot be told, as while it loads, is stopped by its keeper.
        with suppress(NasqError), closing(self._script()) as server:
            server.shut_down_server()
            with self._keeper_alive:  # free once the server has exited
                pass
            if self._reaper:
                self._reaper.join()

    def _ensure_server(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers():
            if self._reaper is None and self._keeper_alive.is_free():
                self._start_keeper()
            elif (self._reaper and not self._reaper.is_alive()) or time.monotonic() > deadline:
                log = self._folder / "redis.log"
                last = last_line(log.read_text(errors="replace"))
                raise NasqError(f"the embedded redis-server did not start: {last} (see {log})")
            time.sleep(0.02)

    def _answers(self) -> bool:
        try:
            with closing(self._script()) as server:
                server.check()
        except UnreachableError:
            return False
        return True

    def _script(self) -> LedgerConnection:
        return LedgerConnection(RedisUrl.parse(self.url))

    def _start_keeper(self) -> None:
        options = {
            "port": "0",
            "unixsocket": str(self._socket),
            "unixsocketperm": "700",
            "appendonly": "yes",
            "appendfsync": "always",
            "save": "",
            "maxmemory-policy": "noeviction",
        }
        server = [
            _redis_server(),
            *(word for name, value in options.items() for word in (f"--{name}", value)),
        ]
        with (self._folder / "redis.log").open("wb") as log:
            keeper = subprocess.Popen(
                [sys.executable, "-P", "-m", "nasq.embedded.redis_supervisor", str(self._folder), *server],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # out of Ctrl-C's reach, so that cancelling can still be recorded
            )
        self._reaper = threading.Thread(target=keeper.wait, daemon=True)
        self._reaper.start()


def _redis_server() -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    for name in ("redis-server", "valkey-server"):
        if found := shutil.which(name, path=path):
            return str(Path(found).absolute())
    if sys.platform == "darwin":
        command = "brew install redis"
    elif Path("/etc/debian_version").exists():
        command = "sudo apt-get install redis-server"
    else:
        command = "conda install -c conda-forge redis-server"
    raise NasqError(f"redis-server (7.0 or newer) is not on PATH; install it with: {command}")


def _socket_path(folder: Path) -> Path:
    """A socket's path is limited to about 100 bytes, and must survive being part of a URL."""
    inside = folder / "redis.sock"
    if re.fullmatch(r"[\w./-]{1,100}", str(inside), re.ASCII):
        return inside
    private = Path(f"/tmp/nasq-{os.getuid()}")  # not TMPDIR, which differs between users of one store
    private.mkdir(mode=0o700, exist_ok=True)
    info = private.lstat()
    if info.st_uid != os.getuid() or not stat.S_ISDIR(info.st_mode) or info.st_mode & 0o077:
        raise NasqError(f"{private} is not private to this user; remove it, or choose a short NASQ_HOME")
    return private / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}.sock"
