"""One of three real workers is broken, and the job does not pay for it."""

import json
import sys
from contextlib import closing

import pytest

from nasq.artifacts.base import STORE_ID_FILE
from nasq.model.progress import Outcome
from nasq.policies.blame import Blame
from tests.harness import Fleet, job_spec, running, slot_of, tree_of, until
from tests.support.rules import assert_follows_the_rules
from tests.support.stepper import claim, finish, member

pytestmark = pytest.mark.system

NEEDS_DATA = {"function": "weekend:needs_data", "preload": False}


class Boxes(Fleet):
    """Three workers, each with its own data and its own interpreter."""

    def start_all(self):
        self.coordinator()
        for name in ("a", "b", "bad"):
            (self.folder / name).mkdir()
            self.mend(name)
            python = f"--python=custom={self.folder / name / 'python'}"
            self.worker(name, python, slots=2, env={"DATA": str(self.folder / name)})

    def mend(self, name="bad"):
        for stage in ("search", "train"):
            (self.folder / name / stage).touch()
        if not (python := self.folder / name / "python").exists():
            (draft := python.with_name("draft")).write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
            draft.chmod(0o755)
            draft.replace(python)

    def remove(self, *files, worker="bad"):
        for file in files:
            (self.folder / worker / file).unlink()


@pytest.fixture(scope="module")
def _boxes(tmp_path_factory):
    with closing(Boxes(tmp_path_factory.mktemp("boxes"), lease=3)) as fleet:
        fleet.start_all()
        yield fleet


@pytest.fixture
def boxes(_boxes):
    yield _boxes
    for job in _boxes.client.jobs():
        job.cancel()
        job.wait(30)
    for name in ("a", "b", "bad"):
        _boxes.mend(name)


def spec(count=60, **more):
    return job_spec(count, 6, size=5000, job=NEEDS_DATA, train=(10, 5, NEEDS_DATA), **more)


@pytest.mark.parametrize(
    ("missing", "after", "cause"),
    [
        (["search", "train"], 0, "FileNotFoundError"),
        (["search", "train"], 15, "FileNotFoundError"),
        (["python"], 0, "is gone or cannot be run"),
        (["train"], 0, "FileNotFoundError"),
    ],
    ids=["no data", "data lost midway", "no interpreter", "only train trials fail"],
)
def test_every_trial_succeeds_and_show_names_the_worker(boxes, missing, after, cause):
    boxes.remove(*([] if after else missing))
    job = boxes.client.submit(spec())
    if after:
        until(lambda: job.summary().completions >= after)
        boxes.remove(*missing)
    summary = job.wait(120)
    assert {trial.state for trial in job.trials()} == {summary.state} == {"succeeded"}
    assert_follows_the_rules(job, 60)
    assert {fault.worker for fault in summary.worker_faults} == {"bad"}
    [line, *_] = [line for line in boxes.nasq("show", job.id).out().splitlines() if "Worker bad" in line]
    assert cause in line


def test_two_broken_workers_cost_nothing_either(boxes):
    boxes.remove("search", "train")
    boxes.remove("search", "train", worker="b")
    job = boxes.run(spec(20, args={"seconds": 0.3}))
    assert {(trial.state, trial.worker) for trial in job.trials()} == {("succeeded", "a")}


def test_a_barred_worker_says_so_and_gets_trials_again_once_it_is_mended(boxes):
    boxes.remove("search")
    job = boxes.client.submit(job_spec(5000, 6, size=5000, job=NEEDS_DATA, args={"seconds": 0.3}))
    until(lambda: job.summary().worker_faults)
    troubles = {
        worker["name"]: worker["trouble"] for worker in json.loads(boxes.nasq("workers", "--json").out())
    }
    assert troubles["bad"].startswith(f"barred from the search trials of job {job.id}: FileNotFoundError")
    assert troubles["a"] is troubles["b"] is None
    boxes.mend()
    until(lambda: any(trial.worker == "bad" for trial in job.trials(state="succeeded")), 90, pause=0.2)
    assert [fault.barred for fault in job.summary().worker_faults] == [False]
    assert not any(worker.trouble for worker in boxes.client.workers())
    assert not job.trials(state="failed")


def test_code_that_fails_everywhere_ends_its_job_within_20_attempts(boxes):
    job = boxes.run(spec(args={"broken": "all"}))
    assert job.reason.startswith("the first 5 search trials all failed")
    assert sum(trial.attempts for trial in job.trials()) <= 20
    assert not job.summary().worker_faults


def test_an_architecture_that_fails_everywhere_counts_once(boxes):
    job = boxes.run(spec(20, args={"broken": [9]}, failures=2))
    [failed] = job.trials(state="failed")
    assert (job.state, failed.params) == ("succeeded", {"x": 9})
    assert failed.reason.startswith("RuntimeError: x=9 is broken")
    workers = [each.workers[0] for each in boxes.ledger.read.attempts(job.id, failed.id)]
    assert len(workers) == len(set(workers)) > 1
    assert not job.summary().worker_faults
    assert_follows_the_rules(job, 20)


def test_a_job_waits_while_every_interpreter_is_gone(boxes):
    for name in ("a", "b", "bad"):
        boxes.remove("python", worker=name)
    job = boxes.client.submit(job_spec(3, 1, job=NEEDS_DATA | {"max_attempts": 1}))
    until(lambda: "the search stage waits for worker" in (job.reason or ""))
    assert "is gone or cannot be run" in job.reason
    boxes.mend()
    assert job.wait(90).counts["search"]["succeeded"] == 3


def test_a_gang_leaves_out_the_worker_whose_rank_failed(boxes):
    boxes.remove("search")
    job = boxes.run(job_spec(6, 3, job=NEEDS_DATA | {"replicas": 2}, args={"seconds": 0.5}))
    assert {trial.state for trial in job.trials()} == {"succeeded"}
    assert [fault.worker for fault in job.summary().worker_faults] == ["bad"]


def test_a_search_goes_on_while_another_job_fills_the_only_other_worker(hasty):
    hasty.coordinator()
    hasty.worker("busy")
    running(hasty.client.submit(job_spec(1, args=hasty.held())), 1)
    hasty.worker("free", slots=2)
    job = hasty.run(job_spec(6, 1, args={"values": [None, 1, None, None, 4, 5]}))
    assert [(trial.state, trial.attempts) for trial in job.trials()] == [
        ("succeeded", 1) if x in (1, 4, 5) else ("failed", 2) for x in range(6)
    ]


def test_a_failure_just_after_an_outage_of_redis_waits_for_the_other_workers_heartbeats(fleet):
    (fleet.folder / "search").touch()
    bad = fleet.worker("bad", env={"DATA": str(fleet.folder / "gone")})
    fleet.ledger.scheduler.heartbeat(good := member("good"))
    fleet.redis.zadd("nasq:members:expiry", {good.id: 0})  # as the outage leaves it
    job = fleet.client.submit(job_spec(1, job=NEEDS_DATA))
    until(lambda: "attempt 1 starts" in bad.err() and "FileNotFoundError" in job.logs(1))
    fleet.worker("good", env={"DATA": str(fleet.folder)})
    assert job.wait(60).state == "succeeded"


def test_a_failure_is_tried_on_a_worker_whose_bar_has_ended(fleet):
    job = fleet.client.submit(job_spec(2, 2, job=NEEDS_DATA))
    broken = Outcome(cause="worker_broken", reason="no interpreter", blame=Blame("mended", "known"))
    finish(fleet, claim(fleet, job, 1), broken)
    finish(fleet, claim(fleet, job, 1), 1.0)
    key, field = f"nasq:job:{job.id}:histories", "search mended"
    long_ago = {"failed_at": 1, "blamed_at": 1}
    fleet.redis.hset(key, field, json.dumps(json.loads(fleet.redis.hget(key, field)) | long_ago))
    store = fleet.connection.artifacts.ensure_id()
    fleet.ledger.scheduler.heartbeat(member("mended").model_copy(update={"store": store}))
    fleet.worker("bad", env={"DATA": str(fleet.folder / "gone")})
    causes = until(lambda: [each.cause for each in fleet.ledger.read.attempts(job.id, 2) if each.cause])
    assert (causes, job.trial(2).state) == (["trial_error"], "queued")


def test_a_slot_that_replaces_a_killed_one_can_use_s3_after_files_were_deleted(tmp_path, s3):
    with closing(Fleet(tmp_path, lease=3, s3=s3)) as fleet:
        store = "s3-of-this-test"
        s3.bucket.put(f"{fleet.mark}/{STORE_ID_FILE}", store.encode())
        fleet.redis.zadd(f"nasq:discards:{store}", {"0123456789:0": 0})  # the files of a deleted job
        fleet.coordinator()
        fleet.worker("one")
        job = fleet.client.submit(job_spec(1, args=fleet.held()))
        slot_of(tree_of(running(job, 1))[0]).kill()
        fleet.open("search", 0)
        assert job.wait(60).state == "succeeded"
        assert "worker_broken" not in [each.cause for each in fleet.ledger.read.attempts(job.id, 1)]
        until(lambda: not fleet.redis.exists(f"nasq:discards:{store}"))
