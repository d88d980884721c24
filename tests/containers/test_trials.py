"""What a trial finds in its container, and how its end is read."""

import json
import re
import sys

import psutil
import pytest

from nasq.policies.packages import image_digest
from tests.containers.images import push_one_program, spec_in
from tests.harness import SCORE, command, running, until
from tests.support.packages import wheel

AWKWARD = "two\nlines, \"quoted\" 'too' $(id) `id` $HOME \\ é"


@pytest.fixture(scope="module")
def box(new_fleet):
    with new_fleet() as fleet:
        for name in ("shared", "wheels"):
            (fleet.folder / name).mkdir()
        for name, content in [wheel("kept", 2), wheel("old", 2), wheel("added", 3, "Requires-Dist: kept")]:
            (fleet.folder / "wheels" / name).write_bytes(content)
        env = {"OF_THE_HOST": "1", "NCCL_DEBUG": "WARN", "NASQ_GRACE_SECONDS": "3", "UV_NO_INDEX": "1"}
        env["UV_PYTHON_DOWNLOADS"] = "never"
        (fleet.folder.parent / "wheels").symlink_to(fleet.folder / "wheels")
        env["UV_FIND_LINKS"] = str(fleet.folder.parent / "wheels")  # uv splits this at commas
        options = [f"--mount={fleet.folder}/shared:/shared:ro", f"--data=photos={fleet.folder}/wheels"]
        fleet.worker("box", *options, slots=2, env=env)
        yield fleet


def found_by(job):
    assert job.state == "succeeded", job.reason
    return json.loads(job.logs(1).partition("found:")[2].splitlines()[0])


def test_a_function_runs_with_the_images_libraries_and_sees_little_of_the_host(box, python_image):
    hidden = [str(box.folder / "appendonlydir"), str(box.folder / "home" / "containers"), sys.prefix]
    args = {"modules": ["of_image"], "paths": [*hidden, "/shared", str(box.gates)]}
    env = {"TEXT": AWKWARD, "LINE": ' a "b" # $c', "DOCKER_HOST": "unix:///nowhere", "LONG": "x" * 100_000}
    data = {"photos": {"from": "worker"}, "sent": str(box.folder / "wheels")}
    top = {"space": {"x": [AWKWARD]}, "data": data}
    prepare = ["sh", "-c", "touch ~/prepared"]
    job = box.run(spec_in(python_image, function="inside:look", args=args, env=env, prepare=prepare, top=top))
    found = found_by(job)
    assert found["modules"] == {"of_image": 7}
    assert not any(each.startswith("nasq") for each in found["packages"])
    assert found["params"] == {"x": AWKWARD}
    assert {name: found["env"][name] for name in env} == env
    assert found["env"]["PATH"].startswith("/opt/tool/bin:")
    assert "OF_THE_HOST" not in found["env"] and found["env"]["NCCL_DEBUG"] == "WARN"
    assert (found["env"]["CUDA_VISIBLE_DEVICES"], found["env"]["NVIDIA_VISIBLE_DEVICES"]) == ("", "void")
    assert found["exists"] == ["/shared", str(box.gates)]
    assert found["writable"] == [str(box.gates)]
    assert len(found["data"]["photos"]) == len(found["data"]["sent"]) == 3
    assert "prepared" in found["home"]
    assert len(found["slot"]) == 2  # its code and its scratch folder
    assert found["shm"] > psutil.virtual_memory().total / 3
    assert (job.download(box.folder / "winner", trial=1) / "model").read_text() == "weights"
    assert "@sha256:" in image_digest(box.ledger.packages.read(job.id), python_image)
    assert not box.containers()


def test_a_secret_arrives_and_stands_in_no_command_line(box, python_image, monkeypatch):
    monkeypatch.setenv("ONE_LINE", "hunter2-on-one-line")
    monkeypatch.setenv("KEY", "hunter2\non two lines")
    line = 'echo score=$(printf %s "$ONE_LINE$KEY" | wc -c) waiting=1; exec sleep 600'
    block = command("sh", "-c", line)
    patterns = SCORE | {"waiting": r"waiting=(\S+)"}
    top = {"secrets": ["ONE_LINE", "KEY"]}
    job = box.client.submit(spec_in(python_image, **block, metric_patterns=patterns, top=top))
    assert running(job, 1).metrics["score"] == 39
    lines = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
    assert not [line for line in lines if "hunter2-on" in line or "hunter2\n" in line]
    job.cancel()
    job.wait(30)


def test_a_command_runs_in_an_image_without_python(box, base_image):
    job = box.run(spec_in(base_image, **command("sh", "-c", "echo score=$SCORE", metric_patterns=SCORE)))
    assert job.trial(1).value == 5, job.reason
    job = box.run(spec_in(base_image, function="inside:look"))
    assert "a function needs Python 3.8" in job.reason


def test_a_command_needs_no_shell_and_replaces_the_entry_point_unless_it_names_it(box):
    image, top = push_one_program("entry", 1), {"space": {"x": [AWKWARD]}}
    for program, printed in (("/opt/score", ""), ("ENTRYPOINT", "[first]")):
        job = box.run(spec_in(image, **command(program, "{x}", metric_patterns=SCORE), top=top))
        assert job.logs(1) == f"{printed}[{AWKWARD}]\nscore=1\n", job.reason


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["sh", "-c", "echo why >&2; exit 3"], "exited with status 3; its output ends: why"),
        (["sh", "-c", "exit 125"], "exited with status 125"),
        (["sh", "-c", "exit 255"], "exited with status 255"),
        (["sh", "-c", "kill -SEGV $$"], "killed by SIGSEGV"),
        (["sh", "-c", "kill -KILL $$"], "killed by SIGKILL"),
        (["no-such-program"], "No such file|file not found"),
    ],
)
def test_a_commands_failure_is_the_trials(box, base_image, words, reason):
    job = box.run(spec_in(base_image, **command(*words, metric_patterns=SCORE)))
    assert re.search(reason, job.trial(1).reason)
    assert [each.cause for each in box.ledger.read.attempts(job.id, 1)] == ["trial_error"]


def test_a_gang_of_two_meets(box, python_image):
    job = box.run(spec_in(python_image, function="inside:meet", replicas=2))
    assert job.trial(1).value == 42, job.reason


def test_an_optuna_objective_gets_its_answers(box, python_image):
    spec = spec_in(python_image, function="inside:objective", protocol="optuna", timeout=20)
    fields = spec.model_dump()
    fields["search"]["early_stopping"] = {"first_step": 1, "factor": 2}
    job = box.run(type(spec).model_validate(fields))
    assert job.trial(1).value == 1, job.trial(1).reason


def test_a_cancel_gives_a_shells_child_time_to_save(box, python_image):
    block = command("sh", "-c", "python inside.py; echo never", metric_patterns={"waiting": r"waiting=(\S+)"})
    job = box.client.submit(spec_in(python_image, **block))
    running(job, 1)
    job.cancel()
    until(lambda: not box.ledger.read.fleet().busy)
    assert "saved" in job.logs(1) and "never" not in job.logs(1)
    assert not box.containers()


def test_a_trial_that_ignores_sigterm_is_gone_before_its_slot_is_free(box, python_image):
    job = box.client.submit(
        spec_in(python_image, function="inside:resumable", args=box.held(ignores_sigterm=True))
    )
    running(job, 1, "starts")
    job.cancel()
    until(lambda: not box.ledger.read.fleet().busy)
    assert not box.containers()
    assert job.logs(1).count("told to stop") == 1


def test_requirements_add_to_the_images_packages_and_replace_only_what_they_must(box, python_image, tmp_path):
    spec = spec_in(python_image, function="inside:look", args={"modules": ["kept", "old", "added"]})
    (tmp_path / "inside.py").write_text((spec.code / "inside.py").read_text())
    (tmp_path / "requirements.txt").write_text("added\nold>=2\n")
    spec.code, spec.search.job.requirements = tmp_path, "requirements.txt"
    found = found_by(box.run(spec))
    assert found["modules"] == {"kept": "of the image", "old": 2, "added": 3}
    assert found["packages"].count("kept==1") == 1


def test_a_python_that_the_image_lacks_is_named(box, base_image, tmp_path):
    (tmp_path / "requirements.txt").write_text("added\n")
    spec = spec_in(base_image, **command("python", "-V"), requirements="requirements.txt", python="3.12")
    spec.code = tmp_path
    assert "it needs Python ==3.12.*, and the image has none" in box.run(spec).reason


def test_a_rerun_uses_the_image(box, python_image):
    job = box.run(spec_in(python_image, function="inside:look"))
    assert "add --containers" in box.nasq("rerun", job.id, 1, status=2).err()
    assert "score: 1.0 (as recorded)" in box.nasq("rerun", job.id, 1, f"--containers={box.runtime}").out()
    assert not box.containers()


def test_the_check_tries_the_runtime(box):
    check = ["worker", "--check", "--tools=custom", f"--containers={box.runtime}"]
    assert f"{box.runtime} " in box.nasq(*check).out().partition("Containers")[2]
    if box.runtime == "docker":
        failed = box.nasq(*check, status=1, env={"DOCKER_HOST": f"unix://{box.folder.parent}/none"})
        assert "Cannot connect to the Docker daemon" in failed.out()
        failed = box.nasq(
            *check[:1], *check[2:], status=1, env={"DOCKER_HOST": f"unix://{box.folder.parent}/none"}
        )
        assert "Cannot connect to the Docker daemon" in failed.err()
