"""A ledger that was restored beside its live fleet leaves that fleet's files alone."""

from contextlib import closing

import pytest

from tests.harness import Fleet, job_spec, running, until

TRAIN = """\
import pathlib, time

def run(trial):
    (trial.output_dir / "model").write_text(str(trial.params))
    trial.report(waiting=1)
    while trial.params["x"] >= 3 and not pathlib.Path(trial.args["gates"], "open").exists():
        time.sleep(0.01)
    return trial.params["x"]
"""


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.system)])
def live(request, tmp_path):
    s3 = request.getfixturevalue("s3") if request.param == "s3" else None
    (tmp_path / "live" / "code").mkdir(parents=True)
    (tmp_path / "live" / "code" / "train.py").write_text(TRAIN)
    with closing(Fleet(tmp_path / "live", lease=4, s3=s3)) as fleet:
        fleet.env.setdefault("NASQ_ARTIFACTS", str(fleet.folder / "home" / "artifacts"))
        fleet.process = fleet.worker("live")
        yield fleet


@pytest.fixture
def spare(live, tmp_path):
    """Another Redis, whose commands have the live fleet's artifact store."""
    (tmp_path / "spare").mkdir()
    with closing(Fleet(tmp_path / "spare", lease=4)) as fleet:
        fleet.env |= {name: value for name, value in live.env.items() if "ARTIFACTS" in name or "S3" in name}
        yield fleet


def search(live, count):
    block = {"function": "train:run", "args": {"gates": str(live.gates)}}
    return live.client.submit(job_spec(count, count, keep=None, job=block, code=live.folder / "code"))


def back_up(live):
    live.nasq("backup", "ledger.gz")
    return live.folder / "ledger.gz"


def has_model(live, job, trial):
    return live.start("download", job.id, "out", "--trial", trial).wait(60) == 0


def has_files(live, job):
    store = live.connection.artifacts
    if live.connection.settings.uses_s3:
        return bool(store.bucket.sizes(job.id))
    return (store.root / job.id).exists()


def test_deleting_a_job_from_the_embedded_copy_keeps_the_fleets_files(live):
    job = search(live, 1)
    job.wait(60)
    no_fleet = {"NASQ_REDIS_URL": None}
    live.nasq("restore", back_up(live), "--local", env=no_fleet)
    said = live.nasq("delete", job.id, "--local", env=no_fleet).err()
    assert has_model(live, job, 1)
    assert "belong to the ledger that was backed up" in said


def test_a_copy_keeps_the_files_of_a_job_that_ran_only_after_the_backup(fleet):
    job = fleet.client.submit(job_spec(1, keep=None))
    file = back_up(fleet)
    fleet.worker("first")
    job.wait(60)
    fleet.nasq("restore", file, "--local")
    fleet.nasq("delete", job.id, "--local")
    assert has_files(fleet, job)


@pytest.mark.system
def test_a_copy_with_workers_neither_runs_in_nor_cleans_up_the_fleets_store(live, spare, tmp_path):
    job = search(live, 6)
    running(job, 4)
    file = back_up(live)
    job.cancel()
    job.wait(60)
    spare.coordinator()
    same_store = spare.worker("same")
    assert "--take-over" in spare.nasq("restore", file).out()
    copy = spare.client.job(job.id)
    assert copy.state == "cancelled"
    assert "belong to the ledger that was backed up" in spare.nasq("resume", job.id, status=2).err()

    (live.gates / "open").touch()
    same_store.terminate()
    same_store.wait(60)
    own = {"NASQ_ARTIFACTS": str(tmp_path / "own")}
    spare.nasq("store", "--move", env=own)
    own_store = spare.worker("own", env=own)
    spare.nasq("resume", job.id, env=own)
    assert copy.wait(60).state == "succeeded"  # better trials have come, so 1 to 3 are discarded
    spare.nasq("delete", job.id, env=own)
    until(lambda: not (tmp_path / "own" / job.id).exists())

    own_store.terminate()
    own_store.wait(60)
    spare.nasq("store", "--move")
    spare.worker("back")
    spare.run(job_spec(2))
    until(lambda: not spare.redis.keys("nasq:discards:*"))
    assert all(has_model(live, job, trial) for trial in (1, 2, 3))


@pytest.mark.system
def test_a_worker_refuses_a_trial_whose_files_are_another_ledgers(live, spare):
    job = search(live, 4)
    running(job, 4)
    file = back_up(live)
    job.cancel()
    job.wait(60)
    spare.nasq("restore", file)
    spare.client.job(job.id).resume()  # this client has another store, and no worker has joined yet
    spare.worker("same")
    copy = spare.client.job(job.id)
    until(lambda: "belong to the ledger that was backed up" in (copy.trial(4).reason or ""))


def test_a_restore_into_the_fleets_own_redis_can_delete(live):
    job = search(live, 1)
    job.wait(60)
    file = back_up(live)
    for process in (live.process, live.server):
        process.terminate()
        process.wait(60)
    (live.folder / "appendonlydir").rename(live.folder / "lost")
    live.start_redis()
    assert "--take-over" not in live.nasq("restore", file).out()
    job.delete()
    assert not has_files(live, job)


@pytest.mark.system
@pytest.mark.parametrize("at_once", [True, False])
def test_a_redis_that_replaces_the_fleets_takes_the_files_over(live, spare, at_once):
    job = search(live, 1)
    job.wait(60)
    spare.nasq("restore", back_up(live), *["--take-over"] * at_once)
    if not at_once:
        assert "Jobs whose files belong to another ledger: 1" in spare.nasq("store").out()
        spare.nasq("store", "--take-over")
    spare.nasq("delete", job.id)
    assert not has_files(live, job)
