"""A download replaces an earlier one whole, and nothing else."""

import json
from contextlib import closing
from pathlib import Path

import pytest

import nasq
from nasq.checks.code import pack_code
from nasq.settings import load_settings
from tests.harness import NASQ, Fleet, job_spec

MODELS = {
    1: {"config": "1", "shards/a": "1", "shards/b": "1", "extra": "1", "head/w": "1"},
    2: {"config": "2", "weights": "2" * 50_000, "extra/w": "2", "head": "2"},
    3: {"nasq.json": "the trial's"},
}
TRAIN = f"""\
def run(trial):
    for name, text in {MODELS}[trial.params["x"] + 1].items():
        (trial.output_dir / name).parent.mkdir(exist_ok=True)
        (trial.output_dir / name).write_text(text)
    return 1
"""


@pytest.fixture(scope="module", params=["folder", pytest.param("s3", marks=pytest.mark.system)])
def job(request, tmp_path_factory):
    s3 = request.getfixturevalue("s3") if request.param == "s3" else None
    with closing(Fleet(tmp_path_factory.mktemp("fleet"), s3=s3)) as fleet:
        (code := fleet.folder / "code").mkdir()
        (code / "train.py").write_text(TRAIN)
        fleet.worker("w")
        job = fleet.run(job_spec(3, 3, keep=None, job={"function": "train:run"}, code=code))
        job.fleet = fleet
        yield job


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != "nasq.json"]
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_a_download_replaces_the_earlier_one_and_keeps_the_users_files(job):
    assert not contents(job.download(job.download("other", 1), 3)).keys() & MODELS[1].keys()
    out = job.download("out", 1)
    (out / "notes").write_text("mine")
    assert contents(job.download(out, 2)) == MODELS[2] | {"notes": "mine"}
    assert not (out / "shards").exists()
    marker = json.loads((out / "nasq.json").read_text())
    assert (marker["job"], marker["trial"]) == (job.id, 2)
    assert contents(job.download(out, 1)) == MODELS[1] | {"notes": "mine"}


@pytest.mark.parametrize("name", ["weights", "config", "shards/a", "head/mine", "nasq.json"])
def test_a_file_that_the_user_wrote_or_changed_is_never_lost(job, name):
    out = job.download("out", 1)
    (out / name).write_text("mine")
    before = contents(out)
    with pytest.raises(nasq.InputError, match=f"cannot download to out: .*{name}"):
        job.download(out, 2)
    assert (contents(out), (out / name).read_text()) == (before, "mine")


def test_a_users_file_that_equals_the_trials_stays_the_users(job, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "config").write_text("1")
    job.download(out, 1)
    assert contents(job.download(out, 3)) == {"config": "1", "nasq.json.of-trial": "the trial's"}


def test_a_download_that_fails_on_the_way_leaves_the_earlier_one(job, tmp_path):
    out = job.download(tmp_path / "out", 1)
    limited = ["sh", "-c", 'ulimit -f 20; exec "$@"', "sh", *NASQ]
    assert (
        "too large" in job.fleet.nasq("download", job.id, out, "--trial=2", program=limited, status=2).err()
    )
    assert contents(out) == MODELS[1]


@pytest.mark.parametrize("moves", [0, 3, 6, 9])
def test_ctrl_c_while_the_files_change_places_leaves_the_earlier_one(job, monkeypatch, moves):
    out, rename, count = job.download("out", 1), Path.rename, iter(range(99))

    def interrupted(path, to):
        if next(count) == moves:
            raise KeyboardInterrupt
        return rename(path, to)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        job.download(out, 2)
    assert (contents(out), json.loads((out / "nasq.json").read_text())["trial"]) == (MODELS[1], 1)


def test_a_marker_cannot_name_files_outside_its_folder(job, tmp_path):
    out, other = job.download(tmp_path / "out", 1), job.download(tmp_path / "other", 1)
    (out / "link").symlink_to(other)
    marker = json.loads((out / "nasq.json").read_text())
    for path in ("../other/config", str(other / "config"), "link/config"):
        marker["files"][path] = marker["files"]["config"]
    (out / "nasq.json").write_text(json.dumps(marker))
    job.download(out, 2)
    assert contents(other) == MODELS[1]


def test_a_download_is_not_sent_with_a_job_even_when_it_has_been_moved(job, tmp_path):
    (code := tmp_path / "code").mkdir()
    job.download("out", 1).rename(code / "teacher")
    job.download(code, 2)
    (code / "train.py").touch()
    assert pack_code(job_spec(code=code), load_settings()).names() == ["train.py"]
    assert "teacher/shards/a" in pack_code(job_spec(code=code, include="teacher"), load_settings()).names()
