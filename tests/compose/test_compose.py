"""The compose fleet on a real Docker engine, in a project and on ports of its own: `make test-compose`."""

import json
import shutil
import ssl
import subprocess
import sys
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

import pytest
import redis

import nasq
from nasq.settings import load_settings
from tests.compose.stack import Stack
from tests.harness import ROOT, command, job_spec, until
from tests.support.rules import assert_follows_the_rules
from tests.support.web import api, fetch

pytestmark = pytest.mark.timeout(3600)  # the first build downloads TensorFlow

BUDGET = 24


@pytest.fixture(scope="module")
def _stack(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("clone"))
    try:
        stack.run(f"make up PYTHON={sys.executable}")
        yield stack
    finally:
        stack.remove()


@pytest.fixture
def stack(_stack, monkeypatch):
    monkeypatch.chdir(_stack.folder)
    return _stack


def search(budget, **train):
    block = {"tool": "tensorflow", "function": "digits:train"}
    return {
        "code": Path(__file__).with_name("code"),
        "metric": {"name": "accuracy"},
        "space": {"width": [8, 16, 32, 64], "depth": [1, 2, 3], "activation": ["relu", "tanh", "gelu"]},
        "search": {
            "max_trial_count": budget,
            "max_parallel_trial_count": 3,
            "job": block | {"args": {"epochs": 3}},
        },
        "train": {
            "frequency": 8,
            "max_parallel_trial_count": 2,
            "job": block | {"args": {"epochs": 30}} | train,
        },
    }


def test_nothing_answers_without_credentials_or_runs_as_root(stack):
    s3, flower, dashboard = map(stack.url, ("S3", "FLOWER", "DASHBOARD"))
    authority = load_settings().s3_access().authority
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", stack.ports["REDIS"], ssl=True, ssl_ca_data=authority).ping()
    with pytest.raises(redis.ConnectionError):
        redis.Redis("127.0.0.1", stack.ports["REDIS"], password=stack.setting("NASQ_REDIS_PASSWORD")).ping()
    assert "HTTP request to an HTTPS server" in fetch(s3)[1]
    trusting = ssl.create_default_context(cadata=authority)
    for path in ("/nasq", "/nasq/.nasq-store"):
        with closing(HTTPSConnection("127.0.0.1", stack.ports["S3"], context=trusting)) as connection:
            connection.request("GET", path)
            assert connection.getresponse().status == 403
    assert {fetch(f"{dashboard}/{path}")[0] for path in ("", "metrics")} == {401}
    assert {fetch(f"{flower}/{path}")[0] for path in ("", "tasks", "broker", "api/tasks")} == {401}
    containers = stack.containers()
    assert len(containers) == 6
    for container in containers:
        assert container["State"]["Health"]["Status"] == "healthy"
        assert container["Config"]["User"] == "65534:65534"
        assert {to["HostIp"] for port in container["HostConfig"]["PortBindings"].values() for to in port} <= {
            "127.0.0.1"
        }
    assert stack.run(f"{sys.executable} -m nasq workers --json").count('"mpi"') == 1


def test_s3s_grpc_port_wants_a_clients_certificate(stack):
    script = (
        "c=__import__('ssl')._create_unverified_context();c.set_alpn_protocols(['h2']);"
        "c.wrap_socket(__import__('socket').create_connection(('s3',18333),10)).recv(1)"
    )
    with pytest.raises(AssertionError, match="certificate required"):
        stack.run(f"docker compose exec worker python -c {script}")


def test_a_search_outlasts_scaling_a_killed_container_and_a_restart_of_everything(stack, tmp_path):
    with nasq.Client() as client:
        job = client.submit(search(BUDGET))

        def after_more(completions):
            goal = job.summary().completions + completions
            until(lambda: job.summary().completions >= goal, 600, pause=0.5)
            assert job.summary().completions < BUDGET

        def busy_workers():
            return [worker for worker in client.workers() if worker.running]

        after_more(2)
        stack.run("docker compose up -d --scale worker=3")
        until(lambda: len(busy_workers()) == 3, 300, pause=0.5)
        after_more(6)

        trial = until(
            lambda: [t for t in job.trials("train", "running") if 4 <= t.metrics.get("epoch", 0) < 20],
            600,
            pause=0.2,
        )[0]
        [host] = [worker.host for worker in client.workers() if worker.name == trial.worker]
        stack.run(f"docker kill {host}")
        until(lambda: "resuming after epoch" in job.logs(trial.id), 600, pause=0.5)
        assert job.trial(trial.id).worker != trial.worker

        stack.run("docker compose up -d --scale worker=1")
        until(lambda: len(client.workers()) == len(busy_workers()) == 1, 300, pause=0.5)
        after_more(0)
        stack.run("docker compose down")
        stack.run("docker compose up -d --wait")
        after_more(0)

        summary = job.wait(1800)
        assert summary.state == "succeeded", summary.reason
        assert_follows_the_rules(job, BUDGET)
        assert {each.state for each in job.trials()} == {"succeeded"}
        assert len({json.dumps(each.params) for each in job.trials("search")}) == BUDGET
        model = job.download(tmp_path / "winner") / "model.keras"
        print(f"\nAccuracy {summary.best.value:.3f}; attempts {[each.attempts for each in job.trials()]}")
        print(f"Rounds {[(each.after, each.promoted, each.closed_by) for each in job.rounds()]}")

    scored = subprocess.check_output([sys.executable, Path(__file__).with_name("code") / "digits.py", model])
    assert float(scored.split()[-1]) == pytest.approx(summary.best.value, abs=0.005)
    assert summary.best.value > 0.85
    winner = f"{stack.url('DASHBOARD')}/jobs/{job.id}/trials/{summary.best.id}"
    assert "model.keras" in fetch(winner, stack.setting("NASQ_DASHBOARD_AUTH"))[1]
    flower, auth = stack.url("FLOWER"), stack.setting("NASQ_FLOWER_AUTH")
    assert any(
        "succeeded, accuracy=" in (task["result"] or "") for task in api(flower, auth, "tasks").values()
    )


def test_the_demos_model_is_the_same_after_make_down_and_make_up(stack, tmp_path):
    def volumes():
        return set(stack.run("docker volume ls --quiet").split())

    stack.run("docker compose up -d --wait --scale worker=3")
    with nasq.Client() as client:
        job = client.submit(ROOT / "nasq" / "demo" / "digits" / "job.yaml")
        assert job.wait(1800).state == "succeeded"
        assert len({trial.worker for trial in job.trials()}) == 3
        before = (job.download(tmp_path / "before") / "model.keras").read_bytes()
        tasks = {f"{job.id}-{trial.id}" for trial in job.trials()}
    until(lambda: tasks <= set(api(stack.url("FLOWER"), stack.setting("NASQ_FLOWER_AUTH"), "tasks")))
    print(stack.run("docker compose run --rm worker worker --check"))
    kept = volumes()
    stack.run("make down")
    stack.run(f"make up PYTHON={sys.executable}")
    with nasq.Client() as client:
        assert (client.job(job.id).download(tmp_path / "after") / "model.keras").read_bytes() == before
    assert volumes() == kept


def test_mpi_ranks_train_across_two_containers(stack, tmp_path):
    stack.run("docker compose up -d --wait --scale worker=2")
    spec = nasq.NasJobSpec.from_file(ROOT / "examples" / "mpi.yaml")
    with nasq.Client() as client:
        best = (job := client.submit(spec)).wait(600).best
        assert (best.stage, len(set(best.workers))) == ("train", 2), job.reason
        assert (job.download(tmp_path) / "model.npz").exists()


def test_a_worker_joins_from_another_clone_with_the_env_file_alone(stack, tmp_path):
    stack.run("docker compose up -d --scale worker=0")
    other = Stack(tmp_path / "other")
    shutil.copy(stack.folder / ".env", other.folder)
    (other.folder / "datasets").mkdir()
    (other.folder / "datasets" / "rows").write_text("mounted")
    override = {"services": {"worker": {"volumes": ["./datasets:/data:ro"]}}}
    (other.folder / "docker-compose.override.yml").write_text(json.dumps(override))
    script = "git --version && g++ --version && cp /data/rows $NASQ_OUTPUT_DIR && echo score=1"
    block = command("sh", "-c", script, metric_patterns={"score": r"score=(\d)"})
    try:
        assert "This machine can be a worker" in other.run("make join-check")
        other.run("make join")
        with nasq.Client() as client:
            job = client.submit(search(1, args={"epochs": 1}))
            assert job.wait(600).state == "succeeded"
            assert (job.download(tmp_path / "model") / "model.keras").exists()
            job = client.submit(job_spec(1, job=block))
            assert job.wait(600).state == "succeeded", job.reason
            assert (job.download(tmp_path / "data") / "rows").read_text() == "mounted"
    finally:
        other.remove()
