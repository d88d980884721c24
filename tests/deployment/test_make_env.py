"""The certificates that `make up` makes, keeps and renews."""

import re
import shutil
import ssl
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from dotenv import dotenv_values

from scripts import certificates
from tests.deployment.test_compose_files import make_env
from tests.harness import ROOT

ENV, SERVER = Path(".env"), Path(".tls/server.env")
EARLIER_RELEASE = """\
NASQ_ADDRESS=10.0.0.5
NASQ_REDIS_PORT=6380
NASQ_REDIS_PASSWORD=kept
NASQ_REDIS_URL=redis://:${NASQ_REDIS_PASSWORD}@${NASQ_ADDRESS}:${NASQ_REDIS_PORT}/0
NASQ_S3_PORT=8333
NASQ_S3_ENDPOINT=http://${NASQ_ADDRESS}:${NASQ_S3_PORT}
NASQ_NOTIFY=http://hooks.example:8333
"""


def shake_hands(host, trusted=None):
    """Check the server's certificate against the line in `.env`, as strictly as Python 3.13 does."""
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    line = trusted or dotenv_values(ENV)["NASQ_CA_CERTIFICATE"]
    client.load_verify_locations(cadata=f"{ssl.PEM_HEADER}\n{line}\n{ssl.PEM_FOOTER}")
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    Path("identity").write_text(dotenv_values(SERVER)["TLS_IDENTITY"])
    server.load_cert_chain("identity")
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    asking, answering = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, True)
    for end in (asking, answering):
        with pytest.raises(ssl.SSLWantReadError):
            end.do_handshake()
    asking.do_handshake()
    return asking.getpeercert()


def test_the_env_file_has_no_private_key_and_other_users_can_read_none():
    make_env("10.0.0.5")
    for host in ("10.0.0.5", "redis", "s3", "127.0.0.1"):
        found = shake_hands(host)
    start, end = (ssl.cert_time_to_seconds(found[name]) for name in ("notBefore", "notAfter"))
    assert end - start <= 825 * 86400  # the most that macOS accepts
    keys = [Path(".tls/authority.pem").read_text(), dotenv_values(SERVER)["TLS_IDENTITY"]]
    assert not [key for key in keys if key.splitlines()[1] in ENV.read_text()]
    assert keys[0].splitlines()[1] not in SERVER.read_text()
    assert {path.stat().st_mode & 0o077 for path in [ENV, SERVER.parent, *SERVER.parent.iterdir()]} == {0}


def test_running_it_again_changes_nothing():
    make_env("10.0.0.5")
    before = ENV.read_text(), SERVER.read_text()
    for arguments in ([], ["10.0.0.5"]):
        again = make_env(*arguments)
        assert (again.returncode, again.stdout, again.stderr) == (0, b"", b"")
        assert (ENV.read_text(), SERVER.read_text()) == before


def test_a_new_address_or_host_name_gets_a_certificate_from_the_same_authority():
    make_env("10.0.0.50")
    trusted = dotenv_values(ENV)["NASQ_CA_CERTIFICATE"]
    make_env("10.0.0.5")
    shake_hands("10.0.0.5", trusted)
    ENV.write_text(ENV.read_text().replace("${NASQ_ADDRESS}", "box-1.lab"))
    make_env()
    shake_hands("box-1.lab", trusted)


@pytest.mark.parametrize(("days_old", "is_renewed"), [(400, False), (500, True), (900, True)])
def test_a_certificate_in_its_last_year_is_renewed_with_the_same_env_file(days_old, is_renewed):
    make_env()
    hosts = {"127.0.0.1", "localhost", "redis", "s3"}
    old = certificates.new_server(Path(".tls/authority.pem").read_text(), hosts, timedelta(days_old))
    SERVER.write_text('TLS_IDENTITY="{}"\n'.format(old.replace("\n", "\\n")))
    before = ENV.read_text()
    make_env()
    assert ENV.read_text() == before
    assert (dotenv_values(SERVER)["TLS_IDENTITY"] != old) == is_renewed
    shake_hands("redis")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_env_file_of_an_earlier_release_keeps_its_passwords_and_moves_to_tls(ending):
    ENV.write_text(EARLIER_RELEASE, newline=ending)
    assert make_env().stderr == b""
    settings = dotenv_values(ENV)
    assert settings["NASQ_REDIS_URL"] == "rediss://:kept@10.0.0.5:6380/0"
    assert settings["NASQ_S3_ENDPOINT"] == "https://10.0.0.5:8333"
    assert settings["NASQ_NOTIFY"] == "http://hooks.example:8333"
    shake_hands("10.0.0.5")


@pytest.mark.parametrize("emptied", ["", "NASQ_REDIS_PASSWORD=\n"])
def test_a_password_that_was_removed_is_made_anew_and_reaches_the_url(emptied):
    ENV.write_text(EARLIER_RELEASE.replace("NASQ_REDIS_PASSWORD=kept\n", emptied))
    make_env()
    assert re.fullmatch(r"rediss://:\w{48}@10.0.0.5:6380/0", dotenv_values(ENV)["NASQ_REDIS_URL"])


@pytest.mark.parametrize("emptied", ["", "NASQ_CA_CERTIFICATE=\n"])
def test_an_authority_that_other_machines_trust_is_never_replaced_unasked(emptied):
    make_env()
    before = ENV.read_text()
    shutil.rmtree(".tls")
    refused = make_env()
    assert (refused.returncode, ENV.read_text()) == (1, before)
    assert b"make join" in refused.stderr
    ENV.write_text(before.partition("NASQ_CA_CERTIFICATE")[0] + emptied)
    make_env()
    shake_hands("redis")


def test_without_openssl_it_says_so_and_writes_nothing():
    command = [sys.executable, "-S", ROOT / "scripts" / "make_env.py"]
    said = subprocess.run(command, env={"PATH": "/nowhere"}, capture_output=True, text=True).stderr
    assert said == "Cannot write .env and the certificates: the openssl command is not installed\n"
    assert not list(Path().iterdir())
