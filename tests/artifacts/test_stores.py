"""Trials' files, in a folder and in a real S3 server. With S3, each worker has a home of its own."""

import hashlib
import json
import os
import re
import signal
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

import nasq
from nasq.artifacts.layout import AttemptId
from nasq.model.lease import Lease
from nasq.model.members import Member
from tests.harness import Fleet, command, free_port, is_alive, job_spec, running, until
from tests.support.seaweed import KEYS
from tests.support.web import fetch, start_dashboard

pytestmark = pytest.mark.system

ODD_NAMES = ["spa ce", "q?#%20&+", "ünï/日本", "back\\slash\n", os.fsdecode(b"latin-\xe9"), "n" * 255]


class Stored(Fleet):
    def __init__(self, folder, s3, lease=3):
        self.s3 = s3
        super().__init__(folder, lease=lease, s3=s3)

    def worker(self, name, *options, env=None, **more):
        home = {"NASQ_HOME": str(self.folder / name)} if self.s3 else {}
        return super().worker(name, *options, env=home | (env or {}), **more)

    def sizes(self, job):
        """Of the job's objects or files, by their paths below it."""
        if self.s3:
            return {
                key.split("/", 2)[2]: size for key, size in self.s3.sizes(f"{self.mark}/{job.id}").items()
            }
        root = self.connection.artifacts.root / job.id
        found = {}
        for parent, _, names in os.walk(root):  # unlike `rglob`, it skips a folder that has just been deleted
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    if path.is_file():
                        found[str(path.relative_to(root))] = path.stat().st_size
        return found

    def until_saved(self, job, trial, *names):
        def saved():
            entries = self.connection.artifacts.entries(job.trial(trial).saved)
            return set(names) <= {path.partition("/")[2] for path in entries}

        assert not self.s3 or until(saved)


@pytest.fixture(scope="module", params=["folder", "s3"])
def either(request, tmp_path_factory):
    """One worker and a coordinator, with each kind of store."""
    s3 = request.getfixturevalue("s3") if request.param == "s3" else None
    with closing(Stored(tmp_path_factory.mktemp("fleet"), s3)) as fleet:
        fleet.coordinator()
        fleet.worker("only", slots=2, env={"AWS_ACCESS_KEY_ID": "for-data", "AWS_SESSION_TOKEN": "for-data"})
        yield fleet


@pytest.fixture
def bucketed(tmp_path, s3):
    with closing(Stored(tmp_path, s3)) as fleet:
        yield fleet


def does(name, fleet=None, **more):
    return {"function": f"files:{name}", **({"args": fleet.held()} if fleet else {}), **more}


def test_files_come_back_as_they_were_written_and_go_with_their_job(either, tmp_path):
    job = either.run(job_spec(1, job=does("odd")))
    folder = tmp_path / "out"
    either.nasq("download", job.id, folder)
    assert job.download(folder) == folder  # over the first copy
    assert [(folder / name).read_bytes() for name in ODD_NAMES] == list(map(os.fsencode, ODD_NAMES))
    assert [(folder / name).read_text() for name in ("empty", "outside", "inside")] == [
        "",
        "the best",
        "spa ce",
    ]
    assert (folder / "empty folder").is_dir()
    assert os.access(folder / "run.sh", os.X_OK)
    assert not {"nowhere", "above", "pipe"} & {path.name for path in folder.iterdir()}
    trial = f"{start_dashboard(either).url}/jobs/{job.id}/trials/1"
    links = re.findall(r'href=\\"1(/file\?[^"]+)\\"', fetch(f"{trial}?news=")[1])
    assert sorted(fetch(trial + link)[1] for link in links) == sorted(
        path.read_bytes().decode(errors="replace")
        for path in folder.rglob("*")
        if path.is_file() and path.name != "nasq.json"
    )
    env = json.loads((folder / "env.json").read_text())
    assert env["AWS_ACCESS_KEY_ID"] == "for-data"
    assert not set(KEYS.values()) & set(env.values())
    job.delete()
    assert either.sizes(job) == {}


def test_a_file_of_several_parts_arrives_whole(either, tmp_path):
    job = either.run(job_spec(1, job=does("large", args={"megabytes": 30})))
    assert (
        hashlib.sha256((job.download(tmp_path / "out") / "model").read_bytes()).hexdigest()
        == job.logs(1).strip()
    )


def test_only_leaders_and_promoted_trials_keep_their_files(either, tmp_path):
    job = either.run(job_spec(6, 1, keep=None, job=does("bulky"), train=(2, 1, does("bulky"))))
    by_x = {trial.params["x"]: trial.id for trial in job.trials("search")}  # scores 0 7 4 1 8 5
    kept = {by_x[1], by_x[4], *(trial.id for trial in job.trials("train"))}
    until(lambda: not either.redis.keys("nasq:discards:*"))
    assert {int(path.split("/")[0]) for path in either.sizes(job) if "weights" in path} == kept
    assert len(job.logs(by_x[1])) == 200_014
    assert job.logs(by_x[0]).endswith(
        "136,014 bytes of the log are left out here]\n" + "." * 63_986 + " the end of 0\n"
    )
    with pytest.raises(nasq.NasqError, match=r"were not kept.*search\.keep_files"):
        job.download(tmp_path, by_x[0])


def test_a_train_trial_can_start_from_its_search_trials_checkpoints(either):
    either.open("search", 0)
    either.open("train", 0)
    for inherit, found in ((True, "rank-0-1=search\n"), (False, "\n"), (True, "rank-0-1=search\n")):
        spec = job_spec(1, job=does("checkpointed", either), train=(1, 1, does("checkpointed", either)))
        spec.train.inherit_checkpoints = inherit
        job = either.run(spec)
        assert job.logs(2) == found
    searched = [
        size for path, size in either.sizes(job).items() if path.startswith("1/") and "rank-0-1" in path
    ]
    assert searched == [len("search")]


def test_a_long_log_can_be_followed_whole(either):
    script = "seq 30000; while [ ! -e $0 ]; do sleep 0.05; done; echo score=1"
    block = command("sh", "-c", script, str(either.gates / "go"), metric_patterns={"score": r"score=(\d)"})
    job = either.client.submit(job_spec(1, job=block))
    expected, seen = "".join(f"{number}\n" for number in range(1, 30001)), ""
    for piece in job.follow_logs(1):
        if (seen := seen + piece) == expected:
            (either.gates / "go").touch()
        assert (expected + "score=1\n").startswith(seen)
    assert job.logs(1) == seen == expected + "score=1\n"


def test_checkpoints_follow_a_trial_from_a_killed_worker_and_from_a_drained_one(bucketed, tmp_path):
    bucketed.coordinator()
    killed = bucketed.worker("killed")
    job = bucketed.client.submit(job_spec(1, job=does("checkpointed", bucketed)))
    bucketed.until_saved(job, 1, "rank-0-1")
    killed.kill()
    drained = bucketed.worker("drained")
    running(job, 1, "starts", 2)
    drained.terminate()
    assert drained.wait(30) == 0
    bucketed.open("search", 0)
    bucketed.worker("last")
    assert job.wait(60).state == "succeeded"
    assert [job.logs(1, attempt) for attempt in (2, 3)] == ["rank-0-1=search\n", "rank-0-2=search told=2\n"]
    assert (job.download(tmp_path / "out") / "model-0").read_text() == "3"
    left = sorted(path.rpartition("/")[2].partition("-")[2] for path in bucketed.sizes(job))
    assert left == ["manifest.json", "model-0", "rank-0-3", "told"]
    assert not list((tmp_path / "last").glob("work/*/slot-*/attempt-*"))


def test_a_torn_checkpoint_a_link_and_a_memory_map_give_no_stale_file(bucketed, tmp_path):
    drained = bucketed.worker("drained")
    job = bucketed.client.submit(job_spec(1, job=does("awkward", bucketed)))
    bucketed.until_saved(job, 1, "best")
    (bucketed.gates / "rewrite").touch()
    running(job, 1)
    drained.terminate()
    bucketed.worker("heir")
    bucketed.until_saved(job, 1, "mapped")
    (bucketed.gates / "finish").touch()
    job.wait(60)
    folder = job.download(tmp_path / "out")
    assert [job.logs(1), (folder / "link").read_text(), (folder / "mapped").read_text()] == [
        "whole\n",
        "better",
        "1111",
    ]


def test_the_files_of_a_gangs_ranks_are_merged(bucketed, tmp_path):
    bucketed.coordinator()
    workers = {name: bucketed.worker(name) for name in "ab"}
    job = bucketed.client.submit(job_spec(1, job=does("checkpointed", bucketed, replicas=2)))
    bucketed.until_saved(job, 1, "rank-0-1", "rank-1-1")
    workers[job.trial(1).workers[0]].kill()
    bucketed.worker("c")
    running(job, 1, "starts", 2)
    bucketed.open("search", 0)
    assert job.wait(60).state == "succeeded"
    assert {job.logs(1, rank=rank) for rank in (0, 1)} == {"rank-0-1=search rank-1-1=search told=1\n"}
    assert sorted(bucketed.connection.artifacts.entries(job.trial(1).saved)) == [
        *("checkpoints/rank-0-2", "checkpoints/rank-1-2", "checkpoints/told"),
        *("output/model-0", "output/model-1"),
    ]


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_a_stale_attempt_cannot_overwrite_a_newer_one(request, tmp_path, store):
    with closing(Stored(tmp_path, request.getfixturevalue("s3") if store == "s3" else None)) as fleet:
        fleet.coordinator()
        frozen = fleet.worker("frozen")
        job = fleet.client.submit(job_spec(1, job=does("stale", fleet)))
        pid = int(running(job, 1, "starts").metrics["pid"])
        [guard] = [each.ppid() for each in fleet.trial_processes() if each.pid == pid]
        os.killpg(frozen.pid, signal.SIGSTOP)
        os.kill(guard, signal.SIGSTOP)
        (fleet.gates / "attempt-2").touch()
        fleet.worker("heir")
        assert job.wait(60).best.value == 2
        (fleet.gates / "attempt-1").touch()
        until(lambda: not is_alive(pid))
        os.kill(guard, signal.SIGCONT)
        os.killpg(frozen.pid, signal.SIGCONT)
        until(lambda: "search trial 1: succeeded" in frozen.err())
        assert ((job.download(tmp_path / "out") / "model").read_text(), job.best().value) == ("2", 2)


def test_only_the_holder_of_the_lease_can_save(fleet):
    job, ledger = fleet.client.submit(job_spec(1)), fleet.ledger
    worker = Member(id="w", name="w", host="h", fleet="", slots=1, tools=["custom"], lease_seconds=0)
    keys = [f"{AttemptId(job.id, 1, number).folder}/rank-0/1-manifest.json" for number in (1, 2)]
    first = ledger.worker.claim(job.id, 1, 0, worker, "first")[0]
    assert ledger.worker.save(first, keys[0])
    ledger.coordinator.expire(job.id, 1)
    second = ledger.worker.claim(job.id, 1, 0, worker, "second")[0]
    assert isinstance(second, Lease)
    assert [manifest.key for manifest in second.files.saved] == keys[:1]
    assert ledger.worker.save(second, keys[1])
    assert not ledger.worker.save(first, keys[0])
    assert job.trial(1).saved == keys[1:]
    for late in (keys[1].replace("1-m", "10-m"), keys[1].replace("1-m", "9-m")):
        ledger.worker.save(second, late)
    assert job.trial(1).saved == [keys[1].replace("1-m", "10-m")]


@contextmanager
def job_that_waits_for_s3(fleet):
    """Its only trial has ended, and cannot upload its model until the block ends."""
    fleet.coordinator()
    fleet.worker("only")
    job = fleet.client.submit(job_spec(1, job=does("saves_at_its_gate", fleet)))
    running(job, 1)
    with fleet.s3.killed():
        fleet.open("search", 0)
        waits = f"trial 1 waits to move its files: cannot reach s3://nasq/{fleet.mark}"
        until(lambda: waits in (job.reason or ""))
        yield job


def test_a_result_waits_for_s3_to_come_back_and_says_so(bucketed, tmp_path):
    with job_that_waits_for_s3(bucketed) as job:
        assert "Connection refused" in job.trial(1).reason
    best = job.wait(60).best
    assert (best.attempts, best.reason, job.reason) == (1, None, None)
    assert (job.download(tmp_path / "out") / "model").stat().st_size == 100_000


def test_a_preempted_trial_waits_for_s3_to_come_back(bucketed):
    with job_that_waits_for_s3(bucketed) as job:
        urgent = bucketed.client.submit(job_spec(1, priority=1))
        until(lambda: bucketed.redis.scard("nasq:preempted"))
        expiry = partial(bucketed.redis.zscore, f"nasq:job:{job.id}:leases", 1)
        two_seconds_later = expiry() + 2000  # renewals tell the worker of the preemption
        until(lambda: (expiry() or two_seconds_later) >= two_seconds_later)
    assert urgent.wait(60).state == "succeeded"
    assert job.wait(60).best.attempts == 1


def test_a_rank_waits_for_s3_to_come_back_after_its_preempted_gang_has_begun_to_leave(bucketed):
    bucketed.coordinator()
    bucketed.worker("only", slots=2)
    job = bucketed.client.submit(job_spec(1, job=does("rank_0_saves_when_stopped", bucketed, replicas=2)))
    running(job, 1)
    with bucketed.s3.killed():
        bucketed.client.submit(job_spec(1, priority=1, job={"replicas": 2}))
        allocations = f"nasq:job:{job.id}:trial:1:allocations"
        until(lambda: bucketed.redis.zcard(allocations) < 2)
        expiry = partial(bucketed.redis.zscore, allocations, 0)
        two_seconds_later = (expiry() or 0) + 2000  # renewals tell rank 0 that the other has left
        until(lambda: (expiry() or two_seconds_later) >= two_seconds_later)
    best = job.wait(90).best
    assert (best.attempts, best.value) == (2, 1)


def test_the_stores_aws_keys_are_kept_from_trials_and_a_client_is_told_to_use_the_bucket(fleet, s3, tmp_path):
    env = {**KEYS, "AWS_ENDPOINT_URL": s3.endpoint, "NASQ_ARTIFACTS": f"s3://nasq/{fleet.mark}"}
    fleet.worker("aws", env=env)
    job = fleet.run(job_spec(1))
    with pytest.raises(nasq.NasqError, match="set NASQ_ARTIFACTS to the bucket that worker aws writes to"):
        job.download(tmp_path / "out")
    with pytest.raises(nasq.InputError, match="has its files in S3"):
        job.delete()
    fleet.nasq("download", job.id, "out", env=env)
    assert not set(KEYS) & set(json.loads((tmp_path / "out" / "env.json").read_text()))


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"NASQ_S3_SECRET_KEY": "wrong"}, 1, "refused the keys (SignatureDoesNotMatch)"),
        ({"NASQ_S3_SECRET_KEY": ""}, 2, "needs NASQ_S3_ACCESS_KEY and NASQ_S3_SECRET_KEY"),
        ({"NASQ_S3_ENDPOINT": "http://127.0.0.1:PORT"}, 1, "cannot reach s3://nasq/"),
        ({"NASQ_S3_ENDPOINT": "localhost:8333"}, 2, "NASQ_S3_ENDPOINT: expected http://HOST:PORT"),
        ({"NASQ_ARTIFACTS": "~no-such-user/x"}, 2, "NASQ_ARTIFACTS: ~no-such-user/x names the home of an"),
        ({"NASQ_ARTIFACTS": "s3://nasq/../up"}, 2, "NASQ_ARTIFACTS: expected a folder, s3://BUCKET"),
    ],
)
def test_a_worker_that_cannot_use_its_bucket_says_why(bucketed, changes, status, message):
    env = {name: value.replace("PORT", str(free_port())) for name, value in changes.items()}
    said = bucketed.nasq("worker", "--tools=custom", env=env, status=status).err()
    assert message in said
    assert said.count("\n") == 1
    assert KEYS["AWS_SECRET_ACCESS_KEY"] not in said


def test_the_embedded_fleet_leaves_another_fleets_bucket_alone(machine):
    theirs = {"NASQ_ARTIFACTS": "s3://nasq", "NASQ_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
    job = json.loads(machine.nasq("run", machine.write(job_spec(1)), "--json", env=theirs).out())
    machine.nasq("download", "--local", job["id"], "out", env=theirs)
    assert (machine.folder / "out" / "env.json").exists()
