"""Reproducing a trial from the code that it ran."""

import shutil
import subprocess

import pytest

import nasq
from nasq.worker.attempt.outcome.left_out import first_mentioned
from tests.harness import NASQ, TRIALS, command, job_spec, script


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    shutil.copy(TRIALS / "own_script.py", folder)
    (folder / ".gitignore").write_text("data/\n")
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "first"],
    ):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
    return folder


def test_a_trial_is_reproduced_from_the_code_that_it_ran(ready, project, tmp_path, caplog):
    block = script("own_script.py", "--seed", "{nasq.seed}")
    spec = job_spec(1, space={"clip": [1, 2]}, job=block, code=project)
    job, file = ready.run(spec), project / "own_script.py"
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project, text=True).strip()
    assert (job.summary().git_commit, job.summary().git_dirty) == (commit, False)
    job.resume()
    assert "nothing left to run: it has had its 1 search trials" in caplog.text
    file.write_text((original := file.read_text()).replace("+ noise", "+ 5"))
    ready.client.submit(job.spec).cancel()
    assert f"not what job {job.id} ran" in caplog.text
    job.resume(update=spec.with_trial_count(2))
    job.wait(60)
    first, second = job.trials()
    assert (0 < first.value < 1, second.value, job.summary().git_dirty) == (True, 5, True)

    file.write_text("raise SystemExit(9)")
    for trial in (first, second):
        assert f"score: {trial.value} (as recorded)" in ready.nasq("rerun", job.id, trial.id).out()
    assert job.trials() == [first, second]
    assert (
        f"(commit {commit[:10]})"
        in ready.nasq("download", job.id, tmp_path / "ran", "--code", "--trial", 1).out()
    )
    assert (tmp_path / "ran/own_script.py").read_text() == original
    with pytest.raises(nasq.InputError, match=r"own_script\.py would be overwritten"):
        job.download(project, code=True)
    for each in ready.client.jobs():
        each.wait(60)
        each.delete()
    assert not ready.redis.keys("nasq:code:*") + ready.redis.keys("nasq:job:*")


@pytest.mark.parametrize(
    ("block", "space", "asked", "answer"),
    [
        (script("own_script.py"), {"status": [1]}, "given.status + 41", "(Pdb) 42"),
        ({"args": {"values": [None]}}, {"x": [0]}, "args", "trial = Trial(params={'x': 0}"),
    ],
)
def test_rerun_opens_the_debugger_where_the_trial_has_failed(ready, block, space, asked, answer):
    job = ready.run(job_spec(1, space=space, job=block))
    typing = ["sh", "-c", f'echo "{asked}" | "$@"', "sh", *NASQ]
    process = ready.start("rerun", job.id, 1, "--pdb", program=typing)
    assert process.wait(60) == 1
    assert answer in process.out()


def test_a_missing_file_that_git_ignores_is_explained_and_a_download_stays_behind(ready, project):
    (project / "data").mkdir()
    (project / "data/train.csv").touch()
    reads = command("python", "-c", "open('data/train.csv')", max_attempts=1)
    assert (
        "data/ was not sent with the job's code, since git ignores it"
        in ready.run(job_spec(1, job=reads, code=project)).trial(1).reason
    )

    spec = job_spec(
        1, space={"clip": [1]}, job=script("own_script.py", "--out", "{nasq.output_dir}"), code=project
    )
    ready.run(spec).download(project / "winner")
    assert "Not sent: data/, winner/\n" in ready.nasq("check", ready.write(spec)).out()
    spec.include = ["winner"]
    assert "Not sent: data/\n" in ready.nasq("check", ready.write(spec)).out()


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("No such file or directory: './data/a.csv'", "data/"),
        ("cat: data/a.csv: No such file or directory", "data/"),
        ("Dataset not found at /home/a/work/slot-1/0f/code/data", "data/"),
        ("No module named 'conf.local'", "conf/local.py"),
        ("No such file or directory: '/mnt/data/a.csv'", None),
        ("the data was not found in 'database.db'", None),
    ],
)
def test_only_a_path_in_the_code_folder_counts_as_left_out(text, found):
    assert first_mentioned(["data/", "conf/local.py"], text) == found
