"""Certificates as `make up` makes them, and a fleet of the tests that uses them."""

import secrets
from datetime import timedelta

from nasq.client.connection import Connection
from scripts import certificates
from tests.harness import PASSWORD, Fleet, ProposingClient, free_port


class Authority:
    def __init__(self, folder):
        self._folder = folder
        self._identity = certificates.new_authority()
        self.line = certificates.public_line(self._identity)
        """The value for NASQ_CA_CERTIFICATE."""
        self.file = folder / f"{secrets.token_hex(4)}.pem"
        self.file.write_text(self._identity[self._identity.index("-----BEGIN CERTIFICATE") :])

    def server(self, host="127.0.0.1", days_old=0):
        """Return a file with a server's key and certificate."""
        file = self._folder / f"{secrets.token_hex(4)}.pem"
        file.write_text(certificates.new_server(self._identity, {host}, timedelta(days_old)))
        return file


class TlsFleet(Fleet):
    """Its processes and its client use Redis's TLS port. Only `redis`, the test's own, uses the plain one."""

    def __init__(self, folder, authority, s3=None):
        super().__init__(folder, s3=s3)
        self.tls_port = free_port()
        self.present(authority.server())
        self.redis.config_set("tls-auth-clients", "no", "tls-port", self.tls_port)
        self.url = f"rediss://:{PASSWORD}@127.0.0.1:{self.tls_port}/1"
        self.env |= {"NASQ_REDIS_URL": self.url, "NASQ_CA_CERTIFICATE": authority.line}
        settings = self.connection.settings.model_copy(update={"ca_certificate": authority.line})
        self.client.close()
        self.connection = Connection(self.url, settings)
        self.ledger = self.connection.ledger
        self.client = ProposingClient(self.connection)

    def present(self, identity):
        """Give Redis another certificate."""
        self.redis.config_set("tls-cert-file", str(identity), "tls-key-file", str(identity))
