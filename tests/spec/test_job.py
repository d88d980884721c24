"""Job files and the models behind them."""

import json
import pickle
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner

import nasq
from nasq import InputError, NasJobSpec, ToolType, TrialJobSpec
from nasq._util.text import describe_deadline, describe_duration
from nasq.cli.specs import check
from nasq.spec.stage_settings import CurveStopping, EarlyStopping
from nasq.spec.update import apply_update, with_limits
from tests.harness import job_spec

JOB = """\
name: größe 🙂
metric: {name: accuracy, goal: maximize}
algorithm: random
space:
  lr: {type: float, low: 1e-4, high: 0.1}
  answer: [no, 2024-01-01]
search:
  max_trial_count: 40
  max_parallel_trial_count: 4
  job: &job
    tool: tensorflow
    command: [python, train.py, --version, 3.10, --id, 007, --fast, true]
    gpus: 0
train:
  frequency: 10
  max_parallel_trial_count: 3
  job:
    <<: *job
    gpus: 1
    timeout: 1h30m
"""


def read(tmp_path, text, name="job.yaml", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return NasJobSpec.from_file(name)


def test_a_job_file_is_read_as_written(tmp_path):
    spec = read(tmp_path, JOB)
    assert spec.code == tmp_path
    assert spec.space.root["lr"].low == 0.0001
    assert spec.space.root["answer"].values == ["no", "2024-01-01"]
    assert spec.train.job.command == [
        "python",
        "train.py",
        "--version",
        "3.10",
        "--id",
        "007",
        "--fast",
        "true",
    ]
    assert (spec.train.job.tool, spec.train.job.gpus, spec.train.job.timeout) == (
        ToolType.TENSORFLOW,
        1,
        5400,
    )
    assert (spec.search.job.queue, spec.train.job.queue) == ("nasq.tensorflow.cpu", "nasq.tensorflow.gpu")
    assert pickle.loads(pickle.dumps(spec)) == spec


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_spellings_give_the_same_job(tmp_path, encoding):
    spec = read(tmp_path, JOB)
    other = JOB.replace("\n", "\r\n").replace("maximize", "MAXIMIZE").replace("tensorflow", "TensorFlow")
    other = other.replace("40", "'40'").replace("  job: &", "  search_trial_job_spec: &")
    assert read(tmp_path, other, encoding=encoding) == spec
    assert read(tmp_path, json.dumps(spec.model_dump(mode="json"), indent="\t"), "job.json", encoding) == spec


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("frequency", "frequncy", "15: train.frequncy: unknown key; did you mean 'frequency'?"),
        ("  frequency: 10\n", "", "14: train.frequency: is missing"),
        ("count: 40", "count: 0", "8: search.max_trial_count: should be greater than or equal to 1 (got 0)"),
        ("count: 40", "count: true", "8: search.max_trial_count: expected a number, not true or false"),
        ("maximize", "maximise", "2: metric.goal: unknown value 'maximise'; did you mean 'maximize'?"),
        ("algorithm: random", "algorithm: grid", "3: algorithm: grid needs a finite space"),
        ("algorithm: random", "name: again", "3: name: this key is given twice"),
        ("algorithm: random", "code: nowhere", "3: code: "),
        ("algorithm: random", "seed: !!python/object:os.system 1", "3: seed: the tag !!python/object"),
        ("type: float", "type: flaot", "5: space.lr.type: unknown type 'flaot'; did you mean 'float'?"),
        ("type: float, ", "", "5: space.lr.type: is missing"),
        ("high: 0.1", "hihg: 0.1", "5: space.lr.hihg: unknown key; did you mean 'high'?"),
        ("high: 0.1", "high: 1e-5", "5: space.lr.low: 0.0001 is above high, 1e-05"),
        ("high: 0.1", "high: .inf", "5: space.lr.high: should be a finite number"),
        ("1e-4,", "0, log: true,", "5: space.lr.low: must be above 0 with log: true"),
        ("[no, 2024-01-01]", "[1, 1.0]", "6: space.answer.values.1: 1.0 is listed twice"),
        ("[no, 2024-01-01]", "[]", "6: space.answer.values: may not be empty"),
        ("[no, 2024-01-01]", "3", "6: space.answer: expected a list of values or a mapping with a type"),
        ("[no, 2024-01-01]", "[no", "7: not valid YAML"),
        ("[no, 2024-01-01]", "{type: subset, values: [1], size: 2}", "6: space.answer.size: is 2, but"),
        ("[no, 2024-01-01]", "{type: repeat, max: 99999, of: [1]}", "4: space: has up to 100,001 decisions"),
        ("[no, 2024-01-01]", "{type: branch, options: {a: {kind: [1]}}}", "6: space.answer.options.a.kind: "),
        ("answer:", "a.b:", "6: space.a.b: a name may not be empty, nor hold a dot or a brace"),
        (
            "--id, 007",
            "--lr, {lr}",
            "12: search.job.command.5: expected text; in YAML, put a placeholder in quotes",
        ),
        ("gpus: 0", "function: 'model:train'", "10: search.job: give either function or command, not both"),
        ("gpus: 0", "accelerator: t4", "13: search.job.accelerator: is set, but gpus is 0"),
        ("gpus: 0", "gpu_memory: 6", "13: search.job.gpu_memory: 6 has no unit; write it like 6GB"),
        ("gpus: 0", "gpu_memory: 1,5 GB", "13: search.job.gpu_memory: '1,5 GB' is not an amount of memory"),
        ("gpus: 0", "labels: imagenet, ssd", "13: search.job.labels: 'imagenet, ssd' is not a label"),
        (
            "gpus: 0",
            "env: {NASQ_RANK: 1}",
            "13: search.job.env.NASQ_RANK: NASQ_ variables are set by the worker",
        ),
        ("gpus: 0", "metric_patterns: {a: x}", "13: search.job.metric_patterns.a: needs one group"),
        ("gpus: 0", "replicas: 0", "13: search.job.replicas: "),
        ("tensorflow", "mpi\n    parameter_servers: 1", "12: search.job.parameter_servers: only tensorflow"),
        ("gpus: 1", "gpus: 1.5", "19: train.job.gpus: give a whole number of GPUs"),
        ("gpus: 1", "gpus: 0,5", "19: train.job.gpus: '0,5' has a comma"),
        ("1h30m", "soon", "20: train.job.timeout: 'soon' is not a duration"),
        ("tensorflow", "tensor flow", "11: search.job.tool: 'tensor flow' is not a tool's name"),
    ],
)
def test_a_bad_job_names_the_file_the_line_the_field_and_the_cause(tmp_path, old, new, message):
    assert old in JOB
    with pytest.raises(InputError) as refusal:
        read(tmp_path, JOB.replace(old, new))
    assert str(refusal.value).startswith(f"job.yaml:{message}")


BOMB = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("", "expected a job", id="empty"),
        pytest.param("a: " + "[" * 2000 + "]" * 2000, "nested more than 64 levels", id="deep"),
        pytest.param("a: &a [*a]", "nested more than 64 levels", id="circular"),
        pytest.param(BOMB, "expands to more than", id="aliases"),
        pytest.param("#" * 1_000_001, "larger than 1,000,000 bytes", id="large"),
        pytest.param("a: 1\n---\nb: 2", "expected a single document", id="two documents"),
        pytest.param("a: \0", "cannot be parsed", id="binary"),
    ],
)
def test_a_file_that_is_no_job_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_functions_that_workers_cannot_import_are_refused_with_a_hint():
    assert TrialJobSpec(function=json.dumps).function == "json:dumps"
    for function in ("__main__:train", lambda trial: 1):
        with pytest.raises(ValueError, match=r"move it to the top of a file such as model\.py"):
            TrialJobSpec(function=function)
    with pytest.raises(ValueError, match='give "model:train"'):
        TrialJobSpec(function="model.py:train")


def test_specs_from_python_take_vertexs_names_and_pythons_types():
    job = TrialJobSpec(command=["true"], timeout=timedelta(minutes=2))
    spec = NasJobSpec(
        metric={"name": "loss", "goal": "minimize"},
        space={"width": range(3), "pair": ((1, 2), (3, 4))},
        search=nasq.SearchTrialSpec(search_trial_job_spec=job, max_trial_count=9, max_parallel_trial_count=1),
        train=nasq.TrainTrialSpec(train_trial_job_spec=job, frequency=4, max_parallel_trial_count=3),
    )
    assert (spec.train.job.timeout, spec.space.at(5)) == (120, {"width": 2, "pair": [3, 4]})
    assert (spec.most_search_trials(), spec.most_train_trials()) == (6, 5)
    spec.search.job.env["NASQ_STAGE"] = "edited in place"
    with pytest.raises(InputError, match=r"job: search\.job\.env\.NASQ_STAGE"):
        NasJobSpec.checked(spec)


def test_tool_types_are_open_and_ignore_case():
    known = {"caffe", "caffe2", "chainer", "cntk", "custom", "horovod", "mpi", "tensorflow"}
    assert known <= set(ToolType.values())
    assert ToolType.from_string("HoroVod") is ToolType.HOROVOD
    assert "jax" not in ToolType.values()
    assert ToolType.from_string("JAX") is ToolType.from_string("jax")
    assert "jax" in ToolType.values()


def test_every_public_name_loads():
    assert [getattr(nasq, name).__name__ for name in nasq.__all__] == nasq.__all__


@pytest.mark.parametrize("name", ["val_loss", "RMSE", "top1-error", "val_mae", "latency_ms"])
def test_a_metric_that_sounds_like_a_cost_needs_its_goal(name):
    with pytest.raises(ValueError, match="give minimize or maximize"):
        job_spec(metric={"name": name})
    assert job_spec(metric={"name": name, "goal": "maximize"}).metric.goal == "maximize"
    assert {job_spec(metric={"name": other}).metric.goal for other in ("mAP", "power", "f1")} == {"maximize"}


@pytest.fixture
def in_new_york():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("60h", "216000s"),
        ("2 days 12 hours", "216000s"),
        ("1.5s", "1.5s"),
        ("2027-01-04 09:00", "2027-01-04T09:00:00-05:00"),
        ("2027-07-04  9:00:30", "2027-07-04T09:00:30-04:00"),
        ("2027-01-04T09:00:00.5", "2027-01-04T09:00:00.500000-05:00"),
        ("2027/1/4 24:00", "2027-01-05T00:00:00-05:00"),
        ("Mon, 4 Jan 2027 9pm", "2027-01-04T21:00:00-05:00"),
        ("January 4th, 2027 at 12:30 AM", "2027-01-04T00:30:00-05:00"),
        ("24.01.2027 09:00", "2027-01-24T09:00:00-05:00"),
        ("2027-01-04t09:00z", "2027-01-04T09:00:00+00:00"),
        ("2027-01-04 09:00 UTC", "2027-01-04T09:00:00+00:00"),
        ("2027-01-04 09:00 UTC+2", "2027-01-04T09:00:00+02:00"),
        ("2027-01-04 09:00:00 -8", "2027-01-04T09:00:00-08:00"),
        ("2027-01-04T09:00+0530", "2027-01-04T09:00:00+05:30"),
        ("2027-01-04 09:00 America/Chicago", "2027-01-04T09:00:00-06:00"),
        ("2027-07-04 09:00 (europe/berlin)", "2027-07-04T09:00:00+02:00"),
        ("2027-11-07 01:30 -05:00", "2027-11-07T01:30:00-05:00"),
        ("!!timestamp 2001-12-14 21:59:43", "2001-12-14T21:59:43-05:00"),
    ],
)
def test_a_deadline_is_stored_so_that_it_means_the_same_everywhere(tmp_path, in_new_york, typed, stored):
    spec = read(tmp_path, f"deadline: {typed}\n{JOB}")
    assert spec.model_dump(mode="json")["deadline"] == stored
    assert read(tmp_path, spec.model_dump_json(), "job.json") == NasJobSpec.checked(spec) == spec


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("01/02/2027 09:00", "could be 2027-01-02 or 2027-02-01"),
        ("2027-01-04", "has no time"),
        ("9:00", "has no date"),
        ("60", "60 has no unit"),
        ("'60'", "60 has no unit"),
        ("20270104", "could be a date or a number of seconds"),
        ("2027-01-04 09:00 CST", "an abbreviation such as CST"),
        ("2027-01-04 09:00 Europe/Berlim", "is not a time zone"),
        ("2027-11-07 01:30", "comes twice, because daylight saving ends; give the offset -0400 or -0500"),
        ("2027-03-28 02:30 Europe/Berlin", "does not exist"),
        ("Tue 2027-01-04 09:00", "2027-01-04 is a Monday"),
        ("2027-02-30 09:00", "is not a valid time or duration"),
        ("2027-01-04 25:00", "has no valid time of day"),
        ("9999-12-31 24:00", "out of range"),
        ("2 months", "is not a valid time or duration"),
        ("0h", "must be above 0"),
        ("true", "is neither a time nor a duration"),
    ],
)
def test_a_deadline_that_is_wrong_or_could_mean_two_things_is_refused(tmp_path, in_new_york, typed, cause):
    with pytest.raises(InputError, match=f"^job.yaml:1: deadline: .*{cause}"):
        read(tmp_path, f"deadline: {typed}\n{JOB}")


def test_a_deadline_in_python_may_be_seconds_a_timedelta_or_a_datetime(tmp_path, in_new_york):
    spec = read(tmp_path, JOB)
    for given, understood in [
        (90, 90),
        (timedelta(hours=1), 3600),
        (datetime(2027, 1, 4, 9), datetime(2027, 1, 4, 14, tzinfo=UTC)),
        (datetime(2027, 1, 4, 9, tzinfo=ZoneInfo("Asia/Tokyo")), datetime(2027, 1, 4, tzinfo=UTC)),
        (datetime(2027, 11, 7, 1, 30, fold=1), datetime(2027, 11, 7, 6, 30, tzinfo=UTC)),
    ]:
        spec.deadline = given
        assert spec.deadline == understood
    for wrong in (time.time(), 20270104, datetime(2027, 1, 4).date(), float("nan")):
        with pytest.raises(ValueError, match="deadline"):
            spec.deadline = wrong


def test_check_prints_the_deadline_and_refuses_one_that_has_passed(tmp_path, in_new_york):
    read(tmp_path, f"deadline: 2100-01-04 14:00 UTC\n{JOB}")
    printed = CliRunner().invoke(check, ["job.yaml"]).output
    assert "Deadline: Monday 2100-01-04 09:00 EST (UTC-05:00), in " in printed
    read(tmp_path, f"deadline: 2020-01-06 09:00\n{JOB}")
    refusal = str(CliRunner().invoke(check, ["job.yaml"]).exception)
    assert refusal.startswith("job.yaml: deadline: is in the past: Monday 2020-01-06 09:00")
    assert describe_deadline(datetime.now(UTC) + timedelta(hours=60)).endswith(", in 2d 12h")
    assert list(map(describe_duration, (5, 90, 3599.9, 5400, 86399))) == [
        "5s",
        "1m 30s",
        "1h",
        "1h 30m",
        "24h",
    ]


def test_the_trial_count_may_be_left_out_only_if_a_budget_ends_the_search(tmp_path):
    endless = JOB.replace("  max_trial_count: 40\n", "")
    search = read(tmp_path, f"deadline: 1h\n{endless}").search
    assert (search.max_trial_count, search.trial_limit, search.failure_limit) == (None, 10**9, 100)
    assert read(tmp_path, "max_gpu_hours: 2\n" + endless.replace("gpus: 0", "gpus: 0.5")).max_gpu_hours == 2
    for text, cause in [
        (endless, "search.max_trial_count: is missing; give it, or"),
        (f"max_gpu_hours: 2\n{endless}", "cannot end a search whose trials use no GPUs"),
        ("max_gpu_hours: 2\n" + JOB.replace("gpus: 1", "gpus: 0"), "no stage uses GPUs"),
        (f"max_gpu_hours: 0\n{JOB}", "max_gpu_hours: should be greater than 0"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(tmp_path, text)


def test_an_update_may_change_budgets_and_notify_whose_urls_are_never_shown(tmp_path):
    text = f"deadline: 1h\nmax_gpu_hours: 2\nnotify: json://localhost/SECRET\n{JOB}    stall_timeout: 30m\n"
    spec = apply_update(read(tmp_path, JOB), read(tmp_path, text)).with_trial_count(50)
    assert (spec.deadline, spec.max_gpu_hours, spec.train.job.stall_timeout) == (3600, 2, 1800)
    assert [url.get_secret_value() for url in spec.notify] == ["json://localhost/SECRET"]
    assert "SECRET" not in f"{spec} {spec!r} {spec.model_dump()} {spec.model_dump_json()}"


@pytest.mark.parametrize(
    "text",
    [
        "notify: [slack://SECRET",
        "notify: {slack://SECRET}",
        "notify: {slack://SECRET, slack://SECRET}",
        "notify:\n- slack://SECRET: 1",
        "notify: !!int slack://SECRET",
        "notify: !slack://SECRET",
        "notify: *slack://SECRET",
        "notify: [" + "slack://SECRET, " * 21 + "]",
        "notify: SECRET",
        "notify: nosuchservice://SECRET",
        "notfiy: slack://SECRET",
        "notify:\nslack://SECRET:",
        "timeout: 1h\n  slack://SECRET",
        "warm_start:\n- slack://SECRET",
    ],
)
def test_no_refusal_quotes_a_notify_url(tmp_path, text):
    (tmp_path / "job.yaml").write_text(f"{JOB}{text}\n")
    result = CliRunner().invoke(check, ["job.yaml"])
    assert isinstance(result.exception, InputError)
    assert "SECRET" not in f"{result.exception} {result.output}"


def test_placement_fields_are_read_as_people_type_them(tmp_path):
    fields = "gpu_memory: 1.5 GiB\n    accelerator: [4090, H100]\n    labels: [2024, SSD]\n    exclusive: yes"
    (file := tmp_path / "job.yaml").write_text(JOB.replace("gpus: 0", fields))
    spec = NasJobSpec.checked(file)
    job = spec.search.job
    assert (job.gpu_memory, job.accelerator, job.labels) == (3 << 29, ["4090", "h100"], ["2024", "ssd"])
    assert job.exclusive is True
    file.write_text(spec.model_dump_json())
    assert NasJobSpec.checked(file).search.job == job


def stopping_early(rule):
    fields = job_spec().model_dump()
    fields["search"]["early_stopping"] = rule
    return NasJobSpec.checked(fields)


@pytest.mark.parametrize(
    ("given", "rule"),
    [
        (True, CurveStopping()),
        ({"max_step": 27}, CurveStopping(max_step=27)),
        ({}, EarlyStopping()),
        (EarlyStopping(), EarlyStopping()),
        ({"factor": 2}, EarlyStopping(first_step=1, factor=2)),
        (False, None),
    ],
)
def test_the_kind_of_early_stopping_is_kept_when_a_job_is_stored_or_updated(given, rule):
    spec = stopping_early(given)
    stored = NasJobSpec.model_validate_json(spec.model_dump_json())
    for copy in (spec, stored, with_limits(stored, parallel=7), apply_update(job_spec(), stored)):
        assert copy.search.early_stopping == rule


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_step": 9, "factor": 2}, "search.early_stopping.max_step: .* give one or the other$"),
        ({"max_steps": 9}, "search.early_stopping.max_steps: unknown key; did you mean 'max_step'"),
        ({"max_step": 0}, "search.early_stopping.max_step: should be greater"),
        (3, "search.early_stopping: expected true, false, .* not 3$"),
    ],
)
def test_a_bad_rule_for_early_stopping_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        stopping_early(given)
