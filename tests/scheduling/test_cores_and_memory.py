"""`cpus`, `memory`, and data that a worker declares, on a real fleet."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

import nasq
from nasq.spec.memory import MB
from nasq.worker.host.resources import cores, memory_pool
from tests.harness import SCORE, command, job_spec, running, states, until


@pytest.mark.parametrize("field", ["cpus", "memory"])
def test_the_workers_of_one_machine_share_its_cores_and_memory(ready, field):
    whole = {"cpus": cores(), "memory": memory_pool().size * MB}[field]
    job = ready.client.submit(job_spec(2, job={field: whole}, args=ready.held()))
    running(job, 1)
    assert ready.run(job_spec(1)).state == "succeeded"  # it books none
    assert states(job) == ["running", "queued"]
    assert {"cpus": " core", "memory": " of memory"}[field] in job.trial(2).reason
    ready.open("search", 0, 1)
    assert job.wait(60).state == "succeeded"
    ready.assert_nothing_is_held()
    assert not ready.ledger.read.fleet().pools
    env = json.loads((job.download("best") / "env.json").read_text())
    assert env["OMP_NUM_THREADS"] == {"cpus": str(cores()), "memory": "1"}[field]


def test_a_trial_that_is_larger_than_every_worker_says_so(ready, machine):
    spec = job_spec(1, job={"memory": "60TB"})
    job = ready.client.submit(spec)
    assert "needs a worker with tool custom and 61440 GB of memory, and worker" in until(lambda: job.reason)
    refusal = machine.nasq("run", machine.write(spec), status=2).err()
    assert "search.job.memory: needs 61440 GB of memory, but this machine has" in refusal


@contextmanager
def memory_cgroup(name, limit):
    """Make a cgroup below this process's own, and yield its file of processes."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in paths:
        folder, setting = Path(f"/sys/fs/cgroup/memory{paths['memory']}", name), "memory.limit_in_bytes"
    else:
        folder, setting = Path(f"/sys/fs/cgroup{paths['']}", name), "memory.max"
    try:
        folder.mkdir()
        (folder / setting).write_text(str(limit))
    except OSError as error:
        if folder.exists():
            folder.rmdir()
        pytest.skip(f"cannot limit a cgroup's memory: {error}")
    try:
        yield folder / "cgroup.procs"
    finally:
        until(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def test_a_trial_that_the_kernel_kills_for_memory_says_so(fleet):
    fleet.coordinator()
    with memory_cgroup(f"nasq-{fleet.mark}", 600 * MB) as processes:
        worker = fleet.worker("small", inside=["sh", "-c", f'echo $$ >{processes} && exec "$@"', "sh"])
        try:
            assert fleet.ledger.read.fleet().workers("")[0].memory.size == 600
            job = fleet.run(job_spec(2, 1, job={"function": "telling:eat_memory"}, failures=2))
        finally:
            worker.kill()
    assert job.trial(1).reason.startswith("the kernel killed it, since worker small ran out of main memory")
    assert job.trial(2).reason == "killed by SIGKILL"


def test_data_from_the_worker_needs_a_worker_that_declares_it(fleet, tmp_path):
    (tmp_path / "big, 100%.txt").write_text("score=7")
    fleet.coordinator()
    fleet.worker("without")
    block = command("cat", "{nasq.data.big}", metric_patterns=SCORE)
    spec = job_spec(1, job=block, data={"big": {"from": "worker"}})
    job = fleet.client.submit(spec)
    assert "needs a worker with tool custom and --data big" in job.reason
    fleet.worker("with", "--data=big=big, 100%.txt")
    assert (job.wait(60).best.value, job.best().worker) == (7, "with")
    assert "data: big: 'nowhere' does not exist" in fleet.nasq("worker", "--data=big=nowhere", status=2).err()
    assert "with --data big=PATH" in fleet.nasq("run", fleet.write(spec), status=2).err()


def test_data_in_the_code_folder_is_not_sent_twice_and_a_trial_that_misses_it_is_told(ready, tmp_path):
    for folder in ("code", "big"):
        (tmp_path / folder).mkdir()
    (tmp_path / "big/a.txt").write_text("score=1")
    (tmp_path / "code/photos").symlink_to(tmp_path / "big")
    block = command("cat", "photos/a.txt", metric_patterns=SCORE)
    job = ready.run(job_spec(1, job=block, code=tmp_path / "code", data={"photos": "code/photos"}))
    assert "photos/ was not sent with the job's code, since it is in the job's `data`" in job.trial(1).reason


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("./photos", "data: give each folder or file a name"),
        ({"photos": None}, "data.photos: is empty"),
        ({"my photos": "."}, "is not a name for data"),
        ({"photos": "s3://bucket/photos"}, "not a URL"),
        ({"photos": {"from": "workers"}}, "did you mean"),
        ({"photos": {"from": "worker", "path": "."}}, "give either a path"),
        ({"photos": ["a", "b"]}, "expected a path"),
    ],
)
def test_data_that_is_written_wrongly_is_refused(written, cause):
    with pytest.raises(nasq.InputError, match=cause):
        nasq.NasJobSpec.checked(job_spec().model_dump() | {"data": written})
