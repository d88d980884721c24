"""The embedded Redis: one redis-server for each NASQ_HOME, which stops when no process uses it.

Three lock files coordinate the processes:

    users.lock    held shared by every process that uses the server
    door.lock     the mutex, held to join the users, to leave them, or to check whether any remain
    keeper.lock   held by the supervisor (`redis_supervisor`) for as long as it runs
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
from nasq.embedded import append_only
from nasq.errors import InputError, NasqError, UnreachableError, last_line
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.url import RedisUrl

_START_SECONDS = 300
"""The start-up timeout. It is long because Redis must replay the append-only file of a large ledger."""
_DAMAGED = (
    r"error in RDB reading|Error reading the RDB base file|Bad file format|AOF MANIFEST|\.aof doesn't exist"
)
_FROM_A_NEWER_REDIS = r"Can't handle RDB format version"


class EmbeddedRedis:
    """One process's handle to the embedded Redis. Creating it starts the server if none is running."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "redis"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._socket = _socket_path(self._folder)
            self.url = f"unix://{self._socket}"
            self._users = FileLock(self._folder / "users.lock")
            self._supervisor_lock = FileLock(self._folder / "keeper.lock")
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
        """Return the lock that serialises starting and stopping Redis and the embedded fleets."""
        return FileLock(self._folder / "door.lock")

    def close(self) -> None:
        with self.mutex():
            self._leave()

    def _leave(self) -> None:
        """Stop using the server, and shut it down if no other process uses it. The caller holds the mutex."""
        self._users.release()
        if not self._users.is_free():
            return
        # If Redis cannot take the command, for example while it loads its data, the supervisor stops it.
        with suppress(NasqError), closing(self._connect()) as server:
            server.shut_down_server()
            with self._supervisor_lock:  # free once the server has exited
                pass
            if self._reaper:
                self._reaper.join()

    def _ensure_server(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_reachable():
            if self._reaper is None and self._supervisor_lock.is_free():
                if append_only.ends_in_zeros(self._folder):  # Redis could load them as part of a value
                    append_only.repair(self._folder)
                self._start_supervisor()
            elif self._reaper and not self._reaper.is_alive():
                if not append_only.repair(self._folder):
                    raise self._start_error()
                self._reaper = None
            elif time.monotonic() > deadline:
                raise self._start_error()
            time.sleep(0.02)

    def _start_error(self) -> NasqError:
        log = self._folder / "redis.log"
        output = log.read_text(errors="replace")
        if re.search(_DAMAGED, output) and not re.search(_FROM_A_NEWER_REDIS, output):
            return append_only.damage_error(self._folder, f"Redis cannot read its files (see {log})")
        return NasqError(f"the embedded redis-server did not start: {last_line(output)} (see {log})")

    def _is_reachable(self) -> bool:
        try:
            with closing(self._connect()) as server:
                server.check_server()
        except UnreachableError:
            return False
        return True

    def _connect(self) -> LedgerConnection:
        return LedgerConnection(RedisUrl.parse(self.url))

    def _start_supervisor(self) -> None:
        options = {
            "port": "0",
            "unixsocket": str(self._socket),
            "unixsocketperm": "700",
            "appendonly": "yes",
            "appendfsync": "always",
            "aof-load-truncated": "no",  # Redis would keep no copy of what it cuts off
            "save": "",
            "maxmemory-policy": "noeviction",
        }
        server = [_redis_server()]
        for name, value in options.items():
            server += [f"--{name}", value]
        with (self._folder / "redis.log").open("wb") as log:
            supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "nasq.embedded.redis_supervisor", str(self._folder), *server],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Redis must survive Ctrl-C, to record that jobs were cancelled
            )
        self._reaper = threading.Thread(target=supervisor.wait, daemon=True)
        self._reaper.start()


def _redis_server() -> str:
    """Find redis-server or valkey-server, beside this interpreter or on PATH."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    for name in ("redis-server", "valkey-server"):
        found = shutil.which(name, path=path)
        if found:
            return str(Path(found).absolute())
    if sys.platform == "darwin":
        command = "brew install redis"
    elif Path("/etc/debian_version").exists():
        command = "sudo apt-get install redis-server"
    else:
        command = "conda install -c conda-forge redis-server"
    raise NasqError(f"redis-server (7.0 or newer) is not on PATH; install it with: {command}")


def _socket_path(folder: Path) -> Path:
    """Choose the path of Redis's Unix socket: in `folder` if possible, and else under /tmp.

    The path must be at most about 100 bytes long, and need no escaping in a URL.
    """
    inside = folder / "redis.sock"
    if re.fullmatch(r"[\w./-]{1,100}", str(inside), re.ASCII):
        return inside
    # Not TMPDIR, which can differ between the processes that share one Redis.
    private = Path(f"/tmp/nasq-{os.getuid()}")
    private.mkdir(mode=0o700, exist_ok=True)
    info = private.lstat()
    if info.st_uid != os.getuid() or not stat.S_ISDIR(info.st_mode) or info.st_mode & 0o077:
        raise NasqError(f"{private} is not private to this user; remove it, or choose a short NASQ_HOME")
    return private / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}.sock"
