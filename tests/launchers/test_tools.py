"""The examples, on the real frameworks: on one machine, and across two hosts with no ssh."""

import json
import sys
from contextlib import closing, suppress

import psutil
import pytest

import nasq
from tests.harness import ROOT, Fleet, job_spec, running, until
from tests.support.examples import example, train

pytestmark = pytest.mark.system

TOOLS = "custom,tensorflow,horovod,mpi"


@pytest.fixture(scope="module")
def equipped(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        fleet.coordinator("--no-reconciler")
        for name in ("one", "two"):
            fleet.worker(name, tools=TOOLS)
        yield fleet


def test_a_job_searches_with_tensorflow_and_trains_its_top_two_with_horovod(equipped, tmp_path):
    job = train(equipped, example("horovod"))
    assert [trial.queue for trial in job.trials()] == ["nasq.tensorflow.cpu"] * 2 + ["nasq.horovod.cpu"] * 2
    assert (job.download(tmp_path) / "model.keras").exists()


def test_horovod_also_trains_with_one_replica(equipped):
    spec = example("horovod", quick_search=True)
    spec.train.job.replicas = 1
    assert train(equipped, spec).best().stage == "train"


def test_mpi_trains_with_a_correct_all_reduce(equipped):
    job = train(equipped, example("mpi"))
    assert "The ranks' numbers add up to 1" in job.logs(3, rank=1)


def test_a_custom_trial_trains_through_its_peers_addresses(equipped):
    assert train(equipped, example("custom")).best().stage == "train"


def test_tensorflow_trains_on_a_multi_worker_cluster(equipped):
    assert train(equipped, example("tensorflow", quick_search=True)).best().stage == "train"


def test_tensorflow_trains_with_a_parameter_server_that_ends_with_the_chief(equipped):
    job = train(equipped, example("parameter-server", quick_search=True))
    assert "The workers made 300 steps on /job:ps/" in job.logs(2)


def test_a_server_that_dies_fails_the_trial_by_name(equipped):
    block = {"tool": "tensorflow", "replicas": 2, "parameter_servers": 2}
    job = equipped.client.submit(job_spec(1, job=block, args=equipped.held()))
    running(job, 1)

    def all_five_tasks():  # the chief may report before rank 1 has started its servers
        found = {}
        for process in equipped.trial_processes():
            with suppress(psutil.Error, KeyError):  # TensorFlow's import starts short-lived programs
                if "nasq.guard.main" in process.parent().cmdline():
                    task = json.loads(process.environ()["TF_CONFIG"])["task"]
                    found[task["type"], task["index"]] = process
        return len(found) == 5 and found

    until(all_five_tasks)["ps", 1].kill()
    job.wait(60)
    assert job.trial(1).reason.startswith(
        f"rank 1 on {job.trial(1).workers[1]}: server ps 1: killed by SIGKILL"
    )
    equipped.assert_nothing_is_held()


@pytest.mark.parametrize("name", ["tensorflow", "horovod", "mpi"])
def test_ranks_train_together_across_two_hosts(hosts, name):
    hosts.coordinator("--no-reconciler")
    for host in "ab":
        hosts.worker(host, tools=TOOLS)
    job = train(hosts, example(name, quick_search=True))
    workers = job.trial(2).workers
    assert sorted(workers) == ["a", "b"]
    logs = hosts.folder.glob("home/artifacts/*/2/*/*.log")
    assert sorted(log.name for log in logs) == ["rank-0.log", "rank-1.log"]


def test_a_worker_serves_the_tools_that_it_can_really_run_and_says_why(fleet, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "tensorflow.py").write_text("raise OSError('libcudart.so.12: no such file')")
    (tmp_path / "site" / "torch.py").touch()
    said = fleet.worker("picky", tools=None, env={"PYTHONPATH": str(tmp_path / "site")}).err()
    assert fleet.client.workers()[0].tools == ["custom", "horovod", "mpi", "pytorch"]
    assert f"Serving horovod with {sys.executable}; ranks meet through Gloo" in said
    assert f"Serving mpi with {sys.executable}; ranks meet through MPICH" in said
    assert f"Not serving cntk: {sys.executable} cannot import cntk" in said
    assert "cannot import tensorflow: libcudart.so.12: no such file" in said


def test_every_tool_has_a_recipe_and_a_valid_example():
    examples = [nasq.NasJobSpec.from_file(file) for file in ROOT.glob("examples/*.yaml")]
    tools = {"caffe", "caffe2", "chainer", "cntk", "horovod", "mpi", "pytorch", "tensorflow"}
    assert {spec.train.job.tool for spec in examples if spec.train} == tools | {"custom"}
    assert tools <= {recipe.stem for recipe in ROOT.glob("workers/tools/*.sh")}
