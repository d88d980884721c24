"""Workers and clients on S3 servers that answer as Amazon's and Google's do."""

import os
import sys
from contextlib import closing

import psutil
import pytest

from nasq.artifacts import open_store
from nasq.settings import Settings
from tests.harness import Fleet, job_spec, until
from tests.support.s3_proxy import S3Proxy

pytestmark = pytest.mark.system


@pytest.fixture
def proxy(s3):
    with closing(S3Proxy(s3)) as proxy:
        yield proxy


@pytest.fixture
def proxied(tmp_path, s3, proxy):
    with closing(Fleet(tmp_path, lease=3, s3=s3)) as fleet:
        fleet.env["NASQ_S3_ENDPOINT"] = proxy.endpoint
        yield fleet


def test_a_finished_trial_keeps_its_result_and_files_through_temporary_errors(proxied, proxy, tmp_path):
    known = [
        (400, "RequestTimeout"),
        (400, "ExpiredToken"),
        (409, "OperationAborted"),
        (403, "RequestTimeTooSkewed"),
    ]
    errors = [*known * 3, (400, "NobodyKnowsThisOne")]
    proxied.worker("only")
    proxy.fault = lambda method, path: errors.pop(0) if errors and method == "PUT" else None
    job = proxied.run(job_spec(1))
    assert (job.trial(1).state, job.trial(1).attempts, errors) == ("succeeded", 1, [])
    assert (job.download(tmp_path / "out") / "env.json").exists()


def test_a_store_that_refuses_every_write_is_named_and_costs_the_job_nothing(proxied, proxy):
    proxied.coordinator()
    proxied.worker("only")
    proxy.fault = lambda method, path: (501, "NotImplemented") if method == "PUT" else None
    job = proxied.client.submit(job_spec(1))
    until(lambda: "answered NotImplemented: this server does not support the request" in (job.reason or ""))
    proxy.fault = lambda method, path: None
    assert job.wait(60).state == "succeeded"


def test_a_job_is_deleted_without_bulk_requests_and_not_from_a_bucket_that_is_missing(proxied, proxy, s3):
    proxied.worker("only")
    job = proxied.run(job_spec(2))
    proxy.fault = lambda method, path: (404, "NoSuchBucket")
    assert "NoSuchBucket; create the bucket" in proxied.nasq("delete", job.id, status=1).err()

    def as_google(method, path):  # another process has just deleted the logs
        return (
            (400, "InvalidArgument")
            if method == "POST"
            else (404, "NoSuchKey")
            if path.endswith(".log")
            else None
        )

    proxy.fault = as_google
    proxied.nasq("delete", job.id)
    assert [key for key in s3.sizes(proxied.mark) if not key.endswith(".log")] == [
        f"{proxied.mark}/.nasq-store"
    ]


@pytest.mark.parametrize(
    ("is_denied", "advice"),
    [
        (lambda method, path: method == "DELETE" or "?delete" in path, "delete; grant s3:DeleteObject"),
        (
            lambda method, path: method == "GET" and "probe-" not in path.partition("?")[0],
            "list; grant s3:ListBucket",
        ),
    ],
)
def test_a_worker_names_the_permission_that_its_keys_lack(proxied, proxy, is_denied, advice):
    proxy.fault = lambda method, path: (403, "AccessDenied") if is_denied(method, path) else None
    worker = proxied.start("worker", "--tools=custom")
    assert worker.wait(30) == 1
    assert f"does not let these keys {advice}" in worker.err()
    assert advice in proxied.nasq("worker", "--check", "--tools=custom", status=1).out()


def test_aws_variables_that_are_meant_for_another_store_change_nothing(proxied, tmp_path):
    env = {f"AWS_{name}": "true" for name in ("VIRTUAL_HOSTED_STYLE_REQUEST", "SKIP_SIGNATURE", "S3_EXPRESS")}
    env |= {f"AWS_{name}": "" for name in ("REGION", "DEFAULT_REGION", "CONDITIONAL_PUT", "UNSIGNED_PAYLOAD")}
    proxied.worker("only", env=env)
    proxied.nasq("download", proxied.run(job_spec(1)).id, "out", env=env)
    assert (tmp_path / "out" / "env.json").exists()
    said = proxied.nasq("worker", "--tools=custom", env={"AWS_CHECKSUM_ALGORITHM": "crc"}, status=2).err()
    assert 'an AWS_* environment variable has a bad value: "crc" is not a valid checksum' in said


def test_a_worker_tries_its_bucket_in_no_fork_of_itself(s3, monkeypatch):
    """macOS aborts a fork that checks a certificate, unless it has started another program."""
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("it forked"))
    store = open_store(Settings(**s3.settings("no-fork")))
    assert store.ensure_id() == store.read(".nasq-store").decode()


def test_on_macos_a_worker_starts_again_with_the_variable_that_its_slots_need(fleet):
    variable = "OBJC_DISABLE_INITIALIZE_FORK_SAFETY"
    as_on_macos = """
import sys, nasq.cli.fleet, nasq.cli.main, types
nasq.cli.fleet.sys = types.SimpleNamespace(**vars(sys) | {"platform": "darwin"})
nasq.cli.main.main()
"""
    worker = fleet.start("worker", "--tools=custom", program=[sys.executable, "-c", as_on_macos])
    fleet.wait_until_ready(worker)
    assert psutil.Process(worker.pid).environ().get(variable) == "YES"  # as it was when the program started
    assert fleet.run(job_spec(1)).state == "succeeded"
    assert variable not in psutil.Process(fleet.worker("on-linux").pid).environ()
