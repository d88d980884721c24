"""Today's nasq with the stores of earlier releases, and with the first one's programs."""

import json
import re
import sys
from contextlib import closing, contextmanager

import pytest
from click.testing import CliRunner

import nasq
from nasq.cli.main import nasq as cli
from nasq.ledger import Ledger, Upgrade
from tests.format_support.dump import encode
from tests.format_support.observe import downloaded, observe
from tests.harness import Fleet, until
from tests.support.old_stores import OldStore, expire_if_the_clock_is_behind, release_folder
from tests.support.rules import assert_follows_the_rules
from tests.support.web import fetch, start_dashboard

pytestmark = pytest.mark.system

STORES = ["1-folder", "1-s3", "2-folder", "2-s3"]
"""The ledger's format, and the kind of artifact store."""
_ENDED = ["succeeded", "failed", "superseded", "restarted", "cancelled"]
ENDED_JOBS = {1: _ENDED, 2: [*_ENDED, "updated", "trimmed"]}
RUNNING_JOBS = {1: ["killed"], 2: ["measured", "killed"]}


def connect(fleet):
    """Return a new client of today's nasq."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(fleet.folder)  # away from any .env
        for name, value in fleet.env.items():
            if name.startswith("NASQ_"):
                patch.setenv(name, value)
        return nasq.Client()


@contextmanager
def opened_store(request, tmp_path_factory):
    ledger_format, kind = request.param.split("-")
    s3 = request.getfixturevalue("s3") if kind == "s3" else None
    with closing(Fleet(tmp_path_factory.mktemp("upgrade"), lease=3, s3=s3)) as fleet:
        store = OldStore(fleet, int(ledger_format), s3)
        Ledger(fleet.url, Upgrade(fleet.connection.settings.backup_folder)).close()
        with connect(fleet) as store.client:
            yield store


def start_workers(fleet):
    """Start workers with the GPUs that the old jobs need."""
    fleet.worker("new-t4", "--gpus=0", "--accelerator=nvidia-tesla-t4", slots=1)
    fleet.worker("new-a100", "--gpus=1,2", "--accelerator=nvidia-a100", slots=3)


@pytest.fixture(params=STORES)
def opened(request, tmp_path_factory):
    """An old store that has been upgraded, with a client. No worker or coordinator runs."""
    with opened_store(request, tmp_path_factory) as store:
        yield store


@pytest.fixture(scope="module", params=STORES)
def finished(request, tmp_path_factory):
    """An old store whose running jobs and resumed job have run to their ends on today's workers."""
    with opened_store(request, tmp_path_factory) as store:
        store.fleet.coordinator()
        # The interrupted trial then runs first, which fixes the top of each round.
        until(lambda: trial_of(store.job("killed"), "search", 7).state == "queued", pause=0.1)
        start_workers(store.fleet)
        store.job("cancelled").resume()
        for name in ["cancelled", *RUNNING_JOBS[store.format]]:
            store.job(name).wait(120)
        yield store


def without_new_fields(seen, expected):
    """Return `seen` without the keys that `expected` lacks, at any depth."""
    if isinstance(seen, dict) and isinstance(expected, dict):
        return {key: without_new_fields(seen[key], expected[key]) for key in seen if key in expected}
    if isinstance(seen, list) and isinstance(expected, list) and len(seen) == len(expected):
        return list(map(without_new_fields, seen, expected))
    return seen


def without_wording(show):
    """Keep only whether a waiting job or trial has a reason. Such reasons are composed, and not stored."""
    waiting = [each for each in show["search_trials"] + show["train_trials"] if each["state"] == "queued"]
    for record in waiting + ([show] if show["active"] else []):
        record["reason"] = bool(record["reason"])
    return show


def without_running_times(show):
    """Leave out the times that grow with the clock while a trial runs."""
    for trial in show["search_trials"] + show["train_trials"]:
        if trial["state"] == "running":
            trial.pop("seconds", None)
            show.pop("usage", None)
    return show


def without_added_sentences(show, expected):
    """Cut a job's reason down to what the release said, since today's nasq may have more to say."""
    if not show["active"] and (show["reason"] or "").startswith(expected["reason"] or ""):
        show["reason"] = expected["reason"]
    return show


def trial_of(job, stage, x):
    [trial] = [trial for trial in job.trials(stage) if trial.params["x"] == x]
    return trial


def model(x, epoch):
    """Return the contents of the model that `format_support/code/model.py` saves."""
    return encode(bytes([0xFF, x, epoch]))


def assert_opens_whole(opened):
    """Assert that today's nasq shows all that the release showed of its jobs."""
    names = ENDED_JOBS[opened.format] + RUNNING_JOBS[opened.format]
    assert [job.name for job in opened.client.jobs()] == names
    assert opened.client.workers() == []
    url = start_dashboard(opened.fleet).url.rstrip("/")
    for name in names:
        show = CliRunner().invoke(cli, ["show", opened.id(name), "--json"], env=opened.fleet.env).stdout
        seen, expected = observe(opened.job(name), show, lambda at: fetch(url + at)[1]), opened.expected[name]
        spec = json.loads(json.dumps(expected["spec"]).replace("requirements_digest", "environment_digest"))
        assert without_new_fields(seen["spec"], spec) == spec, name
        old = without_running_times(without_wording(expected["show"]))
        if name == "updated":  # only the trainings of the newest version count now
            old["agreement"] = {"pairs": 2, "spearman": None}
        shown = without_new_fields(without_wording(seen["show"]), old)
        assert without_added_sentences(shown, old) == old, name
        for id, trial in expected["trials"].items():
            attempts = without_new_fields(seen["trials"][id]["attempts"], trial["attempts"])
            assert seen["trials"][id] | {"attempts": attempts} == trial, f"trial {id} of the {name} job"


def test_an_old_store_opens_whole(opened):
    assert_opens_whole(opened)


def test_a_backup_of_format_2_restores_whole_and_its_running_jobs_finish(hasty):
    store = OldStore(hasty, 2)
    hasty.redis.flushdb()
    said = hasty.nasq("restore", store.fixtures / "backup.gz").out()
    assert "Restored 9 jobs (2 unfinished)" in said
    assert not (hasty.folder / "home" / "backups").exists()
    expire_if_the_clock_is_behind(hasty.redis)
    store.client = hasty.client
    assert_opens_whole(store)
    hasty.coordinator()
    start_workers(hasty)
    for name in RUNNING_JOBS[2]:
        assert store.job(name).wait(120).state == "succeeded"
    assert_follows_the_rules(store.job("killed"), 11)


def test_old_jobs_that_have_ended_are_deleted_without_a_fleet(opened):
    for name in ENDED_JOBS[opened.format]:
        assert opened.files(name)
        opened.job(name).delete()
        assert not opened.fleet.redis.keys(f"nasq:job:{opened.id(name)}*")
        assert not opened.files(name)
    assert [job.name for job in opened.client.jobs()] == RUNNING_JOBS[opened.format]


def test_a_cancelled_old_job_resumes_from_its_checkpoints(finished):
    job = finished.job("cancelled")
    assert job.state == "succeeded", job.reason
    assert_follows_the_rules(job, 4)
    for stage, x, epochs in (("search", 2, 3), ("train", 1, 6)):
        trial = trial_of(job, stage, x)
        assert (trial.state, trial.attempts) == ("succeeded", 3)
        assert job.logs(trial.id).startswith(f"x={x} starts after epoch 2\n")
        assert list(job.steps(trial.id)) == list(range(1, epochs + 1))
    assert downloaded(job, trial_of(job, "train", 1).id) == {"model-0.bin": model(1, 6)}


def test_a_killed_old_job_finishes_by_the_rules(finished):
    job = finished.job("killed")
    assert job.state == "succeeded", job.reason
    assert_follows_the_rules(job, 11)
    assert {trial.state for trial in job.trials()} == {"succeeded"}
    assert {(t.stage, t.accelerator, len(t.workers)) for t in job.trials()} == {
        ("search", "nvidia-tesla-t4", 1),
        ("train", "nvidia-a100", 2),
    }
    assert (job.best().stage, job.best().params) == ("train", {"x": 7})
    before = finished.expected["killed"]["show"]
    for old in before["search_trials"] + before["train_trials"]:
        now = job.trial(old["id"])
        assert now.attempts == old["attempts"] + (old["state"] != "succeeded")
    finished.fleet.assert_nothing_is_held()


def test_a_killed_old_jobs_trials_go_on_from_their_checkpoints(finished):
    job = finished.job("killed")
    search, gang, waiting = trial_of(job, "search", 7), trial_of(job, "train", 1), trial_of(job, "train", 4)
    assert job.logs(search.id) == "x=7 starts after epoch 1\nepoch 2\nepoch 3\n"
    assert list(job.steps(search.id)) == [1, 2, 3]
    assert job.logs(gang.id, rank=0).startswith("x=1 starts after epoch 4\n")
    assert job.logs(gang.id, rank=1).startswith("x=1 starts after epoch 1\n")
    assert downloaded(job, gang.id) == {"model-0.bin": model(1, 6), "model-1.bin": model(1, 6)}
    assert job.logs(waiting.id).startswith("x=4 starts after epoch 3\n")  # inherited from an old search trial
    for trial in (search, gang):
        old_log = finished.expected["killed"]["trials"][str(trial.id)]["logs"]["attempt 1, rank 0"]
        assert job.logs(trial.id, attempt=1) == old_log


def test_a_killed_old_job_keeps_its_measurements_and_its_best_step(finished):
    if "measured" not in finished.expected:
        pytest.skip("format 1 had no measure stage")
    job = finished.job("measured")
    assert job.state == "succeeded", job.reason
    assert_follows_the_rules(job, 3)
    interrupted = trial_of(job, "search", 3)
    assert job.logs(interrupted.id) == "x=3 starts after epoch 1\nepoch 2\n"
    assert [metrics["score"] for metrics in job.steps(interrupted.id).values()] == [6, 3]
    assert (interrupted.attempts, interrupted.value, interrupted.metrics["latency"]) == (2, 6, 5)
    assert [(trial.stage, trial.params["x"]) for trial in job.front()] == [("train", x) for x in (3, 0, 2)]


def test_an_old_job_that_was_updated_goes_on_with_its_newest_code_and_version(finished):
    if "updated" not in finished.expected:
        pytest.skip("format 1 had no versions")
    job = finished.job("updated")
    assert [trial.version for trial in job.trials("train")] == [1, 1, 1, 2, 2, 2, 2]
    again = job.promote(trial_of(job, "search", 1).id)  # its training failed under the first version
    job.wait(120)
    again = job.trial(again.id)
    assert (again.state, again.value, again.version) == ("succeeded", 2, 2)


def test_keep_files_still_keeps_and_discards_an_old_jobs_files(finished):
    job = finished.job("killed")
    search = job.trials("search")
    leaders = sorted(search, key=lambda trial: -trial.value)[:3]
    kept = {trial.id for trial in leaders} | {trial.search_trial for trial in job.trials("train")}
    for trial in search:
        files = {"model-0.bin": model(trial.params["x"], 3)} if trial.id in kept else None
        assert downloaded(job, trial.id) == files

    def trials_with_models():
        return {int(path.split("/")[1]) for path in finished.files("killed") if path.endswith("model-0.bin")}

    displaced = trial_of(job, "search", 6).id  # a leader when the fleet was killed
    assert finished.expected["killed"]["trials"][str(displaced)]["files"]
    assert displaced not in kept
    until(lambda: trials_with_models() == kept | {trial.id for trial in job.trials("train")}, 20, 0.2)


def test_an_old_jobs_finalists_are_confirmed(finished):
    job = finished.job("killed")
    best = job.best()
    assert job.finalists()[0].trials == [best.id]
    job.confirm(2)
    job.wait(120)
    assert [len(each.trials) for each in job.finalists()] == [2] * job.spec.train.max_parallel_trial_count
    assert job.best().search_trial == best.search_trial


def test_old_jobs_that_ran_again_are_deleted_without_a_trace(finished):
    """This empties the shared store, so it must stay the last test that uses `finished`."""
    for name in finished.expected:
        finished.job(name).delete()
        assert not finished.files(name)
    assert finished.client.jobs() == []
    assert not finished.fleet.redis.keys("nasq:job:*") + finished.fleet.redis.keys("nasq:code:*")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder with the first release's files."""
    return release_folder(1, tmp_path_factory)


def write_readme_files(release, folder):
    """Write the Python blocks of the release's README under their names, and its YAML block as job.yaml."""
    readme = (release / "README.md").read_text()
    programs = re.findall(r"```python\n(# (\S+)\n.*?)```", readme, re.DOTALL)
    assert [name for _, name in programs] == ["model.py", "search.py"]
    [job] = re.findall(r"```yaml\n(.*?)```", readme, re.DOTALL)
    for text, name in [*programs, (job, "job.yaml")]:
        (folder / name).write_text(text)


def test_the_releases_readme_program_runs_unchanged(machine, release):
    write_readme_files(release, machine.folder)
    assert "'layers': [" in machine.nasq("search.py", program=[sys.executable]).out()
    assert (machine.folder / "winner" / "model.pkl").exists()
    assert json.loads(machine.nasq("list", "--json").out())[0]["best"]["stage"] == "train"


def test_the_releases_readme_job_file_runs_unchanged(machine, release):
    write_readme_files(release, machine.folder)
    job = json.loads(machine.nasq("run", "job.yaml", "--json").out())
    assert (job["state"], job["completions"], job["best"]["stage"]) == ("succeeded", 10, "train")
    machine.nasq("download", job["id"], "winner")
    assert (machine.folder / "winner" / "model.pkl").exists()


@pytest.mark.parametrize("name", ["custom", "mpi"])
def test_the_releases_example_runs_unchanged(machine, release, name):
    job = json.loads(machine.nasq("run", release / "examples" / f"{name}.yaml", "--json").out())
    best = job["best"]
    assert (job["state"], best["stage"], len(best["workers"])) == ("succeeded", "train", 2)
    assert best["value"] > 0.85  # a straight line gets about half


def test_every_job_file_among_the_releases_examples_is_still_valid(release):
    """Today's examples run in `test_tools.py`. This holds even if those have been edited since."""
    files = sorted((release / "examples").rglob("*.yaml"))
    assert len(files) > 10
    for file in files:
        nasq.NasJobSpec.from_file(file)
