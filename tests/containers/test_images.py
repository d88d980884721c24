"""Which image a job runs, and which images nasq deletes."""

import secrets
import shutil
import subprocess
from contextlib import ExitStack, closing

import pytest

from nasq.policies import eviction
from nasq.policies.packages import image_digest
from nasq.worker.containers.choice import find_containers
from nasq.worker.containers.runtime import Runtime
from tests.containers.images import REGISTRY, build_one_program, push_one_program, run, spec_in
from tests.harness import SCORE, command, until

PRINT_SCORE = command("/opt/score", metric_patterns=SCORE)


def unseen_score():
    """Each makes another image, which no runtime has from an earlier run."""
    return secrets.randbelow(10**9)


def test_all_machines_run_the_jobs_image_after_its_tag_has_moved_and_a_new_job_gets_the_new(empty):
    old, new = unseen_score(), unseen_score()
    image = push_one_program("moving", old)
    first = empty.worker("first")
    job = empty.run(spec_in(image, **PRINT_SCORE))
    digest = image_digest(empty.ledger.packages.read(job.id), image)
    first.terminate()
    first.wait()
    if empty.runtime != "apptainer":  # so that the next worker is like one on another machine
        run(empty.runtime, "rmi", image)
    push_one_program("moving", new)
    empty.worker("second", env={"NASQ_HOME": str(empty.folder / "other")})
    job.resume(2)
    job.wait(120)
    assert [each.value for each in job.trials()] == [old, old]
    later = empty.run(spec_in(image, **PRINT_SCORE))
    assert later.trial(1).value == new
    assert image_digest(empty.ledger.packages.read(later.id), image) != digest
    if empty.runtime != "apptainer":
        run(empty.runtime, "rmi", image, digest)


def test_an_image_that_only_this_machine_has_runs(empty, tmp_path):
    if empty.runtime == "apptainer":
        run("apptainer", "pull", str(tmp_path / "a.sif"), f"docker://{push_one_program('local', 3)}")
        image = f"file://{shutil.move(tmp_path / 'a.sif', empty.folder.parent)}"
    else:
        image = build_one_program("nasq-test-local", 3, empty.runtime)
    empty.worker("only")
    job = empty.run(spec_in(image, **PRINT_SCORE))
    assert job.trial(1).value == 3, job.reason


def test_a_missing_image_fails_the_job_in_the_runtimes_words(empty):
    push_one_program("entry", 1)
    empty.worker("only")
    job = empty.client.submit(spec_in(f"{REGISTRY}/nasq-test/entry:misspelt", **PRINT_SCORE))
    until(lambda: job.state == "failed")
    assert "manifest unknown" in job.reason


def test_eviction_spares_images_that_nasq_did_not_pull(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr(eviction, "MOST_UNUSED", 0)
    pulled, had = (push_one_program(name, unseen_score()) for name in ("pulled", "had"))
    if runtime != "apptainer":
        run(runtime, "pull", had)
    shown = []
    with closing(Runtime(find_containers(runtime, []), tmp_path)) as images:
        with ExitStack() as in_use:
            for image in (pulled, had):
                images.prepare(spec_in(image, **PRINT_SCORE).search.job, None, [], in_use, shown.append)
            images.evict()
            assert len(list(tmp_path.glob("images/*/*/nasq-ready"))) == 2
        images.evict()
    assert f"{pulled}, pulling" in shown
    assert not list(tmp_path.glob("images/*/*/"))
    if runtime != "apptainer":
        with pytest.raises(subprocess.CalledProcessError):
            subprocess.run([runtime, "image", "inspect", pulled], capture_output=True, check=True)
        run(runtime, "rmi", had)
