"""The compose fleet on a real Docker engine, in a project and on ports of its own: `make test-compose`."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import redis

import nasq
from tests.harness import ROOT, free_port, until
from tests.rules import assert_follows_the_rules
from tests.web import api, fetch

pytestmark = pytest.mark.timeout(3600)  # the first build downloads TensorFlow

SOURCES = (
    ".dockerignore Makefile README.md constraints.txt docker-compose.yml pyproject.toml nasq scripts workers"
)
BUDGET = 24


class Stack:
    """A copy of the repository, so that its `.env` is the test's own."""

    def __init__(self, folder):
        self.folder = folder
        for name in SOURCES.split():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
        self.ports = {name: free_port() for name in ("REDIS", "S3", "FLOWER", "DASHBOARD")}
        lines = [f"NASQ_{name}_PORT={port}" for name, port in self.ports.items()]
        (folder / ".env").write_text("\n".join([*lines, "NASQ_LEASE_SECONDS=10"]))
        self.project = f"nasq-test-{secrets.token_hex(3)}"

    def run(self, command, project=""):
        print(f"\n$ {command}", end="", flush=True)
        env = os.environ | {"COMPOSE_PROJECT_NAME": self.project + project}
        done = subprocess.run(command.split(), cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def url(self, service):
        return f"http://127.0.0.1:{self.ports[service]}"

    def setting(self, name):
        return dict(line.split("=", 1) for line in (self.folder / ".env").read_text().splitlines())[name]

    def containers(self):
        return json.loads(
            self.run("docker inspect " + " ".join(self.run("docker compose ps --quiet").split()))
        )


@pytest.fixture(scope="module")
def _stack(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("clone"))
    try:
        stack.run(f"make up PYTHON={sys.executable}")
        yield stack
    finally:
        stack.run("docker compose down --volumes --rmi local")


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
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", stack.ports["REDIS"]).ping()
    s3, flower, dashboard = map(stack.url, ("S3", "FLOWER", "DASHBOARD"))
    assert {fetch(f"{dashboard}/{path}")[0] for path in ("", "metrics")} == {401}
    assert {fetch(f"{s3}/{path}")[0] for path in ("nasq", "nasq/.nasq-store")} == {403}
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


def test_a_worker_joins_from_another_project_with_the_env_file_alone(stack, tmp_path):
    stack.run("docker compose up -d --scale worker=0")
    try:
        stack.run("make join", project="-joined")
        with nasq.Client() as client:
            job = client.submit(search(1, args={"epochs": 1}))
            assert job.wait(600).state == "succeeded"
            assert (job.download(tmp_path) / "model.keras").exists()
    finally:
        stack.run(
            "docker compose --env-file .env --file workers/compose.yml down --rmi local", project="-joined"
        )
