"""All machines of a job install the same versions, and each job gets those of its own time."""

import json
import shutil

import pytest

from tests.harness import running, until
from tests.support.packages import Index, Repository, needing, served, start_machine, values

TRAIN = {"function": "uses:run", "requirements": "requirements.txt"}


@pytest.fixture
def index(tmp_path):
    return Index(tmp_path / "index").publish("sample", 1)


def ledger_text(fleet):
    return "".join(fleet.redis.get(key).decode() for key in fleet.redis.keys("nasq:job:*:packages"))


def test_a_job_keeps_its_versions_on_a_later_machine_while_a_new_job_gets_new_ones(hasty, tmp_path, index):
    hasty.coordinator()
    start_machine(hasty, "first", index.url, "--slots=1")
    gate, files = tmp_path / "gate", {"requirements.txt": "sample"}
    old = hasty.client.submit(needing(tmp_path / "code", files, 2, args={"gate": str(gate)}))
    running(old, 1)
    index.publish("sample", 2)
    start_machine(hasty, "later", index.url)
    until(lambda: old.trial(2).state == "succeeded")
    new = hasty.client.submit(needing(tmp_path / "code", files))
    assert (old.trial(2).value, values(new)) == (1, [2])
    gate.touch()
    assert values(old) == [1, 1]

    old.resume(3, needing(tmp_path / "code", files | {"notes.py": ""}, 3, args={"gate": str(gate)}))
    assert values(old) == [1, 1, 1]
    laptop = {"NASQ_HOME": str(tmp_path / "laptop"), "UV_DEFAULT_INDEX": index.url}
    assert "score: 1.0 (as recorded)" in hasty.nasq("rerun", old.id, 2, env=laptop).out()

    old.resume(4, needing(tmp_path / "code", {"requirements.txt": "sample>0"}, 4, args={"gate": str(gate)}))
    assert values(old) == [1, 1, 1, 2]
    for job in (old, new):
        job.delete()
    assert not hasty.redis.keys("nasq:job:*")


def test_machines_that_build_at_once_and_would_choose_differently_agree(hasty, tmp_path, index):
    hasty.coordinator()
    index.publish("sample", 2)
    start_machine(hasty, "a", index.url, "--slots=1")
    start_machine(hasty, "b", index.url, "--slots=1", env={"UV_RESOLUTION": "lowest"})
    gate = tmp_path / "gate"
    job = hasty.client.submit(
        needing(tmp_path / "code", {"requirements.txt": "sample"}, 2, args={"gate": str(gate)})
    )
    until(lambda: job.trial(2).state == "succeeded")
    gate.touch()
    assert values(job) in ([1, 1], [2, 2])
    assert job.trial(1).worker != job.trial(2).worker


def test_a_machine_without_the_stages_versions_gets_none_of_its_trials_but_may_run_another_stage(
    hasty, tmp_path, index
):
    hasty.coordinator()
    start_machine(hasty, "box", Index(tmp_path / "newer").publish("sample", 2).url, "--slots=1")
    gate = tmp_path / "gate"
    spec = needing(
        tmp_path / "code",
        {"requirements.txt": "sample"},
        2,
        args={"gate": str(gate)},
        train=(2, 1, TRAIN | {"labels": "device"}),
    )
    job = hasty.client.submit(spec)
    running(job, 1)
    start_machine(hasty, "device", index.url, "--label=device")

    def troubles():
        return "".join(each.trouble or "" for each in hasty.client.workers())

    until(lambda: troubles() or job.trial(2).attempts)
    assert "sample==2" in troubles()
    assert "the stage's other machines" in troubles()
    gate.touch()
    assert values(job) == [2, 2, 1]


def test_a_later_stage_has_the_searchs_versions_and_commits_and_no_password_is_stored(hasty, tmp_path):
    hasty.coordinator()
    index = Index(tmp_path / "www/index").publish("extra", 1)
    extras = "optional-dependencies = {more = ['extra']}"
    repository = Repository(tmp_path / "www/sample").commit(10, extras)
    trial = "import extra, sample\ndef run(trial): return sample.VERSION + extra.VERSION"
    with served(tmp_path / "www", "hunter2") as address:
        listed = f"-i http://me:${{TOKEN}}@{address}/index\nsample[more] @ git+http://me:${{TOKEN}}@{address}/sample/.git@main"
        files = {"requirements.txt": listed, "uses.py": trial}
        unused = Index(tmp_path / "unused").url
        start_machine(hasty, "searcher", unused, env={"TOKEN": "hunter2"})
        job = hasty.client.submit(needing(tmp_path / "code", files, train=(1, 1, TRAIN | {"labels": "big"})))
        until(lambda: job.trial(1).state == "succeeded" or job.state == "failed")
        index.publish("extra", 2)
        repository.commit(20, extras)
        start_machine(hasty, "trainer", unused, "--label=big", "--reserved", env={"TOKEN": "hunter2"})
        assert values(job) == [11, 11]
        assert "extra" in ledger_text(hasty)
        assert "hunter2" not in ledger_text(hasty)
        assert values(hasty.client.submit(needing(tmp_path / "code", files))) == [22]


def test_a_second_job_starts_from_the_cache_while_the_index_is_down(hasty, tmp_path, index):
    hasty.coordinator()
    spec = needing(tmp_path / "code", {"requirements.txt": "sample"})
    with served(index.folder) as address:
        worker = start_machine(hasty, "box", f"http://{address}")
        assert values(hasty.client.submit(spec)) == [1]
    assert values(hasty.client.submit(spec)) == [1]
    assert worker.err().count("Installing ") == 1


@pytest.mark.system
def test_a_backup_has_the_versions(hasty, tmp_path, index):
    hasty.coordinator()
    worker = start_machine(hasty, "box", index.url)
    job = hasty.client.submit(needing(tmp_path / "code", {"requirements.txt": "sample"}))
    assert values(job) == [1]
    hasty.nasq("backup", "copy")
    worker.terminate()
    worker.wait(60)
    shutil.rmtree(tmp_path / "box")
    job.delete()
    index.publish("sample", 2)
    hasty.nasq("restore", "copy")
    start_machine(hasty, "box", index.url)
    job.resume(2)
    assert values(job) == [1, 1]


def test_a_job_stored_by_an_earlier_release_runs_and_an_update_that_changes_nothing_is_no_new_version(
    hasty, tmp_path, index
):
    hasty.coordinator()
    job = hasty.client.submit(needing(tmp_path / "code", {"requirements.txt": "sample"}, train=(1, 1, TRAIN)))
    job.cancel()
    for stage in ("search", "train"):  # there, all stages and jobs with one file had one digest
        own = json.loads(hasty.redis.get(f"nasq:job:{job.id}:spec"))[stage]["job"][
            "environment_digest"
        ].encode()
        spec, fields = f"nasq:job:{job.id}:spec", f"nasq:job:{job.id}"
        hasty.redis.set(spec, hasty.redis.get(spec).replace(own, b"0" * 16))
        hasty.redis.hset(fields, "stages", hasty.redis.hget(fields, "stages").replace(own, b"0" * 16))
    job.resume()
    start_machine(hasty, "box", index.url)
    assert values(job) == [1, 1]
    index.publish("sample", 2)
    job.resume(2, needing(tmp_path / "code", {"requirements.txt": "sample"}, 2, train=(1, 1, TRAIN)))
    assert set(values(job)) == {1}
    assert {trial.version for trial in job.trials()} == {1}
