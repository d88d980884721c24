"""Redis and S3 over TLS, with the certificates of `make up` and without Docker."""

from contextlib import closing
from urllib.parse import urlsplit

import pytest

import nasq
from nasq.artifacts import open_store
from nasq.errors import InputError, NasqError, UnreachableError
from nasq.ledger import Ledger
from nasq.settings import Settings
from tests.harness import free_port, job_spec, running, until
from tests.support.relay import Relay
from tests.support.seaweed import Seaweed
from tests.support.tls import Authority, TlsFleet
from tests.support.web import api, fetch, start_dashboard

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def tls_s3(tmp_path_factory, authority):
    with closing(Seaweed(tmp_path_factory.mktemp("s3"), authority=authority)) as server:
        yield server


@pytest.fixture
def tls(tmp_path, authority):
    with closing(TlsFleet(tmp_path, authority)) as fleet:
        yield fleet


def refusal(call):
    """Return the message of an error after which nobody tries again."""
    with pytest.raises(NasqError) as raised:
        call()
    assert not isinstance(raised.value, UnreachableError)
    return str(raised.value)


def open_ledger(url, authority):
    return Ledger(Settings(ca_certificate=authority.line).fleet_url(url))


def try_bucket(endpoint, authority):
    keys = {"s3_access_key": "key", "s3_secret_key": "secret"}
    settings = Settings(artifacts="s3://nasq", s3_endpoint=endpoint, ca_certificate=authority.line, **keys)
    return open_store(settings).ensure_id()


def test_every_process_works_with_only_the_authoritys_line(tmp_path, authority, tls_s3):
    with closing(TlsFleet(tmp_path, authority, tls_s3)) as fleet:
        fleet.coordinator("--no-reconciler")
        fleet.worker("only")
        flower = f"http://127.0.0.1:{(port := free_port())}"
        fleet.start("flower", "--port", port, env={"NASQ_FLOWER_AUTH": "a:b"})
        id = fleet.nasq("submit", fleet.write(job_spec(1, train=(1, 1)))).out().strip()
        job = fleet.client.job(id)
        assert job.wait(60).state == "succeeded"
        assert job.rounds()[0].closed_by == "chord"
        fleet.nasq("download", id, "out")
        fleet.nasq("backup", "saved")
        file = fetch(f"{start_dashboard(fleet).url}/jobs/{id}/trials/2/file?path=env.json")
        assert file == (200, (tmp_path / "out" / "env.json").read_text())
        assert until(lambda: api(flower, "a:b", "queues/length"))["active_queues"]
        until(lambda: "nasq.custom.cpu" in fetch(f"{flower}/broker", "a:b")[1])


def test_trials_open_no_new_connection(tls):
    def connections_after(trials):
        assert tls.run(job_spec(trials, 1)).state == "succeeded"
        return tls.redis.info("stats")["total_connections_received"]

    tls.coordinator("--no-reconciler")
    tls.worker("only")
    warm = connections_after(5)
    assert connections_after(40) - warm < 10


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"days_old": 900}, "has expired; run `make up`"),
        ({"days_old": -3}, "is not valid yet; check the clock"),
        ({"host": "10.0.0.5"}, "does not name that host"),
        (None, "NASQ_CA_CERTIFICATE must hold that of its authority"),
    ],
)
def test_a_bad_certificate_is_named_at_once(tls, authority, tmp_path, wrong, cause):
    tls.present(authority.server(**wrong) if wrong else Authority(tmp_path).server())
    assert cause in refusal(lambda: open_ledger(tls.url, authority))
    # The handshake fails before any request, so it does not matter which server has the certificate.
    assert cause in refusal(lambda: try_bucket(f"https://127.0.0.1:{tls.tls_port}", authority))


def test_a_worker_exits_when_either_certificate_is_from_another_authority(tls, tls_s3, tmp_path):
    bucket = {f"NASQ_{name.upper()}": value for name, value in tls_s3.settings("other").items()}
    other = {"NASQ_CA_CERTIFICATE": Authority(tmp_path).line}
    plain = {"NASQ_REDIS_URL": tls.url.replace("rediss", "redis").replace(str(tls.tls_port), str(tls.port))}
    for env, server in ((other, "Redis at"), (bucket | other | plain, "s3://nasq/other at")):
        assert f"the certificate of {server}" in tls.nasq("worker", "--tools=custom", env=env, status=1).err()


def test_a_url_with_the_wrong_scheme_is_named_at_once(tls, tls_s3, s3, authority):
    to_tls = tls.url.replace("rediss", "redis")
    assert "must start with rediss://" in refusal(lambda: open_ledger(to_tls, authority))
    to_plain = tls.url.replace(str(tls.tls_port), str(tls.port))
    assert "must start with redis://" in refusal(lambda: open_ledger(to_plain, authority))
    to_tls = tls_s3.endpoint.replace("https", "http")
    assert "must start with https://" in refusal(lambda: try_bucket(to_tls, authority))
    to_plain = s3.endpoint.replace("http", "https")
    assert "must start with http://" in refusal(lambda: try_bucket(to_plain, authority))


def test_a_certificate_near_its_end_draws_a_warning(tls, authority):
    for days_old, expected in ((700, []), (760, [True])):
        tls.present(authority.server(days_old=days_old))
        with closing(open_ledger(tls.url, authority)) as ledger:
            assert ["expires soon" in warning for warning in ledger.read.warnings()] == expected


def test_the_authority_may_be_pem_and_a_damaged_one_is_refused(tls, authority, monkeypatch):
    monkeypatch.setenv("NASQ_CA_CERTIFICATE", authority.file.read_text())
    with nasq.Client(f"{tls.url}?socket_keepalive=1") as client:
        assert client.jobs() == []
    for damaged in (authority.line[:200], authority.line[:201], "/etc/ca.pem", "ü", "-----BEGIN ü"):
        monkeypatch.setenv("NASQ_CA_CERTIFICATE", damaged)
        with pytest.raises(InputError, match="NASQ_CA_CERTIFICATE is not a whole certificate"):
            nasq.Client(tls.url)


def test_a_job_goes_on_when_a_certificate_that_expired_under_it_is_renewed(tls, authority):
    tls.coordinator()
    worker = tls.worker("only")
    job = tls.client.submit(job_spec(2, 1, args=tls.held(0)))
    running(job, 1)
    tls.present(authority.server(days_old=900))
    tls.redis.client_kill_filter(laddr=f"127.0.0.1:{tls.tls_port}")
    tls.open("search", 0)
    until(lambda: "has expired; run `make up`" in worker.err() and not tls.trial_processes())
    tls.present(authority.server())
    assert job.wait(60).state == "succeeded"
    assert [(trial.state, trial.attempts) for trial in job.trials()] == [("succeeded", 1)] * 2


def test_a_worker_waits_for_a_bucket_whose_certificate_has_expired_since_it_started(tls, tls_s3, authority):
    tls.present(authority.server(days_old=900))
    with closing(Relay(valid := urlsplit(tls_s3.endpoint).port)) as relay:
        endpoint = {"s3_endpoint": f"https://127.0.0.1:{relay.port}"}
        store = open_store(Settings(**tls_s3.settings("renewed") | endpoint))
        store.ensure_id()
        relay.target = tls.tls_port
        with pytest.raises(UnreachableError, match="has expired"):
            store.write("model", b".")
        relay.target = valid
        store.write("model", b".")
