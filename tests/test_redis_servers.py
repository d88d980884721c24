"""Redis servers, users and URLs that redis-py accepts and Celery would not."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kombu import Connection
from kombu.utils.url import url_to_parts
from redis import ResponseError
from redis.connection import parse_url

from nasq.ledger.redis_checks import risks
from nasq.ledger.url import RedisUrl
from nasq.settings import load_settings
from tests.harness import PASSWORD, free_port, job_spec, redis_server, until
from tests.test_compose_files import make_env, services

pytestmark = pytest.mark.system

SERVICES = [("worker", "--tools=custom"), ("coordinator",), ("flower",)]


def refusal(machine, url, *command):
    process = machine.start(*command, env={"NASQ_REDIS_URL": url})
    assert process.wait(30) == 1
    assert "Traceback" not in process.err()
    return process.err()


def test_a_redis_in_cluster_mode_is_refused(machine):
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
    for command in [*SERVICES[:2], ("submit", machine.write(job_spec()))]:
        assert "runs in cluster mode" in refusal(machine, f"redis://127.0.0.1:{port}", *command)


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
