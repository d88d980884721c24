"""Scripts and functions as users have them: their flags, their folders and their results."""

import collections
import dataclasses
import json
import math

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import nasq
from nasq.checks.mistakes import likely_mistakes
from nasq.runtime.function import _report_result
from nasq.runtime.values import as_step, printed_number
from tests.harness import command, job_spec, running, script
from tests.support.reports import reader


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[("71.59%", 71.59), ("0.5,", 0.5), ("tensor(0.5,", 0.5), ("np.float32(0.5)", 0.5), ("[0.5]", 0.5)],
        *[
            ("'1e-3'}", 0.001),
            ("\u22120.5", -0.5),
            ("45/50", 0.9),
            ("1,234.5", 1234.5),
            ("12ms", 12),
            ("inf", math.inf),
        ],
        *[
            ("n/a", None),
            ("0,5", None),
            ("1,234", None),
            ("2M", None),
            ("12s", None),
            ("[0.5,", None),
            ("None", None),
        ],
    ],
)
def test_a_printed_number_is_read_unless_it_is_ambiguous(text, number):
    assert printed_number(text, "latency_ms") == number


@pytest.mark.parametrize(
    ("name", "pattern", "line", "value"),
    [
        ("params", r"params: (\d+)", "Total params: 29,290 (114.41 KB)", 29290),
        ("params", r"params: (\S+)", "Total params: 1,754", 1754),
        ("loss", r"loss=([\d.]+)", "loss=1.2e-05", 1.2e-05),
        ("loss", r"loss=(\d+)", "loss=3.75, 100 items", 3.75),
        ("loss", r"loss=([\d.]+)", "loss=0.5,100", 0.5),
        ("loss", r"loss=(\d+)", "loss=5,1000", 5),
        ("loss", r"^(\d+),", "12,345,0.9", 12),
        ("loss", r"loss=(\d+)", "loss=1,234", None),
    ],
)
def test_a_pattern_never_takes_a_part_of_a_number(name, pattern, line, value):
    metrics = reader(name, {name: pattern})
    metrics.read_output(line)
    assert metrics.value == value
    assert ("could be a decimal comma" in str(metrics.unreadable)) == (value is None)


@pytest.mark.parametrize(
    ("words", "source", "warns"),
    [([], "", True), (["--out={nasq.output_dir}/m.pt"], "", False), ([], "env['NASQ_OUTPUT_DIR']", False)],
)
def test_a_training_that_would_keep_no_model_is_warned_of(tmp_path, words, source, warns):
    (tmp_path / "train.py").write_text(source)
    block = script("train.py", *words)
    found = list(likely_mistakes(job_spec(job=block, train=(4, 1, block), code=tmp_path)))
    assert ["a model saved elsewhere is not kept" in each for each in found] == [True] * warns


def test_steps_come_in_many_forms():
    forms = ["3/10", "[3]", "1,200", 0.5, 2.0, np.int64(4), np.array([1.5]), "end", math.nan]
    assert repr(list(map(as_step, forms))) == "[3, 3, 1200, 0.5, 2, 4, 1.5, None, None]"


@pytest.mark.parametrize(("use", "value"), [("last", None), ("best", 0.9)])
def test_the_value_before_an_unreadable_one_does_not_count_as_the_last(use, value):
    metrics = reader("loss", {"loss": r"loss=(\S+)"}, goal="minimize", use=use)
    for line in ("loss=0.9", "loss=n/a"):
        metrics.read_output(line)
    assert (metrics.value, metrics.unreadable) == (value, {"loss": "loss is 'n/a', which is not a number"})


def test_a_pattern_that_matches_two_metrics_is_warned_of():
    metrics = reader("loss", {"loss": r"loss=(\S+)"})
    metrics.read_output("loss=0.9 val_loss=1.1")
    assert "matches both loss and val_loss" in metrics.complaints[0]


@pytest.mark.parametrize(
    ("result", "attributes"),
    [
        (
            {"score": 0.5, "file": "a.pt", "all": np.array([1, 2]), "auc": None},
            {"file": "a.pt", "all": [1, 2], "auc": None},
        ),
        (np.array([0.5]), None),
        ([{"score": np.float32(0.5)}], None),
        (collections.namedtuple("Result", "score note")(0.5, "a"), {"note": "a"}),
        (dataclasses.make_dataclass("Result", ["score"])("0.5%"), None),
    ],
)
def test_a_returned_score_is_kept_whatever_comes_with_it(capsys, result, attributes):
    trial = nasq.Trial({})
    trial._objectives = {"score": "maximize"}
    _report_result(trial, result)
    line = json.loads(capsys.readouterr().out)
    assert (line["score"], line.get("nasq.attributes")) == (0.5, attributes)


def test_a_report_may_be_a_dict(capsys):
    for arguments in [({"acc": 0.5},), ({"acc": 0.5}, 2), ({"acc": 0.5, "step": 2.5},)]:
        nasq.Trial({}).report(*arguments)
    assert [json.loads(line).get("step") for line in capsys.readouterr().out.splitlines()] == [None, 2, 2.5]
    with pytest.raises(TypeError, match="metrics by name"):
        nasq.Trial({}).report(0.5)


def test_an_argparse_script_is_searched_and_check_shows_its_command(ready):
    space = {"augment": [True, False], "clip": [None, 1.0], "widths": [[8, 16]]}
    spec = job_spec(4, space=space, job=script("own_script.py"))
    assert sorted(trial.value for trial in ready.run(spec).trials()) == [24, 124, 1024, 1124]
    assert (
        "Example search command: python own_script.py --clip 1.0 --widths 8 16\n"
        in ready.nasq("check", ready.write(spec)).out()
    )


@pytest.mark.parametrize("start", [["own_script.py"], ["-u", "-m", "own_script"]])
def test_a_forked_script_runs_as_under_python(ready, tmp_path, start):
    block = script(*start, "--out", "{nasq.output_dir}", preload=["decimal"])
    job = ready.run(job_spec(3, space={"status": [0, 1, 3]}, job=block | {"max_attempts": 1}, failures=3))
    good, raises, exits = job.trials()
    name, has_own_folder, is_preloaded = (job.download(tmp_path / "out") / "model").read_text().split()
    assert (good.value, name.rpartition("/")[2], has_own_folder, is_preloaded) == (
        1000,
        "own_script.py",
        "True",
        "True",
    )
    assert "KeyError: 'lost'" in raises.reason
    assert "nasq/runtime" not in job.logs(2)
    assert exits.reason.startswith("exited with status 3")


def test_a_hydra_script_is_searched_and_its_errors_keep_their_cause(ready, tmp_path):
    (tmp_path / "code/conf/model").mkdir(parents=True)
    files = {
        "conf/config.yaml": "defaults: [{model: small}, _self_]\ntag: a",
        "conf/model/small.yaml": "depth: 1",
    }
    files["train.py"] = (
        "import hydra\n"
        "hydra.main('conf', 'config', None)(lambda c: print(f'score={c.model.depth + len(c.tag)}'))()"
    )
    for name, text in files.items():
        (tmp_path / "code" / name).write_text(text)
    space = {
        "model": {"type": "branch", "options": {"small": {"depth": [10]}, "huge": {}}},
        "tag": ["it's ${x}"],
    }
    block = script("train.py", preload=["hydra"], max_attempts=1) | {"flags": "hydra"}
    small, huge = ready.run(job_spec(2, space=space, job=block, code=tmp_path / "code")).trials()
    assert small.value == 19
    assert huge.reason.endswith("Could not find 'model/huge'")


def test_half_epochs_and_text_are_kept_and_reach_tensorboard(ready, tmp_path):
    lines = [
        {"step": 0.5, "score": 1},
        {"step": 1.5, "score": 8, "file": "best.pt"},
        {"step": 2.5, "score": 4},
    ]
    block = command("sh", "-c", 'printf "%s\\n" "$@" > "$NASQ_METRICS_FILE"', "sh", *map(json.dumps, lines))
    job = ready.run(job_spec(1, job=block, metric={"name": "score", "use": "best"}))
    assert (job.best().value, job.best().attributes) == (8, {"file": "best.pt"})
    assert job.steps(1) == {0.5: {"score": 1}, 1.5: {"score": 8}, 2.5: {"score": 4}}
    assert "each step times 1000" in ready.nasq("report", job.id, "--tensorboard", tmp_path / "runs").out()
    [file] = (tmp_path / "runs" / job.id / "search-1").iterdir()
    data, points = file.read_bytes(), []
    while data:
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        points += [(event.step, each.tag, each.simple_value) for each in event.summary.value]
    assert points[0][1] == "_hparams_/session_start_info"
    assert points[1:-1] == [
        (500, "score", 1),
        (1500, "score", 8),
        (2500, "score", 4),
        (2500, "final/score", 8),
    ]


def test_a_restarted_trial_has_the_same_folders(ready):
    job = ready.client.submit(job_spec(1, args=ready.held()))
    pid = running(job, 1).metrics["pid"]
    before = json.loads((job.download("first", 1) / "env.json").read_text())
    job.cancel()
    job.wait(60)
    job.resume()
    ready.open("search", 0)
    assert job.wait(60).best.metrics["pid"] != pid
    after = json.loads((job.download("second") / "env.json").read_text())
    differing = {
        name
        for name in ("OUTPUT_DIR", "CHECKPOINT_DIR", "SEED", "ATTEMPT")
        if before[f"NASQ_{name}"] != after[f"NASQ_{name}"]
    }
    assert differing == {"ATTEMPT"}
