"""A private, real S3 server."""

import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.harness import Machine, free_port, installed, until

KEYS = {"AWS_ACCESS_KEY_ID": "key-of-the-tests", "AWS_SECRET_ACCESS_KEY": "s3cret-of-the-bucket"}


class Seaweed(Machine):
    def __init__(self, folder, host="127.0.0.1", authority=None):
        """With an `authority` from tests/support/tls.py, it speaks only TLS."""
        self._weed = installed("weed")
        super().__init__(folder)
        self._host = host
        self._sockets = tempfile.TemporaryDirectory(prefix="nasq-")
        self._ports = {
            f"{server}.port{kind}": free_port()
            for server in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        self._authority, self._tls, client_options = authority, {}, {"allow_http": True}
        if authority:
            self._tls = dict.fromkeys(("s3.cert.file", "s3.key.file"), authority.server(host))
            client_options = {"root_certificate": authority.file.read_text()}
        self.endpoint = f"{'https' if authority else 'http'}://{host}:{self._ports['s3.port']}"
        self.bucket = S3Store(
            "nasq",
            endpoint=self.endpoint,
            client_options=client_options,
            retry_config={"max_retries": 0},
            **{name.lower(): value for name, value in KEYS.items()},
        )
        self.serve()

    def serve(self):
        election = self.folder / f"m{self._ports['master.port']}"
        shutil.rmtree(election, ignore_errors=True)  # or it would wait for its old leader
        options = {
            **self._ports,
            **self._tls,
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.ip.bind": self._host,
            "s3.port.iceberg": 0,
            "s3.localSocket": Path(self._sockets.name, "s3"),
            "filer.localSocket": Path(self._sockets.name, "filer"),
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 512,
            "volume.max": 64,
            "volume.minFreeSpace": 0,
        }
        words = [f"-{name}={value}" for name, value in options.items()]
        self.server = self.start("server", "-s3", *words, program=[self._weed], env=KEYS)

        def takes_files():
            assert self.server.poll() is None, self.server.err()
            with suppress(BaseError):
                return self.bucket.put("probe", b"." * 2000)

        for _ in range(2):  # it may take one write, and then none until its volumes are made 20 s later
            until(takes_files)

    @contextmanager
    def killed(self):
        """Serves again, on the same ports, when the block ends."""
        self.server.kill()
        self.server.wait()
        try:
            yield
        finally:
            self.serve()

    def settings(self, prefix):
        key, secret = KEYS.values()
        return {
            "artifacts": f"s3://nasq/{prefix}",
            "s3_endpoint": self.endpoint,
            "s3_access_key": key,
            "s3_secret_key": secret,
            **({"ca_certificate": self._authority.line} if self._authority else {}),
        }

    def sizes(self, prefix):
        return {each["path"]: each["size"] for each in self.bucket.list(prefix).collect()}

    def close(self):
        super().close()
        self._sockets.cleanup()
        for port in self._ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                socket.unlink()
