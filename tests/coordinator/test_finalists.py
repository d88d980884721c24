"""Baselines, seeds and verdicts on real fleets."""

import json
import re
from statistics import fmean, stdev

import pytest

from tests.harness import job_spec, script, until
from tests.support.web import fetch, start_dashboard

pytestmark = pytest.mark.system


def seeded_spec(means, default=None, seeds=1, top=2, noise=0.002, **more):
    """A grid over `means`, with an accuracy. With `default`, the baseline `{}` has that mean."""
    job = {"function": "seeded:run", "args": {"means": means, "default": default, "noise": noise}}
    count = len(means) + (default is not None)
    baseline = None if default is None else {}
    metric = {"name": "val_accuracy"}
    spec = job_spec(
        count, size=len(means), job=job, train=(99, top, job), baseline=baseline, metric=metric, **more
    )
    spec.train.seeds = seeds
    return spec


def seed_of(job, trial, folder):
    return int((job.download(folder / f"trial-{trial}", trial) / "seed").read_text())


def test_a_job_with_a_baseline_and_seeds_says_everywhere_that_its_winner_is_better(fleet):
    fleet.coordinator()
    fleet.worker("one", slots=3)
    job = fleet.run(seeded_spec([0.7, 0.95, 0.8, 0.947], default=0.9, seeds=4))

    shown = json.loads(fleet.nasq("show", job.id, "--json").out())
    trials = {trial["id"]: trial for trial in shown["search_trials"] + shown["train_trials"]}
    assert shown["state"] == "succeeded"
    assert (trials[1]["baseline"], trials[1]["params"]) == (True, {})
    winner, _, baseline = shown["finalists"]
    assert [trials[each["search_trial"]]["params"] for each in shown["finalists"]] == [{"x": 1}, {"x": 3}, {}]
    assert [each["baseline"] for each in shown["finalists"]] == [False, False, True]
    for finalist in (winner, baseline):
        values = [trials[id]["value"] for id in finalist["trials"]]
        assert len(values) == 4
        assert (finalist["mean"], finalist["stderr"]) == pytest.approx((fmean(values), stdev(values) / 2))
    assert shown["best"]["id"] == max(winner["trials"], key=lambda id: trials[id]["value"])
    verdict = shown["verdict"]
    assert (verdict["winner"], verdict["against"], verdict["clear"]) == (winner["search_trial"], 1, True)
    assert verdict["lead"] == pytest.approx(winner["mean"] - baseline["mean"])
    assert 0.04 < verdict["low"] < verdict["lead"] < verdict["high"] < 0.06
    assert shown["agreement"]["pairs"] == 3

    seeds = [[seed_of(job, id, fleet.folder) for id in each["trials"]] for each in (winner, baseline)]
    assert seeds[0][1:] == seeds[1][1:]
    assert len({*seeds[0], *seeds[1]}) == 5
    assert "(as recorded)" in fleet.nasq("rerun", job.id, winner["trials"][-1]).out()

    sentence = r"The winner, search trial \d, beats your baseline by [45]\.\d+ points \([45]\.\d+ to 5\.\d+\)"
    fleet.nasq("report", job.id, "--output", "report.html")
    downloaded = fleet.nasq("download", job.id, "winner")
    page = fetch(f"{start_dashboard(fleet).url}/jobs/{job.id}")[1]
    printed = " ".join(fleet.nasq("show", job.id).out().split())
    report = (fleet.folder / "report.html").read_text()
    for text in (printed, downloaded.err(), page, report, job._repr_html_()):
        assert re.search(sentence, text)
    assert "Finalists" in printed

    about = json.loads((fleet.folder / "winner" / "nasq.json").read_text())
    assert (about["job"], about["trial"], about["params"]) == (job.id, shown["best"]["id"], {"x": 1})
    assert (about["metric"], about["value"], about["version"]) == ("val_accuracy", shown["best"]["value"], 1)
    assert about["seed"] == int((fleet.folder / "winner" / "seed").read_text())
    assert about["code_digest"] == fleet.ledger.read.code_version(job.id).digest
    assert about["git_commit"] == shown["git_commit"]
    assert (about["verdict"], about["finalist"]) == (verdict, winner)


def test_nasq_confirm_tests_the_lead_of_a_job_that_has_ended_with_one_seed(machine):
    spec = machine.write(seeded_spec([0.5, 0.6], default=0.9))
    ran = " ".join(machine.nasq("run", spec).out().split())
    id = re.search(r"with one seed that lead is untested. To test it: nasq confirm (\w+)", ran)[1]
    before = json.loads(machine.nasq("show", id, "--json").out())
    assert before["verdict"] is None
    assert [(len(each["trials"]), each["stderr"]) for each in before["finalists"]] == [(1, None)] * 3

    assert "from 2 to 100, not 1" in machine.nasq("confirm", id, "--seeds", 1, status=2).err()
    confirmed = " ".join(machine.nasq("confirm", id, "--seeds", 3).out().split())
    runner_up = before["finalists"][1]["search_trial"]
    assert f"Nothing beat your baseline: it leads the runner-up, search trial {runner_up}, by " in confirmed
    after = json.loads(machine.nasq("show", id, "--json").out())
    assert (after["state"], after["ended_at"], after["active"]) == ("succeeded", before["ended_at"], False)
    assert (after["verdict"]["winner"], after["verdict"]["against"], after["best"]["baseline"]) == (
        1,
        runner_up,
        True,
    )
    assert [len(each["trials"]) for each in after["finalists"]] == [3, 3, 3]


@pytest.mark.parametrize("early_stopping", [{"first_step": 1, "factor": 2}, True])
def test_the_worst_baseline_is_never_stopped_and_is_trained_beside_the_best(fleet, early_stopping):
    fleet.coordinator()
    fleet.worker("one", slots=3)
    job = {"function": "seeded:with_curve"}
    spec = job_spec(16, 3, size=16, job=job, train=(99, 1, job), baseline={}, keep=1).model_dump()
    spec["search"]["early_stopping"] = early_stopping
    job = fleet.run(spec | {"algorithm": "random"})
    baseline = job.trial(1)
    assert (baseline.state, baseline.step, baseline.attempts, baseline.discarded) == (
        "succeeded",
        8,
        1,
        False,
    )
    assert sorted(trial.baseline for trial in job.trials("train", "succeeded")) == [False, True]


def test_with_flags_an_empty_baseline_is_the_scripts_own_defaults(fleet):
    code = fleet.folder / "code"
    code.mkdir()
    (code / "train.py").write_text(
        "import argparse\n"
        "parser = argparse.ArgumentParser()\n"
        "parser.add_argument('--x', type=int, default=77)\n"
        "print(f'score={parser.parse_args().x}')\n"
    )
    fleet.coordinator()
    fleet.worker("one")
    job = fleet.run(job_spec(2, job=script("train.py"), code=code, baseline={}))
    assert [(trial.baseline, trial.value) for trial in job.trials()] == [(True, 77), (False, 0)]


def test_an_optuna_objective_gets_the_baseline_and_the_job_names_what_that_leaves_out(fleet):
    fleet.coordinator()
    fleet.worker("one")
    job = {"function": "seeded:objective", "protocol": "optuna"}
    job = fleet.run(job_spec(2, job=job, algorithm="random", space={}, baseline={"lr": 5.0, "dropuot": 0}))
    assert job.trial(1).params["lr"] == 5
    assert job.reason.startswith("the baseline does not give dropout, which the objective asks for")


def test_a_job_with_a_deadline_and_seeds_ends_in_time_with_its_verdict(fleet):
    def job(seconds):
        return {"function": "seeded:timed", "args": {"seconds": seconds}}

    fleet.coordinator()
    fleet.worker("one", slots=4)
    spec = job_spec(
        None,
        4,
        size=10**6,
        algorithm="random",
        job=job(0.5),
        train=(1000, 2, job(3)),
        baseline={},
        deadline=70,
    )
    spec.train.seeds = 3
    job = fleet.client.submit(spec)
    until(lambda: job.summary().confirming, 80)
    assert job.summary().verdict is None
    summary = job.wait(60)
    assert (summary.state, summary.reason) == ("succeeded", "the search stopped for the job's deadline")
    assert summary.ended_at <= summary.deadline
    assert (summary.verdict.against, summary.verdict.clear) == (1, True)
    leader = max(job.trials("search", "succeeded"), key=lambda trial: trial.value)
    assert summary.verdict.winner == leader.id
    print("ended after", summary.ended_at - summary.created_at, summary.counts, job.finalists())
