"""A Redis that is full, could lose jobs, or has a wrong certificate."""

import subprocess

import pytest

from tests.harness import PASSWORD, free_port, job_spec, running, until

pytestmark = pytest.mark.system


def test_a_redis_that_could_lose_jobs_is_warned_of(fleet):
    assert fleet.ledger.read.warnings() == []
    coordinator = fleet.start("coordinator", env={"NASQ_LEASE_SECONDS": "1"})
    fleet.wait_until_ready(coordinator)
    fleet.redis.config_set("appendonly", "no", "save", "3600 1", "maxmemory-policy", "allkeys-lru")
    submit = fleet.nasq("submit", fleet.write(job_spec()))
    for process in (submit, fleet.nasq("workers"), fleet.worker("only"), coordinator):
        until(
            lambda process=process: (
                "evicts keys" in process.err() and "keeps nothing on disk" in process.err()
            )
        )
    assert len(submit.out().split()) == 1
    fleet.redis.config_set("maxmemory-policy", "noeviction", "appendonly", "yes")
    fleet.redis.setrange("ballast", 50_000_000, ".")  # beside it, the clients' buffers change little
    fleet.redis.config_set("maxmemory", int(fleet.redis.info("memory")["used_memory"] * 1.1))
    assert ["80% of its maxmemory" in warning for warning in fleet.ledger.read.warnings()] == [True]


def test_workers_and_their_trials_outlast_a_full_redis(hasty):
    services = [hasty.coordinator(), hasty.worker("only", slots=2)]
    other = hasty.client.submit(job_spec(1, job={"tool": "mpi"}))
    until(lambda: hasty.redis.copy("nasq.mpi.cpu:9", "message"))
    job = hasty.client.submit(job_spec(1, args=hasty.held(), train=(1, 1)))
    running(job, 1)
    hasty.redis.config_set("maxmemory", 1)
    hasty.redis.rename("message", "nasq.custom.cpu:9")  # a message that it cannot note as taken
    until(lambda: not hasty.redis.exists("nasq.custom.cpu:9") and "takes no writes" in services[1].err())
    hasty.redis.config_set("maxmemory", 0)
    other.cancel()
    hasty.open("search", 0)
    assert job.wait(60).state == "succeeded"
    assert [trial.attempts for trial in job.trials()] == [1, 1]
    assert [service.poll() for service in services] == [None, None]


def test_rediss_checks_the_certificate_and_its_name(fleet, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=nasq"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    fleet.redis.config_set(
        *(
            "tls-cert-file",
            str(certificate),
            "tls-key-file",
            str(key),
            "tls-auth-clients",
            "no",
            "tls-port",
            port,
        )
    )
    trusting = f"rediss://:{PASSWORD}@127.0.0.1:{port}/1?ssl_ca_certs={certificate}"
    for url in (trusting.partition("?")[0], trusting.replace("127.0.0.1", "localhost")):
        said = fleet.nasq("worker", "--tools=custom", env={"NASQ_REDIS_URL": url}, status=1).err()
        assert "certificate" in said
    fleet.env["NASQ_REDIS_URL"] = trusting
    fleet.coordinator("--no-reconciler")
    fleet.worker("only")
    assert fleet.run(job_spec(1, train=(1, 1))).rounds()[0].closed_by == "chord"
