"""Jobs with `requirements`, which the real uv installs from wheels that the tests make."""

import os
import time

import pytest

from nasq.job_code.packing import pack
from nasq.job_code.requirements import read_requirements
from nasq.policies.eviction import KEPT_SECONDS, MOST_UNUSED, to_evict
from tests.harness import TRIALS, job_spec, until
from tests.support import packages

TRIAL = """
import importlib.util, scripted, sample

def run(trial):
    scripted.run(trial)
    return {"score": sample.VERSION, "sees_the_workers": importlib.util.find_spec("celery") is not None}
"""
BACKEND = """
import os, shutil, time

def build_wheel(folder, *others, **more):
    while not os.path.exists(os.environ["GATE"]):
        open(os.environ["GATE"] + "-reached", "w").close()
        time.sleep(0.01)
    shutil.copy(os.environ["UV_FIND_LINKS"] + "/sample-1-py3-none-any.whl", folder)
    return "sample-1-py3-none-any.whl"
"""


@pytest.fixture
def index(tmp_path):
    """A worker's settings for uv, with which it finds `sample` 1 and 2, and an empty `chainer`."""
    folder = tmp_path / "wheels"
    packages.write(
        folder, dict(packages.wheel(*each) for each in [("sample", 1), ("sample", 2), ("chainer", 1)])
    )
    return {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(folder), "UV_CONFIG_FILE": no_index(tmp_path)}


def no_index(folder):
    (folder / "uv.toml").write_text("no-index = true")
    return str(folder / "uv.toml")


def needing(folder, files, count=1, block=None, **more):
    scripted = {"uses.py": TRIAL, "scripted.py": (TRIALS / "scripted.py").read_text()}
    return packages.needing(folder, files | scripted, count, block, **more)


def test_two_versions_run_side_by_side_and_each_is_built_once_on_a_machine(hasty, tmp_path, index):
    hasty.coordinator()
    workers = [hasty.worker(name, slots=4, tools="custom,chainer", env=index) for name in "ab"]
    project = "[project]\nname = 'mine'\nversion = '1'\ndependencies = ['sample==2', 'chainer']"
    specs = [
        needing(
            tmp_path / "one", {"requirements.txt": "sample==1\r\n".encode("utf-16")}, 4, args=hasty.held()
        ),
        needing(tmp_path / "two", {"pyproject.toml": project}, 4, {"tool": "chainer"}, args=hasty.held()),
    ]
    jobs = list(map(hasty.client.submit, specs))
    until(lambda: sum(trial.metrics.get("waiting", 0) for job in jobs for trial in job.trials()) == 8)
    hasty.open("search", *range(4))
    for version, job in enumerate(jobs, 1):
        job.wait(60)
        assert {(t.value, t.metrics["sees_the_workers"], t.attempts) for t in job.trials()} == {
            (version, 0, 1)
        }
    (tmp_path / "one/notes.md").write_text("Other code, and the same requirements.")
    assert hasty.run(specs[0]).best().value == 1
    assert "score: 1.0 (as recorded)" in hasty.nasq("rerun", jobs[0].id, 1).out()
    assert sum(worker.err().count("Installing ") for worker in workers) == 2

    until(lambda: not any(worker.assets for worker in hasty.ledger.read.fleet().live))
    old, recent = hasty.folder.glob("home/environments/*/nasq-ready")
    os.utime(old, (time.time() - KEPT_SECONDS,) * 2)
    until(lambda: not old.parent.exists())
    assert recent.exists()


def test_a_build_holds_no_slot_or_gpu_and_one_machines_failure_is_its_own(hasty, tmp_path, index):
    hasty.coordinator()
    gate, system = (
        tmp_path / "gate",
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']",
    )
    hasty.worker("good", "--gpus=0", env=index | {"GATE": str(gate)})
    elsewhere = {"NASQ_HOME": str(tmp_path / "elsewhere"), "NASQ_ARTIFACTS": str(tmp_path / "home/artifacts")}
    bad = hasty.worker("bad", "--gpus=1", env=index | elsewhere)
    files = {"requirements.txt": "./own", "own/pyproject.toml": system, "own/backend.py": BACKEND}
    job = hasty.client.submit(needing(tmp_path / "code", files, 2, {"gpus": 1}))
    until(
        lambda: (
            "KeyError: 'GATE'" in (hasty.client.workers()[0].trouble or "")
            and (tmp_path / "gate-reached").exists()
        )
    )
    assert job.reason == "the search stage waits for worker good to install its requirements"
    assert {trial.worker for trial in hasty.run(job_spec(6, job={"gpus": 1})).trials()} == {"good", "bad"}
    gate.touch()
    assert job.wait(60).state == "succeeded"
    assert {(trial.worker, trial.attempts) for trial in job.trials()} == {("good", 1)}
    assert bad.err().count("Cannot install") == 1


def test_a_build_that_fails_everywhere_fails_the_job_in_uvs_words_and_spends_nothing(
    machine, tmp_path, index
):
    spec = needing(tmp_path / "code", {"requirements.txt": "sample==3"}, 2, {"tool": "chainer"}, name="mine")
    said = machine.nasq("run", machine.write(spec), "--json", env=index, status=1).out()
    assert said.count('"attempts": 0') == 2
    assert "search.job.requirements: worker" in said
    assert "No solution found" in said
    (tmp_path / "code/requirements.txt").write_text("sample==2")
    assert (
        "cannot run chainer"
        in machine.nasq("resume", "mine", "--update", "job.json", env=index, status=1).err()
    )
    (tmp_path / "code/requirements.txt").write_text("sample==2\nchainer")
    assert "search 2/2, best 2" in machine.nasq("resume", "mine", "--update", "job.json", env=index).out()


@pytest.mark.parametrize(
    ("changed", "matters"),
    [
        ("env/base.txt", True),
        ("env/pins.txt", True),
        ("own/a.py", True),
        ("a.whl", True),
        ("uses.py", False),
        ("notes.txt", False),
    ],
)
def test_an_environment_depends_on_the_files_that_its_requirements_name(tmp_path, changed, matters):
    files = {
        "env/all.txt": "-r base.txt  # see notes.txt\n./own[extra]\nb @ file:a.whl",
        "env/base.txt": "-cpins.txt",
    }
    needing(tmp_path / "code", files | dict.fromkeys(["env/pins.txt", "own/a.py", "a.whl", "notes.txt"], ""))
    before = read_requirements(pack(tmp_path / "code"), "env/all.txt").digest
    with (tmp_path / "code" / changed).open("a") as file:
        file.write("\n# changed")
    assert (read_requirements(pack(tmp_path / "code"), "env/all.txt").digest != before) == matters


PROJECT = "[project]\nname = 'mine'\nversion = '1'\ndependencies = ['own']\n"


@pytest.mark.parametrize(
    ("files", "matters"),
    [
        ({"r.txt": "own @ lib"}, True),
        ({"r.txt": "--editable=lib[extra]"}, True),
        ({"r.txt": "-flib"}, True),
        ({"r.txt": "own @ file:///${PROJECT_ROOT}/lib"}, True),
        ({"r.txt": "./own", "own/setup.py": "setup(package_dir={'': '../lib'})"}, True),
        ({"r.txt": "own", "uv.toml": "find-links = ['lib']"}, True),
        ({"pyproject.toml": PROJECT + "[tool.uv.sources]\nown = [{path = 'lib', marker = 'x'}]"}, True),
        ({"pyproject.toml": PROJECT + "[tool.uv.sources]\nown = {workspace = true}"}, True),
        ({"r.txt": "lib\nlib>1 ; os_name == 'nt'\n-r r.txt"}, False),
        ({"pyproject.toml": PROJECT + "[tool.uv.build-backend]\nmodule-root = 'lib'"}, False),
    ],
)
def test_a_folder_counts_however_it_is_named_and_only_then(tmp_path, files, matters):
    digests = set()
    for text in "ab":
        packages.write(tmp_path / "code", files | {"lib/a.py": text})
        requirements = read_requirements(pack(tmp_path / "code"), next(iter(files)))
        assert not requirements.mistakes
        digests.add(requirements.digest)
    assert (len(digests) == 2) == matters


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("requirement.txt", "did you mean 'requirements.txt'"),
        ("env.yml", "conda's"),
        ("local.txt", "git ignores it"),
    ],
)
def test_requirements_that_workers_could_not_read_are_refused(tmp_path, path, message):
    needing(
        tmp_path / "code", {"requirements.txt": "", "env.yml": "", "local.txt": "", ".gitignore": "local.txt"}
    )
    [mistake] = read_requirements(pack(tmp_path / "code"), path).mistakes
    assert message in mistake


def test_the_oldest_unused_environments_go_first_and_all_if_the_disk_is_low():
    ages = {number: number * 60 for number in range(MOST_UNUSED + 2)}
    assert to_evict(ages, disk_is_low=False) == [MOST_UNUSED, MOST_UNUSED + 1]
    assert to_evict(ages, disk_is_low=True) == list(ages)
