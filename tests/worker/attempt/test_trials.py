"""What a trial is given, how it reports, and how it may go wrong."""

import json
import sys
import venv

import pytest

import nasq
from tests.harness import command, job_spec, running, until

ENDINGS = {
    "crashes": ("failed", "KeyError: 'missing key' (at scripted.py:"),
    "is killed": ("failed", "killed by SIGKILL"),
    "exits": ("failed", "exited with status 3; its output ends: out of cheese"),
    "nan": ("infeasible", "the last value of 'score' is nan"),
    "infinite": ("infeasible", "the last value of 'score' is inf"),
    "reports nothing": ("failed", "ended without a value for 'score'; metrics seen: 'scor', 'loss'"),
    "returns text": ("failed", "TypeError: metric 'score' must be one number, not 'good'"),
    "rejects": ("infeasible", "rejected: too big"),
    "floods": ("failed", "flooded its log"),
    "leaves a daemon": ("succeeded", ""),
}


def misbehaving(*ways, **job):
    return job_spec(
        len(ways), 3, space={"x": ways}, job={"function": "scripted:misbehave", **job}, failures=99
    )


def one_trial(fleet, job, **top):
    found = fleet.run(job_spec(1, job=job, **top))
    return found, found.trial(1)


def test_each_bad_trial_ends_with_its_reason_and_the_search_goes_on(ready):
    job = ready.run(misbehaving(*ENDINGS))
    assert job.state == "succeeded"
    for trial in job.trials():
        state, reason = ENDINGS[trial.params["x"]]
        assert (trial.state, (trial.reason or "")[: len(reason)]) == (state, reason)
        assert (trial.value is None) == (state != "succeeded")
    assert "Traceback" in job.logs(1)
    assert not ready.trial_processes()
    files = (ready.folder / "home" / "artifacts" / job.id).rglob("*.log*")
    assert sum(file.stat().st_size for file in files) < 17_100_000
    assert sum(map(ready.redis.memory_usage, ready.redis.keys(f"nasq:job:{job.id}*"))) < 100_000

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    shown = json.loads(
        ready.nasq("show", job.id, "--json", "--state", "infeasible").out(), parse_constant=refuse
    )
    assert [trial["metrics"] for trial in shown["search_trials"]] == [{"score": None}, {"score": None}, {}]


def test_a_hung_trial_times_out(ready):
    trial = ready.run(misbehaving("hangs", timeout="1s")).trial(1)
    assert (trial.state, trial.reason, trial.attempts) == ("failed", "timed out after 1 s", 1)


def test_a_trial_that_ignores_sigterm_is_killed_after_its_grace(ready):
    _, trial = one_trial(ready, command("sh", "-c", "trap '' TERM; sleep 600", timeout=1))
    assert trial.reason == "timed out after 1 s"
    assert not ready.trial_processes()


def test_a_long_log_keeps_its_start_and_its_end(ready):
    job = ready.run(misbehaving("talks a lot"))
    log = job.logs(1)
    assert job.state == "succeeded"
    assert log.startswith("aaa")
    assert log.endswith("a\nthe last line\n")
    assert f"[nasq: {30_000_000 + len('the last line ') - 17_000_000:,} bytes of the log are left out" in log


def test_metrics_by_step(ready):
    job, trial = one_trial(ready, {"function": "scripted:curve"})
    assert trial.value == 0.7
    assert trial.metrics == {"score": 0.7, "loss": 9, "lr": 0.25, "size": 12}
    assert job.steps(1) == {0: {"lr": 0.5}, 1: {"score": 0.15, "loss": 9, "lr": 0.25}, 2: {"score": 0.2}}


def test_an_unmodified_script_is_read_through_patterns(ready):
    script = r"printf 'epoch 1: val_acc=0.5, \repoch 2: \033[1mval_acc=0.75\033[0m'"
    patterns = {"score": r"val_acc=(\S+)", "step": r"epoch (\d+)"}
    job, trial = one_trial(ready, command("sh", "-c", script, metric_patterns=patterns))
    assert trial.value == 0.75
    assert job.steps(1) == {1: {"score": 0.5}, 2: {"score": 0.75}}


def test_parameters_reach_a_command_as_text_and_never_a_shell(ready):
    program = "import sys, json, nasq; print(json.dumps(sys.argv[1:])); nasq.current_trial().report(score=1)"
    space = {"name": ["a b; echo $HOME {lr}"], "lr": [0.5], "on": [True], "blocks": [[{"op": "conv"}]]}
    words = ["{name}", "--lr={lr}", "{on}", "{blocks.0.op}", "{blocks}", "{blocks.1.op}", "{}"]
    job, trial = one_trial(ready, command("python", "-c", program, *words), space=space)
    assert trial.state == "succeeded"
    expected = ["a b; echo $HOME {lr}", "--lr=0.5", "true", "conv", '[{"op": "conv"}]', "{blocks.1.op}", "{}"]
    assert json.loads(job.logs(1)) == expected


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (command("no-such-program"), "cannot start 'no-such-program': No such file or directory"),
        ({"function": "scriptd:run"}, "ModuleNotFoundError: No module named 'scriptd'"),
        ({"function": "scripted:rum"}, "AttributeError: module 'scripted' has no attribute 'rum'"),
        (
            command("sh", "-c", 'echo "score: 1" >> "$NASQ_METRICS_FILE"'),
            "ended without a value for 'score'; metrics seen: none; "
            "a line of the metrics file is not a JSON object: 'score: 1'",
        ),
    ],
)
def test_a_trial_that_cannot_work_says_why(ready, job, reason):
    assert one_trial(ready, job)[1].reason == reason


def test_what_a_trial_leaves_in_its_working_folder_does_not_reach_the_next(ready, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "shipped").write_text("1")
    script = "test -e result || echo {x} > result; echo score=$(cat shipped)$(cat result); echo 2 > shipped"
    job = command("sh", "-c", script, metric_patterns={"score": r"score=(\d+)"})
    found = ready.run(job_spec(9, 1, job=job, code=tmp_path / "code"))
    assert [trial.value for trial in found.trials()] == list(range(10, 19))


def test_the_environment_is_the_workers_without_the_fleets_settings(ready, tmp_path):
    job, _ = one_trial(ready, {"env": {"EXTRA": "1", "LANG": "C"}})
    env = json.loads((job.download(tmp_path / "out") / "env.json").read_text())
    assert (env["DATA_PATH"], env["EXTRA"], env["LANG"], env["CUDA_VISIBLE_DEVICES"]) == (
        "/data",
        "1",
        "C",
        "",
    )
    paths = {name: env.pop(f"NASQ_{name}") for name in ("OUTPUT_DIR", "CHECKPOINT_DIR", "METRICS_FILE")}
    assert len(set(paths.values())) == 3
    assert env.pop("NASQ_PEERS").startswith("127.0.0.1:")
    assert {name: value for name, value in env.items() if name.startswith(("NASQ_", "CELERY_"))} == {
        "NASQ_GPUS": "",
        "NASQ_PARAMS": '{"x": 0}',
        "NASQ_ARGS": "{}",
        "NASQ_DATA": "{}",
        "NASQ_GOALS": '{"objectives": {"score": "maximize"}, "use": "last", "limited": []}',
        "NASQ_VERSION": "1",
        "NASQ_SEED": "1767344258",
        "NASQ_FUNCTION": "scripted:run",
        "NASQ_STAGE": "search",
        "NASQ_JOB_ID": job.id,
        "NASQ_TRIAL_ID": "1",
        "NASQ_ATTEMPT": "1",
        "NASQ_RANK": "0",
        "NASQ_WORLD_SIZE": "1",
    }


def test_logs_are_live_also_without_the_workers_files(ready, tmp_path):
    job = ready.client.submit(job_spec(1, args=ready.held()))
    follower = ready.start("logs", job.id, 1, "-f", env={"NASQ_ARTIFACTS": str(tmp_path / "elsewhere")})
    running(job, 1)
    until(lambda: follower.out() == "search trial for x=0\n")
    assert job.logs(1) == "search trial for x=0\n"
    assert follower.poll() is None
    ready.open("search", 0)
    assert follower.wait(30) == 0
    assert follower.out() == "search trial for x=0\n"
    failed = ready.nasq(
        "download", job.id, "x", status=1, env={"NASQ_ARTIFACTS": str(tmp_path / "elsewhere")}
    )
    assert "set NASQ_ARTIFACTS to the folder that worker" in failed.err()


def test_a_tools_own_interpreter_needs_no_nasq(fleet, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    python = tmp_path / "bare" / "bin" / "python"
    fleet.coordinator("--no-reconciler")
    worker = fleet.worker("bare", f"--python=custom={python}", f"--python=tensorflow={python}", tools=None)
    until(lambda: f"Not serving tensorflow: {python} cannot import tensorflow" in worker.err())
    assert {"custom", "tensorflow"} & set(fleet.client.workers()[0].tools) == {"custom"}
    program = (
        "import importlib.util, sys, nasq; print(sys.prefix, importlib.util.find_spec('pydantic'));"
        "nasq.current_trial().report(score=1)"
    )
    job = fleet.run(job_spec(1, job=command("python", "-c", program), train=(1, 1)))
    assert job.state == "succeeded"
    assert job.logs(1) == f"{tmp_path / 'bare'} None\n"
    assert sys.prefix != str(tmp_path / "bare")


def test_a_trial_for_debugging_prints_its_reports(capsys, tmp_path):
    trial = nasq.Trial(params={"x": 1}, output_dir=tmp_path / "out")
    trial.report(3, score=0.5)
    assert capsys.readouterr().out == '{"score": 0.5, "step": 3}\n'
    assert trial.output_dir.is_dir()
    with pytest.raises(RuntimeError, match="not a nasq trial"):
        nasq.current_trial()
