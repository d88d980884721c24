"""A trial's files stay its own and stay usable, whatever its links, permissions and numbers.

The worker and the commands here are bound by file permissions, even if the tests run as root.
"""

import json
import os
import sys
from contextlib import closing

import pytest

import nasq
from nasq.artifacts.layout import AttemptId
from nasq.artifacts.links import AttemptLinks, CopyRule
from tests.artifacts.test_stores import Stored
from tests.harness import NASQ, command, job_spec, running, until

pytestmark = pytest.mark.system


DROPS_CAPABILITIES = """
import ctypes, os, sys
PR_CAPBSET_DROP, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER = 24, 1, 2, 3
for capability in (DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER):
    assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


AS_A_USER = [sys.executable, "-c", DROPS_CAPABILITIES] if os.getuid() == 0 else []


@pytest.fixture(scope="module", params=["folder", "s3"])
def either(request, tmp_path_factory):
    s3 = request.getfixturevalue("s3") if request.param == "s3" else None
    with closing(Stored(tmp_path_factory.mktemp("fleet"), s3, lease=8)) as fleet:
        fleet.coordinator()
        fleet.worker("only", slots=2, inside=AS_A_USER)
        yield fleet


def does(name, **args):
    return {"function": f"linking:{name}", "args": args}


def texts(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "nasq.json"]
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def copy_of_the_job(fleet, job):
    """Return a function that puts the job back to its present state, as a Redis from an older copy does."""

    def keys():
        return [*fleet.redis.keys(f"nasq:job:{job.id}*"), b"nasq:busy"]

    def restore():
        with fleet.redis.pipeline() as atomically:
            atomically.delete(*keys())
            for key, value in copy.items():
                atomically.restore(key, 0, value)
            atomically.execute()

    copy = {key: value for key in keys() if (value := fleet.redis.dump(key))}
    return restore


def test_links_give_what_they_pointed_to_when_the_trial_ended(either, tmp_path):
    with (tmp_path / "data").open("wb") as data:
        data.truncate(100_000_001)
    block = does("to_its_working_folder", shared=str(tmp_path / "shared"), data=data.name)
    spec = job_spec(3, 1, job=block, train=(3, 1, block))
    spec.train.inherit_checkpoints = True
    job = either.run(spec)
    assert (job.state, job.logs(4)) == ("succeeded", "last=search 0 latest=search 0 name=a\n")
    found = texts(job.download(tmp_path / "out", 1))
    assert {path: found[path] for path in found if not path.endswith("name")} == {
        "model": "search 0",
        "run/weights": "search 0",
        "shared": "shared 0",
    }
    assert (found["a/name"], found["a/to-b/name"], len(found)) == ("a", "b", 3 + 4 + 12 * 3)
    assert f"the link to {data.name} is not copied: it has over 100 MB" in job.logs(2)
    assert (job.download(tmp_path / "with-data", 2) / "data").stat().st_size == 100_000_001


def test_a_copy_stays_when_its_links_target_is_not_on_the_next_machine(tmp_path):
    root, scratch = tmp_path / "job" / "1" / "attempt-1", tmp_path / "scratch"
    (root / "checkpoints").mkdir(parents=True)
    scratch.write_text("weights")
    (root / "checkpoints" / "last").symlink_to(scratch)
    AttemptLinks(root).settle(CopyRule(tmp_path / "slot", 0), only_workspace=False)
    scratch.unlink()
    AttemptLinks(root).repair()
    assert (root / "checkpoints" / "last").read_text() == "weights"


def test_links_outlast_a_restart(either, tmp_path):
    job = either.client.submit(job_spec(1, job=does("restarted", gates=str(tmp_path))))
    running(job, 1)
    job.cancel()
    job.wait(60)
    assert texts(job.download(tmp_path / "cancelled", 1)) == {"best": "saved", "model": "1"}
    job.resume()
    assert job.wait(60).state == "succeeded", job.trial(1).reason
    assert (job.logs(1), texts(job.download(tmp_path / "out"))) == ("1\n", {"best": "saved", "model": "2"})


def test_read_only_and_unreadable_files_are_downloaded_and_deleted(either, tmp_path):
    spec = job_spec(7, 1, keep=None, job=does("locked"), train=(7, 1, does("locked")))
    spec.train.inherit_checkpoints = True
    job = either.run(spec)
    assert [trial.reason for trial in job.trials()] == [None] * 8
    until(lambda: {path[0] for path in either.sizes(job) if "weights" in path} == set("345678"))
    assert not list(either.folder.glob("*/work/*/slot-*/*/code-*"))
    assert not list(either.folder.glob("*/work/*/slot-*/attempt-*"))
    job.download(tmp_path / "out")
    (tmp_path / "out/train/read-only/weights").chmod(0o444)
    (tmp_path / "out/train/read-only").chmod(0o555)
    either.nasq("download", job.id, tmp_path / "out", program=[*AS_A_USER, *NASQ])
    assert texts(tmp_path / "out") == {"train/closed/weights": "6", "train/read-only/weights": "6"}
    if not either.s3:  # as a trial leaves it if its worker is killed
        (either.connection.artifacts.root / job.id / "8/attempt-1/output/train").chmod(0)
    either.nasq("delete", job.id, program=[*AS_A_USER, *NASQ])
    assert either.sizes(job) == {}


def test_a_trial_id_that_is_given_out_again_gets_none_of_the_earlier_files(either, tmp_path):
    block = does("tells_what_it_found", gates=str(tmp_path))
    job = either.client.submit(job_spec(2, 1, job=block))
    running(job, 1)
    job.cancel()
    job.wait(60)
    # The same numbers come up for another architecture, while the first one's attempt still writes.
    restore = copy_of_the_job(either, job)
    job.resume()
    until(lambda: "found ['0', '0']" in job.logs(1))
    either.until_saved(job, 1, "of-0")
    restore()
    either.redis.hset(f"nasq:job:{job.id}:trial:1", "params", json.dumps({"x": 7}))
    either.redis.hdel(f"nasq:job:{job.id}:trial:1", "saved")
    for x in (1, 7):
        (tmp_path / f"search-{x}").touch()
    job.resume()
    assert job.wait(60).state == "succeeded"
    until(lambda: not either.trial_processes())
    printed = job.logs(1).partition("nasq: attempt 2 started without the files")[0]
    assert (job.trial(1).attempts, printed) == (2, f"search 7 found [] {'7' * 2000}\n")
    assert texts(job.download(tmp_path / "out", 1)) == {"of-7": "7"}


def test_a_running_trial_keeps_the_files_that_it_saved_after_the_copy(either, tmp_path):
    script = 'echo saved > $NASQ_OUTPUT_DIR/model; until [ -e "$0" ]; do sleep 0.05; done; echo score=1'
    block = command("sh", "-c", script, str(tmp_path / "go"), metric_patterns={"score": r"score=(\d)"})
    job = either.client.submit(job_spec(1, job=block))
    either.until_saved(job, 1, "model")
    either.redis.hdel(f"nasq:job:{job.id}:trial:1", "saved")
    (tmp_path / "go").touch()
    job.wait(60)
    assert texts(job.download(tmp_path / "out")) == {"model": "saved\n"}


def test_a_model_is_kept_if_redis_goes_back_between_its_upload_and_the_result(either, tmp_path):
    rank_0 = "echo saved > $NASQ_OUTPUT_DIR/model; echo score=1"
    script = f'if [ $NASQ_RANK = 0 ]; then {rank_0}; else until [ -e "$0" ]; do sleep 0.05; done; fi'
    patterns = {"score": r"score=(\d)"}
    block = command("sh", "-c", script, str(tmp_path / "go"), metric_patterns=patterns, replicas=2)
    job = either.client.submit(job_spec(1, job=block))
    until(lambda: either.redis.hexists(f"nasq:job:{job.id}:trial:1", "score"))  # rank 0 waits for rank 1
    either.redis.hdel(f"nasq:job:{job.id}:trial:1", "saved", "score")
    (tmp_path / "go").touch()
    job.wait(60)
    assert texts(job.download(tmp_path / "out")) == {"model": "saved\n"}


def test_curves_outlast_a_restart_and_clean_up_and_go_with_their_job(either, tmp_path):
    store = either.connection.artifacts
    job = either.client.submit(job_spec(1, job=does("restarted", gates=str(tmp_path))))
    running(job, 1)
    job.cancel()
    job.wait(60)
    keys = [AttemptId(job.id, 1, 1).curves, AttemptId(job.id, 9, 1).curves]
    for key in keys:
        store.write(key, b"curves")
    job.resume()
    job.wait(60)
    assert set(texts(job.download(tmp_path / "out"))) == {"best", "model"}
    store.discard(job.id, 1)
    assert [store.read(key) for key in keys] == [b"curves"] * 2
    # Redis does not know of that, as when it comes back from a copy in which the trial was a leader.
    with pytest.raises(nasq.NasqError, match=r"cannot find the files of trial 1.*files are gone"):
        job.download(tmp_path / "again")
    job.delete()
    assert either.sizes(job) == {}
