"""How a trial's reports become its result."""

import json
import math
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from nasq.policies import result
from nasq.policies.pruning import Pruner, RungPeers, RungScore, reason_to_prune
from nasq.policies.result import Reports, Result
from nasq.spec.stage_settings import EarlyStopping
from nasq.worker.attempt.capture.capture import Capture
from nasq.worker.attempt.capture.metrics import Metrics
from nasq.worker.attempt.lease import LeaseRenewer, Trouble
from tests.harness import job_spec
from tests.support.reports import reader, rung_report
from tests.support.stepper import STOPPED, WORKER, claim, finish

PATTERNS = {"score": r"score=(\S+)", "recall": r"recall=(\S+)", "step": r"epoch (\d+)"}


def after(*lines, **options):
    metrics = reader(**options)
    for line in lines:
        metrics.read_report(json.dumps(line))
    return metrics.reports.result()


def test_a_final_value_beats_the_best_step_and_has_no_step():
    found = after({"step": 1, "score": 9}, {"step": None, "score": 5}, {"step": 2, "score": 8}, use="best")
    assert (found.metrics, found.steps) == ({"score": 5}, {})


def test_the_other_metrics_are_those_of_the_best_step_or_the_latest_before_it():
    lines = [
        {"step": 1, "score": 1, "recall": 0.1, "loss": 7},
        {"step": 2, "score": 5, "recall": 0.2},
        {"step": 3, "score": 5, "recall": 0.3, "loss": 1, "late": 1},
        {"step": 4, "score": None},
    ]
    assert after(*lines, use="best").metrics == {"score": 5, "recall": 0.2, "loss": 7}


def test_a_new_training_drops_the_last_ones_curves_and_scores_but_not_a_size():
    teacher = [{"step": 1, "score": 8}, {"step": 2, "score": 9}, {"step": None, "score": 9, "size": 3}]
    found = after(*teacher, {"nasq.new_training": True}, {"step": 1, "score": 4}, use="best")
    assert found.metrics == {"score": 4, "size": 3}


def test_a_value_that_each_attempt_reports_at_its_start_is_no_step_back():
    metrics = reader(use="best")
    earlier = {(0, "size"): 3, (0, "lr"): 1, (1, "lr"): 2, (1, "score"): 9, (2, "score"): 4}
    metrics.reports.recall(earlier, Result({"score": 9}, {"score": 1}))
    for line in ({"step": 0, "size": 3}, {"lr": 3}, {"step": 3, "score": 5}):
        metrics.read_report(json.dumps(line))
    assert metrics.value == 9


def test_what_an_interrupted_attempt_has_returned_ends_no_restart():
    reports = reader().reports
    reports.recall({}, Result({"recall": 0.3}))
    assert reports.settled() == {}
    reports.add_final("recall", 0.4)
    assert reports.settled() == {"recall": 0.4}


def test_the_best_step_counts_even_after_the_curves_are_full(monkeypatch):
    monkeypatch.setattr(result, "MAX_POINTS", 10)
    monkeypatch.setattr(result, "_MOST_EXTRA_POINTS", 10)
    reports = reader(use="best").reports
    for step in range(100):
        reports.add("score", -abs(step - 40), step)
        reports.add("loss", step, step)
    assert (reports.result().metrics, len(reports.points())) == ({"score": 0, "loss": 40}, 10)


def printed(text, patterns=PATTERNS, *, finished=True, use="best"):
    metrics = reader("score", patterns, use=use)
    capture = Capture(metrics, Path("log"), Path("no file"))
    for byte in text.encode():
        capture.add_output(bytes([byte]))
    capture.read_last_lines(is_finished=finished)
    return metrics


@pytest.mark.parametrize(
    "bar",
    [
        "\repoch {} score=1.0\repoch {} score={}\n",
        "\repoch {} score=1.0\repoch {} score={}\r\n",
        "\repoch {} score=1.0\repoch {} score={}\r          \r",  # one that does not stay
        "\n\repoch {} score=1.0\x1b[A\n\repoch {} score={}\x1b[A",  # one below another
    ],
)
def test_a_bar_counts_with_the_value_that_it_ends_on(bar):
    text = "".join(bar.format(step, step, value) for step, value in [(1, 0.4), (2, 0.6), (3, 0.5)])
    assert printed(text).reports.curve("score") == {1: 0.4, 2: 0.6, 3: 0.5}


def test_a_bar_that_is_cut_off_does_not_count():
    assert printed("epoch 1 score=0.4\n\repoch 2 score=1.0\repoch 2 score=0.9", finished=False).value == 0.4


def test_without_a_step_pattern_each_bar_is_one_step():
    text = "\rscore=1\rscore=0.4\n\rscore=1\rscore=0.6\r   \r\rscore=1\rscore=0.5"
    assert printed(text, {"score": r"score=(\S+)"}).reports.curve("score") == {0: 0.4, 1: 0.6, 2: 0.5}


def test_a_bar_that_makes_way_for_a_message_goes_on():
    text = "\rscore=1\r   \rsaving\n\rscore=1\rscore=0.4\n"
    assert printed(text, {"score": r"score=(\S+)"}).reports.curve("score") == {0: 0.4}


def test_what_a_script_prints_once_after_its_training_is_final():
    epochs = "epoch 1 score=0.9\nepoch 2 score=0.5"
    assert printed(f"{epochs}\nrecall=0.7\n").values == {"score": 0.9, "recall": 0.7}
    assert printed(f"{epochs} recall=0.7\n").values == {"score": 0.9}


def test_a_rung_has_the_best_value_so_far_if_that_is_what_ranks():
    for use, score in (("best", -9), ("last", -2)):
        pruner = Pruner(job_spec(metric={"name": "score", "use": use}), EarlyStopping(first_step=3))
        steps = {step: {"score": value} for step, value in enumerate([1, 9, 2, 10], 1)}
        assert rung_report(pruner, reader(use=use).reports, steps).rungs == [RungScore(3, 3, score)]


def test_a_step_that_is_reported_several_times_is_judged_once_it_is_over():
    pruner, reports = Pruner(job_spec(), EarlyStopping()), reader().reports
    peers = RungPeers(total=9, better=9, furthest_step=5, repeats_steps=True)
    for value in (1, 7):
        stored = pruner.judge(rung_report(pruner, reports, {1: {"score": value}}), lambda _: peers)
        assert (stored.rungs, pruner.reason) == ([], None)
    stored = pruner.judge(rung_report(pruner, reports, {2: {"score": 0}}), lambda _: peers)
    assert stored.rungs == [RungScore(1, 1, -7)]
    assert "at step 1" in pruner.reason


def test_no_trial_is_stopped_while_one_of_its_objectives_is_unknown():
    peers = RungPeers(total=5, better=5, furthest_step=9, scores=[[-9, 0, 0]] * 5)
    assert reason_to_prune(RungScore(1, 1, 0, (1, 1)), 1, peers, 2)
    assert reason_to_prune(RungScore(1, 1, 0, (1, math.nan)), 1, peers, 2) is None


class Model:
    """The rules, as a filter over everything that a trial has ever reported."""

    def __init__(self, use, measured):
        self.use, self.measured = use, measured
        self.log, self.attempt, self.reached = [], 0, None

    def restart(self, is_new_version):
        self.attempt, self.reached = self.attempt + 1, None
        if is_new_version:
            self.log = []

    def report(self, step, values):
        def is_dropped(entry):
            if entry["name"] in values and entry["step"] == step:
                return True
            if entry["attempt"] == self.attempt or step is None:
                return False
            is_outdated_final = entry["step"] is None and entry["name"] in values
            return is_outdated_final or (entry["at"] is not None and entry["at"] >= step)

        self.reached = self.reached if step is None else step
        self.log = [entry for entry in self.log if not is_dropped(entry)]
        for name, value in values.items():
            entry = {"name": name, "value": value, "step": step, "at": self.reached, "attempt": self.attempt}
            self.log.append(entry)

    def steps(self):
        return {(each["step"], each["name"]): each["value"] for each in self.log if each["step"] is not None}

    def result(self):
        by_step = [entry for entry in self.log if entry["step"] is not None]
        scores = [entry for entry in by_step if entry["name"] == "score"]
        if self.use == "best" and scores:
            best = max(scores, key=lambda entry: (entry["value"], -entry["step"]))["step"]
            by_step = sorted(
                (each for each in by_step if each["step"] <= best), key=lambda each: each["step"]
            )
        winners = {each["name"]: each for each in by_step + [e for e in self.log if e["step"] is None]}
        metrics = dict(self.measured)
        for name, entry in winners.items():
            metrics[f"{name}_in_search" if name in self.measured else name] = entry["value"]
        return metrics, winners["score"]["step"] if "score" in winners else None


class History:
    """One trial's attempts, whose reports pass through a worker's parts and the real ledger."""

    def __init__(self, fleet, rng):
        self.fleet, self.rng, self.version = fleet, rng, 1
        use, measured = rng.choice(["last", "best"]), rng.choice([{}, {"latency": 0.5}])
        measure = {"measure": {"job": {"command": ["true"]}}} if measured else {}
        self.spec = job_spec(1, metric={"name": "score", "use": use}, **measure)
        self.job, self.trial = fleet.client.submit(self.spec), 2 if measured else 1
        if measured:
            finish(fleet, claim(fleet, self.job, 1), measured)
        self.model, self.step = Model(use, measured), 0

    def run_attempt(self):
        fleet, rng = self.fleet, self.rng
        is_new_version = self.model.attempt and rng.random() < 0.2
        if is_new_version:
            self.version += 1
            self.spec.search.job.env = {"VERSION": str(self.version)}
            self.job.cancel()
            self.job.resume(update=self.spec, keep_checkpoints=rng.random() < 0.5)
        self.model.restart(is_new_version)
        self.step = rng.choice([0, self.step, rng.randint(0, self.step)])
        lease = claim(fleet, self.job, self.trial)
        reports = Reports(self.spec.metric, "search", lease.measured)
        reports.recall(fleet.ledger.read.curves(self.job.id, self.trial)[0], lease.result)
        folder = fleet.folder
        with closing(Capture(Metrics(reports, PATTERNS), folder / "log", folder / "no file")) as capture:
            capture.open()
            options = {"lease_seconds": 60, "is_stopping": lambda: False, "trouble": Trouble()}
            renewer = LeaseRenewer(fleet.ledger.worker, lease, capture, **options)
            for _ in range(rng.randint(0, 7)):
                self.report(capture)
                if rng.random() < 0.4:
                    renewer._renew()
            if rng.random() < 0.3:  # the attempt ends in the middle of a bar
                capture.add_output(
                    f"\repoch {self.step + 1} score=99\repoch {self.step + 1} score=9".encode()
                )
            capture.read_last_lines(is_finished=False)
            fleet.ledger.worker.finish(lease, renewer.unsent_progress(100), STOPPED, WORKER.store)

    def report(self, capture):
        rng = self.rng
        kind = rng.choices(["step", "repeat", "bar", "final"], [6, 2, 3, 1.5])[0]
        others = rng.sample(["recall"] if kind == "bar" else ["recall", "latency"], rng.randint(0, 1))
        names = (
            [rng.choice(["score", "recall", "latency", "size"])] if kind == "final" else ["score", *others]
        )
        values = {name: float(rng.randrange(1, 7)) for name in names}
        if kind != "final":
            self.step = rng.randint(1, self.step) if kind == "repeat" and self.step else self.step + 1
        step = None if kind == "final" else self.step
        if kind == "bar":
            shown = " ".join(f"{name}={value}" for name, value in values.items())
            capture.add_output(f"\repoch {step} score=99\repoch {step} {shown}\n".encode())
        else:
            capture.add_report(json.dumps({"step": step, **values}))
        self.model.report(step, values)


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_a_trial_gives_the_result_of_an_independent_model(fleet, seed):
    rng = Random(seed)
    for _ in range(50):
        history = History(fleet, rng)
        for _ in range(rng.randint(1, 5)):
            history.run_attempt()
            trial = history.job.trial(history.trial)
            assert (trial.metrics, trial.step) == history.model.result()
            assert (trial.value, trial.version) == (trial.metrics.get("score"), history.version)
            assert fleet.ledger.read.curves(history.job.id, trial.id)[0] == history.model.steps()
        history.job.cancel()
