"""Two hosts on one machine: network namespaces joined by a veth, each with folders of its own."""

import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness import PASSWORD, Fleet

ADDRESSES = {"a": "10.77.0.1", "b": "10.77.0.2"}


def _ip(*words):
    ip = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or "ip"
    return [ip, *words]


class TwoHosts(Fleet):
    """Redis is on host a, whose worker reaches it over loopback. The test uses a socket file."""

    def __init__(self, folder, lease=30):
        self.spaces = {host: f"nasq-{secrets.token_hex(4)}-{host}" for host in ADDRESSES}
        self._sockets = Path(tempfile.mkdtemp(prefix="nasq-"))
        try:
            self._connect()
        except (OSError, subprocess.CalledProcessError) as error:
            self._remove()
            pytest.skip(f"network namespaces need root and iproute2: {error}")
        super().__init__(folder, lease, f"unix://:{PASSWORD}@{self._sockets}/redis?db=1")

    def inside(self, host):
        return _ip("netns", "exec", self.spaces[host])

    def ip(self, host, *words):
        subprocess.run(_ip("-n", self.spaces[host], *words), check=True, capture_output=True)

    def start_redis(self):
        options = ["--bind", "127.0.0.1", ADDRESSES["a"], "--unixsocket", self._sockets / "redis"]
        super().start_redis(*options, inside=self.inside("a"))

    def worker(self, host, *options, name=None, **more):
        redis = "127.0.0.1" if host == "a" else ADDRESSES["a"]
        env = {
            "NASQ_REDIS_URL": f"redis://:{PASSWORD}@{redis}:{self.port}/1",
            "NASQ_HOME": str(self.folder / host),
            "UCX_TLS": "tcp,self",  # or MPICH would find that the hosts share memory
        }
        return super().worker(name or host, *options, env=env, inside=self.inside(host), **more)

    def close(self):
        try:
            super().close()
        finally:
            self._remove()

    def _connect(self):
        for space in self.spaces.values():
            subprocess.run(_ip("netns", "add", space), check=True, capture_output=True)
        self.ip("a", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", self.spaces["b"])
        for host, address in ADDRESSES.items():
            self.ip(host, "address", "add", f"{address}/24", "dev", "wire")
            for link in ("lo", "wire"):
                self.ip(host, "link", "set", link, "up")

    def _remove(self):
        shutil.rmtree(self._sockets)
        for space in self.spaces.values():
            if Path("/run/netns", space).exists():
                subprocess.run(_ip("netns", "delete", space), check=True)
