"""Optuna's objectives and studies. Each objective also runs under the real Optuna."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

import optuna
import pytest

import nasq
from nasq.checks.mistakes import likely_mistakes
from nasq.runtime import suggestions
from nasq.samplers.learned.space import SpaceLearner
from tests.harness import TRIALS, job_spec
from tests.trials import objectives

optuna.logging.set_verbosity(optuna.logging.ERROR)


def objective_job(name, count, parallel=2, **top):
    block = {"protocol": "optuna", "function": f"objectives:{name}", "preload": ["optuna"]}
    search = {
        "max_trial_count": count,
        "max_parallel_trial_count": parallel,
        "job": block,
        **top.pop("search", {}),
    }
    return nasq.NasJobSpec.checked({"code": TRIALS, "metric": {"name": "score"}, "search": search, **top})


def under_optuna(name, params, **options):
    study = optuna.create_study(**options)
    study.enqueue_trial(params)
    study.optimize(getattr(objectives, name), n_trials=1)
    return study.trials[0]


@pytest.mark.parametrize("name", ["conditional", "layers"])
def test_an_objective_gives_what_it_gives_under_optuna_and_its_winner_is_trained(ready, name):
    spec = objective_job(name, 14)
    spec.train = nasq.TrainTrialSpec(frequency=14, max_parallel_trial_count=1, job=spec.search.job)
    job = ready.run(spec)
    assert (job.state, job.summary().counts["search"]["succeeded"]) == ("succeeded", 14)
    for trial in job.trials():
        twin = under_optuna(name, trial.params)
        assert (trial.params, trial.value, trial.attributes) == (twin.params, twin.value, twin.user_attrs)
    assert len({frozenset(trial.params) for trial in job.trials()}) > 1
    assert job.best().params == job.trial(job.best().search_trial).params
    assert "(as recorded)" in ready.nasq("rerun", job.id, 1).out()


def test_should_prune_follows_early_stopping_and_the_objective_ends_itself(ready):
    spec = objective_job("pruning", 5, 1, search={"early_stopping": {"first_step": 1, "factor": 3}})
    job = ready.run(spec, first=[{"height": height} for height in (0.5, 0.6, 0.1, 0.9, 0.2)])
    assert [(trial.state, trial.attributes.get("pruned_at")) for trial in job.trials()] == [
        *[("succeeded", None)] * 2,
        ("stopped", 1),
        ("succeeded", None),
        ("stopped", 1),
    ]
    assert job.trial(3).reason.startswith("stopped early: at step 1 it ranked 3 of 3")
    assert job.trial(4).value == under_optuna("pruning", {"height": 0.9}).value


@pytest.mark.parametrize(
    ("name", "stops_early", "warned"),
    [("pruning", False, True), ("pruning", True, False), ("layers", False, False)],
)
def test_only_an_objective_that_prunes_without_early_stopping_gets_a_warning(name, stops_early, warned):
    mistakes = likely_mistakes(objective_job(name, 5, search={"early_stopping": stops_early}))
    assert any("should_prune() is always false" in mistake for mistake in mistakes) == warned


def test_an_objective_sees_the_best_so_far_and_enqueued_values_are_checked_as_in_optuna(ready):
    first = [{"x": 5, "kind": "a"}, {"x": 3, "kind": "a", "X": 1}, {"x": 20, "kind": "a"}, {"kind": "c"}]
    job = ready.run(objective_job("keeps_the_best", 4, 1), first=first)
    assert [trial.attributes.get("is_best") for trial in job.trials()] == [True, False, True, None]
    assert "has not asked for the enqueued X" in job.logs(2)
    assert "x=20 is outside the range" in job.logs(3)
    assert "the enqueued 'c' is not in ['a', 'b']" in job.trial(4).reason


def test_a_tuple_gives_the_metric_and_then_the_objectives(ready):
    goals = [{"name": name, "goal": "minimize"} for name in ("one", "two")]
    job = ready.run(objective_job("two_objectives", 8, metric=goals[0], objectives=goals[1:]))
    study = optuna.create_study(directions=["minimize"] * 2)
    for trial in job.trials():
        study.add_trial(twin := under_optuna("two_objectives", trial.params, directions=study.directions))
        assert [trial.metrics["one"], trial.metrics["two"]] == twin.values
    assert {trial.id - 1 for trial in job.front()} == {trial.number for trial in study.best_trials}
    assert "list the others under `objectives`" in ready.run(objective_job("two_objectives", 1)).reason


@pytest.mark.parametrize("algorithm", ["bayes", "random"])
def test_a_small_learned_space_runs_out(ready, algorithm):
    job = ready.run(objective_job("few", 50, algorithm=algorithm))
    assert job.reason == "every architecture of the space was tried"
    assert {trial.value for trial in job.trials()} == {0, 1, 2, 3}
    assert len(job.trials()) < 10


def test_the_space_is_learned_with_its_conditions():
    learner, count = SpaceLearner({}), suggestions.numbers(int, 1, 4, 1, False)
    for layers in (2, 4):
        asked = {"n": layers, **{f"width_{i}": 1 for i in range(layers)}}
        learner.add(
            {name: {"value": v, "distribution": count} for name, v in asked.items()},
            is_finished=True,
            is_own=True,
        )
    everything = dict.fromkeys(learner.space().decisions, 1)
    assert [len(learner.space().active(everything | {"n": n})) - 1 for n in (1, 2, 4)] == [2, 2, 4]


def test_a_jobs_first_trials_take_each_choice_and_each_part_of_a_range_in_turn():
    def drawn(distribution, count):
        return [suggestions.draw(distribution, "a", serial * 77, (5, serial)) for serial in range(count)]

    assert Counter(drawn(suggestions.choice("abcde"), 10)) == dict.fromkeys("abcde", 2)
    assert sorted(map(int, drawn(suggestions.numbers(float, 0, 8, None, False), 8))) == list(range(8))


def test_an_imported_study_keeps_its_trials_meaning_and_warm_starts_a_job(ready, tmp_path):
    url = f"sqlite:///{tmp_path}/my study.db"
    study = optuna.create_study(
        study_name="old", storage=url, direction="maximize", sampler=optuna.samplers.RandomSampler(0)
    )
    study.optimize(objectives.mixed_ends, n_trials=30, catch=[ValueError])
    study.ask()
    optuna.create_study(study_name="other", storage=url)
    before = (tmp_path / "my study.db").read_bytes()
    done = ready.nasq("import", url, "--study", "old")
    assert done.err() == "Trials: 18 succeeded, 6 stopped, 6 failed; 1 unfinished left out\n"
    assert (tmp_path / "my study.db").read_bytes() == before
    job = ready.client.job(done.out().strip())
    assert [trial.params for trial in job.trials()] == [trial.params for trial in study.trials[:30]]
    assert (job.state, job.best().value, job.steps(4)) == (
        "succeeded",
        study.best_value,
        {1: {"value": study.trials[3].value}},
    )
    assert json.loads(ready.nasq("show", job.id, "--json").out())["best"]["id"] == study.best_trial.number + 1
    ready.nasq("report", job.id)
    with pytest.raises(nasq.InputError, match="was imported from Optuna"):
        job.resume(40)

    declared = job_spec(2, 1, algorithm="bayes", job={"function": "scripted:bowl"}, warm_start=[job.id])
    for spec in (objective_job("mixed_ends", 2, 1, warm_start=[job.id]), declared):
        assert abs(ready.run(spec).trial(1).params["x"] - 70) < 10
    job.delete()
    assert not ready.redis.keys(f"nasq:job:{job.id}*")

    for arguments, message in [
        ([url, "--study", "olt"], "did you mean 'old'?"),
        ([f"sqlite:///{tmp_path}/none.db", "--study", "old"], "there is no file"),
        (["nodriver://me:secret@localhost/db", "--study", "old"], "nodriver://me:***@localhost/db"),
        (
            [tmp_path / "my study.db"],
            "is a SQLite database, not a job file; for an Optuna study: nasq import",
        ),
    ]:
        assert message in ready.nasq("import", *arguments, status=2).err()
    assert not (tmp_path / "none.db").exists()


def test_a_journal_with_two_objectives_is_imported_with_its_front(ready, tmp_path):
    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(str(tmp_path / "journal.log"))
    )
    study = optuna.create_study(
        study_name="two",
        storage=storage,
        directions=["minimize"] * 2,
        sampler=optuna.samplers.RandomSampler(0),
    )
    study.optimize(objectives.two_objectives, n_trials=120)
    job = ready.client.job(ready.nasq("import", tmp_path / "journal.log", "--study", "two").out().strip())
    assert {trial.attributes["optuna_number"] for trial in job.front()} == {
        trial.number for trial in study.best_trials
    }


@pytest.mark.parametrize(("written_by", "stored"), [("4.5.0", "09:00:00"), ("5.0.0", "00:00:00")])
def test_imported_times_are_right_whichever_optuna_wrote_the_database(ready, tmp_path, written_by, stored):
    study = optuna.create_study(study_name="s", storage=f"sqlite:///{tmp_path}/study.db")
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=1)
    with closing(sqlite3.connect(tmp_path / "study.db")) as database, database:
        database.execute("UPDATE version_info SET library_version = ?", [written_by])
        database.execute("UPDATE trials SET datetime_start = ?", [f"2025-03-01 {stored}.000000"])
    job = ready.nasq("import", tmp_path / "study.db", "--study=s", env={"TZ": "JST-9"}).out().strip()
    assert ready.client.job(job).trial(1).started_at == datetime(2025, 3, 1, tzinfo=UTC)
