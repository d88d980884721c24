"""Redis servers, users and URLs that redis-py accepts and Celery would not."""

from contextlib import closing
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kombu import Connection
from kombu.utils.url import url_to_parts
from redis import Redis, ResponseError
from redis.connection import parse_url

from nasq.errors import NasqError
from nasq.ledger.redis_checks import risks
from nasq.ledger.url import RedisUrl
from nasq.settings import load_settings
from tests.deployment.test_compose_files import make_env, services
from tests.harness import PASSWORD, free_port, job_spec, redis_server, until
from tests.support.relay import Relay

pytestmark = pytest.mark.system

SERVICES = [("worker", "--tools=custom"), ("coordinator",), ("flower",)]


def refusal(machine, url, *command):
    process = machine.start(*command, env={"NASQ_REDIS_URL": url})
    assert process.wait(30) == 1
    assert "Traceback" not in process.err()
    return process.err()


@pytest.fixture
def cluster(machine):
    """The port of a cluster of one node."""
    port = free_port()
    options = [
        "--port",
        port,
        "--cluster-port",
        free_port(),
        "--bind",
        "127.0.0.1",
        "--cluster-enabled",
        "yes",
    ]
    server = machine.start(*options, program=[redis_server()])
    until(lambda: "Ready to accept" in server.out())
    return port


def test_a_redis_in_cluster_mode_is_refused(machine, cluster):
    for command in [*SERVICES[:2], ("submit", machine.write(job_spec()))]:
        assert "runs in cluster mode" in refusal(machine, f"redis://127.0.0.1:{cluster}", *command)


def test_a_sharded_redis_that_looks_like_one_server_is_refused(machine, cluster):
    with Redis("127.0.0.1", cluster) as node:
        node.execute_command("CLUSTER ADDSLOTSRANGE 0 16383")
        until(lambda: "cluster_state': 'ok" in str(node.execute_command("CLUSTER INFO")))
    with closing(Relay(cluster, lambda data: data.replace(b"_mode:cluster", b"_mode:proxied"))) as proxy:
        assert "is sharded" in refusal(machine, f"redis://127.0.0.1:{proxy.port}", "list")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru"), "evicts keys"),
        (("appendonly", "no", "save", ""), "loses every job when it restarts"),
    ],
)
def test_a_redis_that_would_lose_jobs_takes_no_new_work_and_can_still_be_read(fleet, settings, cause):
    worker = fleet.worker("only")
    trained = fleet.client.submit(job_spec(1, train=(5, 1)))
    until(lambda: trained.trial(1).state == "succeeded")
    worker.terminate()
    worker.wait(30)
    cancelled, paused, waiting = (fleet.client.submit(job_spec()) for _ in range(3))
    cancelled.cancel()
    paused.pause()
    fleet.redis.config_set(*settings)
    for store in (
        lambda: fleet.client.submit(job_spec()),
        cancelled.resume,
        paused.resume,
        lambda: waiting.enqueue({"x": 50}),
        lambda: waiting.update(max_trial_count=9),
        lambda: trained.promote(1),
    ):
        with pytest.raises(NasqError, match=cause):
            store()
    assert len(fleet.client.jobs()) == 4
    fleet.nasq("backup", "saved")
    waiting.cancel()
    cancelled.delete()


def test_a_backup_is_not_restored_into_an_empty_redis_that_evicts(fleet):
    fleet.client.submit(job_spec())
    fleet.nasq("backup", "saved")
    fleet.redis.flushdb()
    fleet.redis.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lfu")
    assert "evicts keys" in refusal(fleet, fleet.url, "restore", "saved")


def test_a_redis_that_evicts_only_keys_that_expire_loses_nothing_and_draws_no_warning(fleet):
    fleet.redis.config_set("maxmemory", "1gb", "maxmemory-policy", "volatile-lru")
    assert fleet.ledger.read.warnings() == []
    fleet.coordinator("--no-reconciler")
    fleet.worker("only", slots=2)
    job = fleet.client.submit(job_spec(2, train=(2, 2, {"args": fleet.held(1)})))
    fleet.open("train", 0)
    until(lambda: job.trials("train", "succeeded") and job.trials("train", "running"))
    expiring = [key for key in fleet.redis.scan_iter() if fleet.redis.ttl(key) > 0]
    assert not [key for key in expiring if not key.startswith(b"celery-task-meta-")]  # nasq reads no result
    fleet.redis.config_set("maxmemory", 1)
    fleet.redis.config_set("maxmemory", 0)
    fleet.open("train", 1)
    assert job.wait(60).state == "succeeded"


@pytest.mark.parametrize(
    "settings", [("maxmemory-policy", "allkeys-lru"), ("appendonly", "no", "save", "3600 1")]
)
def test_a_redis_with_no_memory_limit_or_with_snapshots_takes_jobs_with_a_warning(fleet, settings):
    fleet.redis.config_set(*settings)
    assert "Warning: Redis at" in fleet.nasq("submit", fleet.write(job_spec())).err()


@pytest.mark.parametrize(
    ("rules", "denied"),
    [("~* resetchannels +@all", "PUBLISH"), ("~nasq* &* +@all", "SADD"), ("~* &* +@all -brpop", "BRPOP")],
)
def test_a_user_without_what_celery_needs_is_told_which_rule_to_add(fleet, rules, denied):
    fleet.redis.execute_command(f"ACL SETUSER limited on >secret {rules}")
    url = f"redis://limited:secret@127.0.0.1:{fleet.port}/1"
    for command in SERVICES if denied == "PUBLISH" else SERVICES[:1]:
        said = refusal(fleet, url, *command)
        assert f"does not let this user run {denied}" in said
    if denied == "PUBLISH":
        fleet.redis.execute_command(said.rpartition(": ")[2].replace("NAME", "limited").strip())
        fleet.env["NASQ_REDIS_URL"] = url
        fleet.coordinator("--no-reconciler")
        fleet.worker("only")
        assert fleet.run(job_spec(1, train=(1, 1))).rounds()[0].closed_by == "chord"


def test_a_password_with_a_semicolon_and_a_url_with_options_work(fleet):
    password = "a;b,c+d e&ü"
    fleet.redis.acl_setuser("default", enabled=True, passwords=[f"+{password}"])
    fleet.env["NASQ_REDIS_URL"] = (
        f"{fleet.url.replace(PASSWORD, password)}?socket_timeout=5&decode_responses=1"
    )
    id = fleet.nasq("submit", fleet.write(job_spec(1, train=(1, 1)))).out().strip()
    fleet.coordinator("--no-reconciler")
    fleet.worker("only")
    assert fleet.client.job(id).wait(60).state == "succeeded"


@given(
    st.text(min_size=1),
    st.sampled_from(["redis://me:{}@box:1/2", "unix://me:{}@/run/a;b", "redis://me@box?password={}"]),
)
def test_redis_py_and_celery_read_the_same_password(password, form):
    typed = quote(password, safe="" if "?" in form else ";,+&=:!$'()*")
    address = RedisUrl.parse(form.format(typed))
    ours, celerys = parse_url(address.for_redis), url_to_parts(address.for_celery)
    assert (ours["username"], ours["password"]) == (celerys.username, celerys.password) == ("me", password)
    assert not Connection(address.for_celery).alt


@pytest.mark.parametrize("maxmemory", [0, "1000gb"])
def test_a_warning_comes_while_a_fork_of_redis_still_fits_its_machine(fleet, maxmemory):
    fleet.redis.config_set("maxmemory", maxmemory)
    info = fleet.redis.info()

    def warnings(share):
        return risks(info | {"used_memory": share * info["total_system_memory"]}, "box")

    assert warnings(0.39) == []
    [warning] = warnings(0.41)
    assert "over 40% of its machine's" in warning
    assert warnings(0.45) == [warning]  # the coordinator logs each text once


def test_a_failed_rewrite_of_the_append_only_file_draws_a_warning(fleet):
    (fleet.folder / "appendonlydir" / "appendonly.aof.2.incr.aof").mkdir()  # the file that a rewrite opens
    with pytest.raises(ResponseError):
        fleet.redis.bgrewriteaof()
    assert ["could not rewrite" in warning for warning in fleet.ledger.read.warnings()] == [True]


def test_composes_redis_has_a_memory_limit_only_if_the_env_file_sets_one(tmp_path):
    def limit():
        words = services("docker-compose.yml", tmp_path / ".env")["redis"]["command"]
        return words[words.index("--maxmemory") + 1]

    make_env()
    assert limit() == "0"
    with (tmp_path / ".env").open("a") as env:
        env.write("NASQ_REDIS_MAXMEMORY=4gb\n")
    assert limit() == "4gb"
    assert load_settings().redis_url
