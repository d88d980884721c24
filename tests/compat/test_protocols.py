"""Programs that were written for Vertex AI and Batch AI, run from imported files."""

import json
import shutil
from contextlib import closing

import pytest

from nasq.compat.vertex.trial import Vertex
from nasq.worker.attempt.capture.capture import Capture
from tests.harness import TRIALS, Fleet, command, job_spec
from tests.support.foreign import batch_job, nas_job, pool, saved
from tests.support.reports import reader

pytestmark = pytest.mark.system

RANKS = """
import os, sys
from mpi4py import MPI

total = MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)
prepared = open(os.environ["AZ_BATCHAI_JOB_TEMP"] + "/prepared").read().strip()
hosts = open(os.environ["AZ_BATCHAI_MPI_HOST_FILE"]).read().strip()
open(f"{sys.argv[1]}/rank-{sys.argv[2]}", "w").write(f"{total} {prepared} {hosts} {sys.argv[3]}")
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        fleet.coordinator("--no-reconciler")
        fleet.worker("only", slots=2, tools="custom,mpi,tensorflow")
        yield fleet
        fleet.assert_nothing_is_held()


def run(fleet, tmp_path, document, *options):
    (tmp_path / "job.yaml").write_text(fleet.nasq("import", tmp_path / saved(document), *options).out())
    job = fleet.run(tmp_path / "job.yaml")
    assert job.state == "succeeded", job.reason
    return job, job.download(tmp_path / "out")


def test_a_vertex_trainer_completes_both_stages_and_a_later_job_resumes_it(served, tmp_path):
    shutil.copy(TRIALS / "vertex_trainer.py", tmp_path)
    document = nas_job(pool(150), pool(150), pool(150))
    job, out = run(served, tmp_path, document, "--command", "python vertex_trainer.py")
    assert [(t.state, t.value) for t in job.trials()] == [
        ("succeeded", 16.002),
        ("succeeded", 32.002),
        ("infeasible", None),
        ("succeeded", 32.15),
    ]
    assert job.steps(1)[20] == {"top_1": 16.002, "model_flops": 2.5, "latency": 7}
    assert job.logs(4) == ""
    assert (out / "model" / "saved_model.pb").read_text() == "width 32"
    envs = [json.loads((out / f"workerpool{pool}-0.json").read_text()) for pool in range(3)]
    configs = [json.loads(env["TF_CONFIG"]) for env in envs]
    assert [config["task"]["type"] for config in configs] == ["chief", "worker", "ps"]
    assert len({host for config in configs for hosts in config["cluster"].values() for host in hosts}) == 3
    assert envs[0]["SET"] == "/data/4 $(ROOT)"
    assert "TF_CONFIG" not in json.loads(
        (job.download(tmp_path / "first", 2) / "workerpool0-0.json").read_text()
    )

    document["nasJobSpec"] |= {"searchSpaceSpec": None, "resumeNasJobId": "1234"}
    resumed = served.nasq("import", tmp_path / saved(document), "--warm-start", job.id)
    assert "command: [python, vertex_trainer.py, --epochs=2]" in resumed.out()
    assert "Note: labels: left out" in resumed.err()


def test_a_report_that_is_caught_half_rewritten_loses_and_repeats_nothing(tmp_path):
    def lines(*steps):
        return "".join(
            json.dumps({"global_step": str(n), "acc": f"0.{n}", "timestamp": n}) + "\n" for n in steps
        )

    metrics, file = (
        reader("acc", translate_report=Vertex().translate_report),
        tmp_path / "metrics",
    )
    with closing(Capture(metrics, tmp_path / "log", file)) as capture:
        seen = []
        for text in (lines(1, 2), "", lines(1, 2, 3)[:70], lines(1, 2, 3), lines(2, 3, 4)):
            file.write_text(text)
            capture.read_reports()
            seen.append((metrics.value, [step for step, _ in metrics.reports.take_new_points()]))
    assert seen == [(0.2, [1, 2]), (0.2, []), (0.2, []), (0.3, [3]), (0.4, [4])]
    assert metrics.complaints == []


def test_a_batch_mpi_job_runs_with_two_ranks(served, tmp_path):
    (tmp_path / "my scripts").mkdir()
    (tmp_path / "my scripts" / "ranks.py").write_text(RANKS)
    line = "python $AZ_BATCHAI_INPUT_CODE/ranks.py $AZ_BATCHAI_OUTPUT_MODEL"
    line += " $AZ_BATCHAI_TASK_INDEX $AZ_BATCHAI_INPUT_MODE"
    document = batch_job(
        customMpiSettings={"commandLine": line},
        jobPreparation={"commandLine": 'cd "$AZ_BATCHAI_JOB_TEMP"; echo ready > prepared'},
        inputDirectories=[
            {"id": "CODE", "path": "$AZ_BATCHAI_JOB_MOUNT_ROOT/my scripts"},
            {"id": "MODE", "path": "$MODE"},
        ],
        outputDirectories=[
            {"id": "MODEL", "pathPrefix": "$AZ_BATCHAI_MOUNT_ROOT/out", "pathSuffix": "Models"}
        ],
        environmentVariables=[{"name": "MODE", "value": "a; $(b)"}],
    )
    job, out = run(served, tmp_path, document)
    assert job.best().workers == ["only", "only"]
    for rank in range(2):
        assert (out / "MODEL" / "Models" / f"rank-{rank}").read_text() == "3 ready 127.0.0.1 slots=2 a; $(b)"


def test_each_task_of_a_batch_tensorflow_job_gets_its_own_arguments(served, tmp_path):
    (tmp_path / "task.py").write_text(
        "import os, pathlib, sys, time\n"
        "out = pathlib.Path(os.environ['AZ_BATCHAI_OUTPUT_LOG'])\n"
        "with open(out / 'tasks', 'a') as file: file.write(' '.join(sys.argv[1:]) + '\\n')\n"
        "while sys.argv[1] != 'master' or (out / 'tasks').read_text().count('\\n') < 3: time.sleep(0.02)\n"
    )
    hosts = "$AZ_BATCHAI_TASK_INDEX $AZ_BATCHAI_PS_HOSTS,$AZ_BATCHAI_WORKER_HOSTS"
    settings = {
        f"{role}CommandLineArgs": f"{role} {hosts}" for role in ("master", "worker", "parameterServer")
    }
    document = batch_job(
        tensorFlowSettings={"pythonScriptFilePath": "task.py", **settings}, outputDirectories=[{"id": "LOG"}]
    )
    _, out = run(served, tmp_path, document)
    tasks = sorted(line.split() for line in (out / "LOG" / "tasks").read_text().splitlines())
    assert [task[:2] for task in tasks] == [["master", "0"], ["parameterServer", "0"], ["worker", "1"]]
    assert len({host for task in tasks for host in task[2].split(",")}) == 3


def test_a_preparation_that_fails_is_named_and_nothing_runs_after_it(served):
    block = command("echo", "ran", prepare=["sh", "-c", "echo no network; exit 4"], protocol="batchai")
    job = served.run(job_spec(1, job=block))
    assert job.trial(1).reason == "prepare: exited with status 4; its output ends: no network"
    assert job.logs(1) == "no network\n"
