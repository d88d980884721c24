"""Exit statuses and messages of the command line, and Flower."""

import json
import socket
import sys

import pytest

from nasq.model.members import Gpu
from nasq.scheduling.slots import default_local_slots, default_run_slots, default_worker_slots
from tests.harness import PASSWORD, free_port, job_spec


def test_check_prints_the_size_and_the_most_train_trials(machine):
    space = {"a": [1, 2, 3], "b": {"type": "repeat", "min": 0, "max": 2, "of": [0, 1, 2]}}
    printed = machine.nasq("check", machine.write(job_spec(100, space=space, train=(12, 4)))).out()
    assert "Architectures in the space: 39\nSearch trials: 39\nTrain trials: at most 15\n" in printed


def test_a_bad_job_is_refused_before_anything_is_enqueued(fleet):
    (fleet.folder / "job.yaml").write_text(
        "metric: {name: a}\nspace: {x: [1]}\nsearch:\n  max_trail_count: 3\n"
    )
    refused = fleet.nasq("submit", "job.yaml", status=2)
    expected = "nasq: job.yaml:4: search.max_trail_count: unknown key; did you mean 'max_trial_count'?\n"
    assert (refused.out(), refused.err()) == ("", expected)
    assert fleet.redis.keys() == [b"nasq:format"]


@pytest.mark.parametrize(
    "arguments", [["list"], ["worker", "--tools=custom"], ["coordinator"], ["flower"], ["submit", "job.json"]]
)
def test_an_unreachable_redis_is_one_line_without_the_password(machine, arguments):
    machine.write(job_spec())
    port = free_port()
    failed = machine.nasq(*arguments, status=1, env={"NASQ_REDIS_URL": f"redis://:hunter2@127.0.0.1:{port}"})
    assert failed.err() == f"nasq: cannot reach Redis at 127.0.0.1:{port}: Connection refused\n"


def test_a_redis_that_never_answers_is_given_up(machine):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://:hunter2@127.0.0.1:{silent.getsockname()[1]}"
        failed = machine.nasq("list", status=1, env={"NASQ_REDIS_URL": url})
    assert failed.err().startswith("nasq: cannot reach Redis at 127.0.0.1")
    assert failed.err().count("\n") == 1


def test_a_wrong_password_is_named_and_not_shown(fleet):
    failed = fleet.nasq("list", status=1, env={"NASQ_REDIS_URL": fleet.url.replace(PASSWORD, "hunter2")})
    assert (
        failed.err() == f"nasq: Redis at 127.0.0.1:{fleet.port} refused the password; check NASQ_REDIS_URL\n"
    )


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["submit", "job.json"], {}, "NASQ_REDIS_URL is not set"),
        (["list"], {"NASQ_REDIS_URL": "redis://:hunter2/x@127.0.0.1"}, "the Redis URL is not of the form"),
        (
            ["list"],
            {"NASQ_LEASE_SECONDS": "soon"},
            "NASQ_LEASE_SECONDS: should be a valid number (got 'soon')",
        ),
        (["list"], {"NASQ_HOME": "job.json/home"}, "check NASQ_HOME"),
        (["check", "none.yaml"], {}, "none.yaml: No such file or directory"),
        (["show", "abc:spec"], {}, "there is no job 'abc:spec'"),
        (["worker", "--tools=custum"], {"NASQ_REDIS_URL": "unix:///none"}, "did you mean 'custom'?"),
        (["worker", "--gpus=0,0"], {"NASQ_REDIS_URL": "unix:///none"}, "gpus: 0 is named twice"),
        (
            ["worker", "--python=custom=/none"],
            {"NASQ_REDIS_URL": "unix:///none"},
            "python: /none is not a program",
        ),
        (["flower", "--address=127.0.0.2"], {}, "Flower needs a password"),
        (["dashboard", "--address=127.0.0.2"], {}, "the dashboard needs a password"),
        (["dashboard"], {"NASQ_DASHBOARD_AUTH": "me:"}, "NASQ_DASHBOARD_AUTH: expected user:password"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(machine, arguments, env, message):
    machine.write(job_spec())
    refused = machine.nasq(*arguments, status=2, env=env).err()
    assert message in refused
    assert "hunter2" not in refused


def test_settings_are_read_from_a_dotenv_file(fleet):
    (fleet.folder / ".env").write_text(f"OTHER=1\nNASQ_REDIS_URL={fleet.env.pop('NASQ_REDIS_URL')}\n")
    job = fleet.client.submit(job_spec())
    assert job.id in fleet.nasq("list").out()
    assert fleet.nasq("list", "--local").out() == "No jobs.\n"


def test_show_keeps_users_text_as_text_and_points_out_an_untrained_best(ready):
    name = "[bold]größe[/oops] \x1b[2J"
    job = ready.run(job_spec(2, name=name, args={"values": [1, None]}))
    shown = ready.nasq("show", job.id).out()
    assert "[bold]größe[/oops]" in shown
    assert "\x1b" not in shown
    assert "RuntimeError: x=1 is broken" in shown
    assert "The best trial is a search trial" in shown
    assert "The best trial is a search trial" in ready.nasq("download", job.id, "out").err()
    assert json.loads(ready.nasq("show", job.id, "--json").out())["name"] == name
    assert "did you mean 'failed'?" in ready.nasq("show", job.id, "--state=faild", status=2).err()
    assert "has no trial 9" in ready.nasq("logs", job.id, 9, status=2).err()
    assert "has no attempt 2" in ready.nasq("logs", job.id, 1, "--attempt=2", status=2).err()


def test_cancel_wait_and_resume_on_a_fleet(ready):
    job = ready.client.submit(job_spec(1, args=ready.held(0)))
    ready.nasq("cancel", job.id)
    ready.nasq("wait", job.id, status=1)
    ready.open("search", 0)
    ready.nasq("resume", job.id, "--max-trial-count=2")
    ready.nasq("wait", job.id)
    assert job.summary().completions == 2


def test_the_default_slots_are_as_documented():
    def gpus(count, gigabytes=24):
        return [Gpu(id=str(index), device=str(index), memory=gigabytes << 30) for index in range(count)]

    boxes = [gpus(0), gpus(1), gpus(2, 48), gpus(1, 141), gpus(8, 80)]
    assert list(map(default_worker_slots, boxes)) == [(1, None), (9, 1), (26, 2), (17, 1), (104, 8)]
    machines = [([], 2), ([], 16), (gpus(1), 2)]
    assert [default_local_slots(*machine) for machine in machines] == [(2, None), (4, None), (9, 1)]
    spec = job_spec(20, 6)
    assert [default_run_slots(spec, *machine).total for machine in (([], 2), (gpus(4), 2), ([], 16))] == [
        2,
        4,
        6,
    ]
    assert default_run_slots(job_spec(20, 6, job={"gpu_memory": "2GB"}), gpus(1), 2) == (6, 2)
    spec.search.job.replicas = 3
    assert default_run_slots(spec, [], 2) == (3, None)


def test_workers_lists_the_live_ones(ready):
    listed = json.loads(ready.nasq("workers", "--json").out())
    assert [(w["name"], w["slots"], w["queues"]) for w in listed] == [
        ("one", 2, ["nasq.custom.cpu"]),
        ("two", 2, ["nasq.custom.cpu"]),
    ]
    assert "0/2" in ready.nasq("workers").out()


def test_importing_nasq_and_asking_for_help_load_nothing_heavy(machine):
    said = machine.nasq("-X", "importtime", "-m", "nasq", "--help", program=[sys.executable]).err()
    loaded = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "nasq.cli.main" in loaded
    assert not loaded & {"tensorflow", "scipy", "numpy", "celery", "pydantic", "redis"}


def test_a_command_loads_no_large_library_that_it_does_not_need(ready):
    job = ready.run(job_spec(2)).id
    never = {"apprise", "numpy", "scipy", "moocore", "obstore", "psutil", "jinja2", "dateutil"}
    for_jobs_and_files = {"celery", "ruamel", "packaging"}
    unwanted = {
        ("list",): for_jobs_and_files,
        ("show", job): for_jobs_and_files,
        ("workers",): for_jobs_and_files,
        ("logs", job, 1): {"rich", *for_jobs_and_files},
        ("download", job, "winner"): {"rich", *for_jobs_and_files},
        ("check", ready.write(job_spec(2))): {"celery", "redis", "rich", "packaging"},
    }
    for arguments, libraries in unwanted.items():
        said = ready.nasq("-X", "importtime", "-m", "nasq", *arguments, program=[sys.executable]).err()
        loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in said.splitlines()}
        assert "pydantic" in loaded
        assert not loaded & (never | libraries), arguments


def test_check_names_the_files_to_send_and_a_missing_function(machine, tmp_path):
    (code := tmp_path / "code").mkdir()
    for name, text in {
        "model.py": "def train(trial): pass",
        "a.csv": "1",
        "nasq-digits.html": "<title>digits · nasq</title>",
    }.items():
        (code / name).write_text(text)
    spec = job_spec(code=code, job={"function": "model:trian"}, train=(1, 1, {"function": "modle:train"}))
    checked = machine.nasq("check", machine.write(spec))
    assert "Goal: maximize score" in checked.out()
    assert checked.out().endswith("largest first: model.py, a.csv\n")
    assert "search.job.function: model.py has no 'trian'; did you mean 'train'?" in checked.err()
    assert "train.job.function: the code folder has no modle.py" in checked.err()
    assert machine.nasq("check", machine.write(job_spec())).err() == ""
