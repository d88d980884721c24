"""What a requirements file or a `pyproject.toml` means: its paths, its indexes and its lock."""

import subprocess
from contextlib import closing

import pytest
from uv import find_uv_bin

import nasq
from tests.harness import Fleet
from tests.support.packages import (
    Index,
    Repository,
    needing,
    served,
    source,
    start_machine,
    values,
    wheel,
    write,
)

PROJECT = "[project]\nname = 'mine'\nversion = '1'\n"


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """One worker, whose own index has `sample` 1 and 2, and `other` 1."""
    with closing(Fleet(tmp_path_factory.mktemp("box"), lease=3)) as fleet:
        fleet.index = (
            Index(fleet.folder / "index").publish("sample", 1).publish("sample", 2).publish("other", 1)
        )
        fleet.coordinator()
        fleet.env["UV_PYTHON_DOWNLOADS"] = "never"
        start_machine(fleet, "box", fleet.index.url)
        yield fleet


def value(box, folder, files):
    [only] = values(box.client.submit(needing(folder, files)))
    return only


def wheel_in(folder, number):
    name, content = wheel("sample", 9, value=number)
    return {f"{folder}/{name}": content}


def lock(folder, index, text):
    """Return the files of a project that `uv lock` has locked."""
    write(folder, {"pyproject.toml": text})
    command = [find_uv_bin(), "lock", "--quiet", "--no-cache", "--no-config", f"--default-index={index}"]
    subprocess.run(command, cwd=folder, check=True)
    return {name: (folder / name).read_text() for name in ("pyproject.toml", "uv.lock")}


@pytest.mark.parametrize(
    ("listed", "package"),
    [
        ("-e lib", lambda number: source("lib", number)),
        ("--find-links wheels\nsample==9", lambda number: wheel_in("wheels", number)),
    ],
)
def test_a_job_runs_its_own_local_package_and_not_an_earlier_jobs(box, tmp_path, listed, package):
    for number in (11, 12):
        assert value(box, tmp_path / "code", {"requirements.txt": listed, **package(number)}) == number


def test_a_new_deadline_or_log_beside_a_local_package_is_no_new_version(box, tmp_path):
    files = {"requirements.txt": "-e .", **source(".", 11)}
    job_file = "metric: {name: score}\nsearch: {job: {}}\n"
    job = box.client.submit(needing(tmp_path / "code", files | {"job.yaml": job_file, "run.log": "1"}))
    job.wait(60)
    later = files | {"job.yaml": job_file + "deadline: 2h\n", "run.log": "12"}
    job.resume(2, needing(tmp_path / "code", later, 2))
    assert values(job) == [11, 11]
    assert {trial.version for trial in job.trials()} == {1}


@pytest.mark.parametrize(
    ("listed", "package"),
    [
        ("{}/lib", lambda number: source("lib", number)),
        ("-f {}/wheels\nsample==9", lambda n: wheel_in("wheels", n)),
    ],
)
def test_a_job_runs_what_a_path_on_the_worker_has_now(box, tmp_path, listed, package):
    for number in (11, 12):
        write(tmp_path, package(number))
        assert value(box, tmp_path / "code", {"requirements.txt": listed.format(tmp_path)}) == number


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": ".\\libs\\own\\\r\nother\r\n", **source("libs/own", 7)},
        {"requirements.txt": '-e ".\\my lib"\r\n'.encode("utf-16"), **source("my lib", 7)},
        {
            "requirements.txt": "# f\u00fcr M\u00fcller\r\n-r req\\base.txt  # gr\u00f6\u00dfer\r\n".encode(
                "cp1252"
            ),
            "req/base.txt": "\ufeff-f ..\\wheels\r\nsample \\\r\n  ==9\r\n",
            **wheel_in("wheels", 7),
        },
    ],
    ids=["completed folder", "quoted folder", "nested file"],
)
def test_a_file_written_on_windows_is_installed(box, tmp_path, files):
    assert value(box, tmp_path / "code", files) == 7


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"r.txt": "other\n-e C:\\Users\\me\\lib"},
            "r.txt, line 2: C:/Users/me/lib is outside the job's code",
        ),
        ({"r.txt": "a @ file:///C:/b/work"}, "r.txt, line 1: /C:/b/work is outside"),
        ({"r.txt": "\\\\server\\share\\lib"}, "line 1: //server/share/lib is outside"),
        ({"r.txt": "..\\lib"}, "line 1: ../lib is outside"),
        (
            {"r.txt": "-r Req\\Base.txt", "req/base.txt": ""},
            "has no Req/Base.txt; did you mean 'req/base.txt'",
        ),
        (
            {"r.txt": "-r b.txt", "b.txt": "\n./m\u00fcll".encode("cp1252")},
            "b.txt, line 2: this is not UTF-8",
        ),
        (
            {"r.txt": "-f dist", "dist/a.whl": "", ".gitignore": "dist"},
            "line 1: dist is not sent .* git ignores",
        ),
        ({"pyproject.toml": "[project]\nname = mine"}, r"pyproject.toml is not valid TOML .*line 2"),
    ],
)
def test_what_no_worker_could_install_is_refused_with_its_place(box, tmp_path, files, message):
    with pytest.raises(nasq.InputError, match=f"search.job.requirements: .*{message}"):
        box.client.submit(needing(tmp_path / "code", files)).cancel()


def test_an_extra_index_hides_no_newer_version(box, tmp_path):
    extra = Index(tmp_path / "extra").publish("sample", 1).publish("torch", 1)
    assert (
        value(box, tmp_path / "code", {"requirements.txt": f"--extra-index-url {extra.url}\nsample\ntorch"})
        == 2
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "--index-url {}\nsample"),
        (
            "pyproject.toml",
            PROJECT + "dependencies = ['sample']\n[[tool.uv.index]]\nurl = '{}'\ndefault = true",
        ),
    ],
)
def test_a_jobs_own_index_replaces_the_workers(box, tmp_path, name, text):
    own = Index(tmp_path / "own").publish("sample", "1+cu126", value=126)
    assert value(box, tmp_path / "code", {name: text.format(own.url)}) == 126


def test_a_workers_private_index_keeps_its_names_and_its_settings_yield_to_the_jobs_index(hasty, tmp_path):
    private, public, own = (Index(tmp_path / name) for name in ("private", "public", "own"))
    private.publish("mine", 1)
    public.publish("mine", 99).publish("sample", 1).publish("sample", 2)
    own.publish("sample", 0, value=126)
    settings = f"[[index]]\nurl = '{private.url}'\n[[index]]\nurl = '{public.url}'\ndefault = true"
    write(tmp_path, {"worker/uv.toml": settings, "worker/limits.txt": "sample<2"})
    env = {
        "UV_CONFIG_FILE": str(tmp_path / "worker/uv.toml"),
        "UV_CONSTRAINT": str(tmp_path / "worker/limits.txt"),
    }
    hasty.coordinator()
    start_machine(hasty, "box", None, env=env)
    trial = "import mine, sample\ndef run(trial): return mine.VERSION + sample.VERSION"
    assert value(hasty, tmp_path / "code", {"requirements.txt": "mine\nsample", "uses.py": trial}) == 2
    assert value(hasty, tmp_path / "code", {"requirements.txt": f"-i {own.url}\nsample"}) == 126


def test_a_lock_is_installed_after_its_branch_has_moved_and_without_its_development_packages(box, tmp_path):
    repository = Repository(tmp_path / "repository").commit(11)
    text = (
        PROJECT + f"dependencies = ['sample @ {repository.url}@main']\n[dependency-groups]\ndev = ['other']"
    )
    files = lock(tmp_path / "code", box.index.url, text)
    repository.commit(12)
    files["uses.py"] = (
        "import importlib.util as u, sample\ndef run(t): return sample.VERSION + bool(u.find_spec('other'))"
    )
    assert value(box, tmp_path / "code", files) == 11


def test_a_lock_whose_index_the_worker_cannot_reach_is_installed_from_the_workers_own(box, tmp_path):
    with served(box.index.folder) as address:
        files = lock(tmp_path / "code", f"http://{address}", PROJECT + "dependencies = ['sample<2']")
    files["pyproject.toml"] = PROJECT + "dependencies = ['sample']"
    assert value(box, tmp_path / "code", files) == 1


def test_a_lock_in_the_standard_format_is_installed(box, tmp_path):
    lock(tmp_path / "made", box.index.url, PROJECT + "dependencies = ['sample<2']")
    command = [find_uv_bin(), "export", "--frozen", "--no-cache", "--format=pylock.toml"]
    text = subprocess.check_output(command, cwd=tmp_path / "made")
    assert value(box, tmp_path / "code", {"pylock.toml": text}) == 1


@pytest.mark.parametrize("changed", ["['sample>2']", "['sample', 'other']"])
def test_a_lock_that_is_out_of_date_is_refused(box, tmp_path, changed):
    files = lock(tmp_path / "code", box.index.url, PROJECT + "dependencies = ['sample']")
    files["pyproject.toml"] = PROJECT + f"dependencies = {changed}"
    with pytest.raises(nasq.InputError, match=r"uv\.lock is out of date for (sample>2|other); run `uv lock`"):
        box.client.submit(needing(tmp_path / "code", files)).cancel()


def test_a_project_that_requires_another_python_is_not_built(box, tmp_path):
    text = PROJECT + "dependencies = ['sample']\nrequires-python = '{}'"
    assert value(box, tmp_path / "code", {"pyproject.toml": text.format(">=3.11")}) == 2
    job = box.client.submit(needing(tmp_path / "code", {"pyproject.toml": text.format(">=3.99")}))
    assert job.wait(60).state == "failed"
    assert "it needs Python >=3.99, and " in job.reason
