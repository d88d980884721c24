"""Starting a worker's slots, and `nasq worker --check`."""

import json
import re
import sys

import pytest

from tests.harness import ROOT, free_port, job_spec

pytestmark = pytest.mark.system


def starting_with(machine, code):
    """Run `code` first in every Python process."""
    (machine.folder / "site").mkdir()
    (machine.folder / "site" / "sitecustomize.py").write_text(
        f"import sys\nif 'worker' in sys.orig_argv:\n  {code}"
    )
    machine.env["PYTHONPATH"] = str(machine.folder / "site")


def test_a_job_succeeds_where_billiard_spawns_by_default(machine):
    starting_with(
        machine,
        "import billiard.context as c; c._default_context._default_context = c._concrete_contexts['spawn']",
    )
    job = machine.write(job_spec(4, train=(2, 1)))
    run = machine.start("run", job, "--json", env={"FORKED_BY_MULTIPROCESSING": "1"})
    assert run.wait(120) == 0, run.err()
    assert json.loads(run.out())["best"]["stage"] == "train"


def test_a_worker_needs_none_of_the_libraries_that_the_manual_lets_go(fleet):
    names = re.search(r"`pip uninstall (.*?)`", (ROOT / "docs/add-a-machine.md").read_text())[1]
    starting_with(fleet, f"sys.modules.update(dict.fromkeys({names.replace('-', '_').split()}))")
    fleet.coordinator()
    fleet.nasq("worker", "--check", "--tools=custom")
    fleet.worker("small")
    job = fleet.run(job_spec(20, train=(20, 1), algorithm="bayes"))
    assert (job.state, job.best().stage) == ("succeeded", "train")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (
            "import celery.platforms as p; p.set_pdeathsig = lambda *_: 1 / 0",
            "ZeroDivisionError: division by zero",
        ),
        (
            "import os; os.register_at_fork(after_in_child=lambda: os._exit(1))",
            "its process ends as soon as it is forked",
        ),
        ("import os; os.fork = lambda: os.stat('/nowhere')", "FileNotFoundError"),
    ],
)
def test_a_slot_that_cannot_start_ends_nasq_run_with_the_cause(machine, fault, cause):
    starting_with(machine, fault)
    run = machine.start("run", machine.write(job_spec(1)))
    assert run.wait(90) == 1
    assert f"a slot cannot start: {cause}" in run.err()
    assert "Traceback" not in run.err()
    assert not machine.processes()


def findings(process):
    return [tuple(line.split(None, 2)) for line in process.out().splitlines()[:-2]]


def test_the_check_passes_on_a_good_machine_and_leaves_nothing_behind(fleet, tmp_path):
    found = findings(fleet.nasq("worker", "--check", "--tools=custom,mpi"))
    assert [(level, subject) for level, subject, _ in found if level != "skipped"] == [
        *[("ok", "Redis"), ("warning", "Redis"), ("ok", "Artifacts"), ("ok", "Scratch")],
        *[("ok", "custom"), ("ok", "mpi")],
    ]
    assert "no coordinator is running" in found[1][2]
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_file()]
    assert not fleet.ledger.read.fleet().live

    fleet.worker("first", env={"NASQ_ARTIFACTS": str(tmp_path / "elsewhere"), "NASQ_LEASE_SECONDS": "9"})
    said = fleet.nasq("worker", "--check", "--tools=custom", status=1).out()
    assert f"the fleet keeps its files in {tmp_path}/elsewhere" in said
    assert "NASQ_LEASE_SECONDS is 30 here and 9 on first" in said


def test_the_check_goes_on_after_a_failure_and_says_how_to_mend_each(machine, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "tensorflow.py").write_text("raise OSError('libcudart.so.12: no such file')")
    env = {
        "NASQ_REDIS_URL": f"redis://:secret@127.0.0.1:{free_port()}",
        "NASQ_HOME": str(tmp_path / "file" / "home"),
        "PYTHONPATH": str(tmp_path / "site"),
    }
    check = machine.nasq(
        "worker", "--check", f"--python=cntk={sys.executable}", "--address=127.9.9.9", env=env, status=1
    )
    failed = {subject: text for level, subject, text in findings(check) if level == "FAILED"}
    assert list(failed) == ["Redis", "Artifacts", "Scratch", "Address", "cntk", "tensorflow"]
    assert "Connection refused" in failed["Redis"]
    assert "check NASQ_ARTIFACTS" in failed["Artifacts"]
    assert "check NASQ_HOME" in failed["Scratch"]
    assert "libcudart.so.12: no such file; install it again" in failed["tensorflow"]
    assert "secret" not in check.out()
    assert "NASQ_REDIS_URL is not set" in machine.nasq("worker", "--check", "--tools=custom", status=1).out()
