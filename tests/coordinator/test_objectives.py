"""Jobs with several objectives, on real workers."""

import csv
import json

import pytest

import nasq
from tests.harness import job_spec, running
from tests.support.rules import assert_follows_the_rules

SIZE = [{"name": "size", "goal": "minimize"}]
RESULTS = [(1, 1), (9, 9), (2, 8), (7, 3), (6, 4), (8, 8.5), (5, "nan"), (5, None), (1, 2)]


@pytest.fixture
def job(ready):
    results = [{"score": score} | ({} if size is None else {"size": size}) for score, size in RESULTS]
    block = {"function": "scripted:table", "args": {"results": results}}
    return ready.run(job_spec(9, 1, job=block, keep=None, objectives=SIZE, train=(9, 2, block)))


def test_a_round_trains_the_front_and_its_models_are_chosen_by_limits(ready, job, tmp_path):
    assert_follows_the_rules(job, 9)
    assert [(job.trial(id).state, job.trial(id).reason) for id in (7, 8)] == [
        ("infeasible", "the last value of 'size' is nan"),
        ("failed", "ended without a value for 'size', which is an objective; metrics seen: 'score'"),
    ]
    shown = json.loads(ready.nasq("show", job.id, "--json").out())
    assert (shown["front"], shown["rounds"][0]["top"]) == (
        {"search": [2, 6, 4, 1], "train": [10, 11]},
        [2, 4],
    )
    assert [trial.id for trial in job.front()] == [10, 11]
    for trial in job.front("search"):
        assert (job.download(tmp_path / "out", trial.id) / "model").read_text() == f"search {trial.id - 1}"
    assert [trial.id for trial in job.trials() if trial.discarded] == [3, 7, 8]

    assert (job.best().id, job.best(max={"size": 3}).id, job.best(min={"size": 4}).id) == (10, 11, 10)
    said = ready.nasq("download", job.id, tmp_path / "small", "--max", "size=5").out()
    assert "train trial 11 (score 7, size 3)" in said
    assert (tmp_path / "small" / "model").read_text() == "train 3"
    said = ready.nasq("download", job.id, "tiny", "--max=size=2", "--min", "score=1", status=1).err()
    assert f"Search trial 1 meets them; to train it: nasq promote {job.id} 1" in said
    assert (
        "expected METRIC=NUMBER" in ready.nasq("download", job.id, "x", "--max", "size=2,5", status=2).err()
    )
    with pytest.raises(nasq.InputError, match="not both"):
        job.download(tmp_path, 1, max={"size": 1})

    text = ready.nasq("show", job.id).out()
    assert "maximize score, minimize size" in text
    assert "Pareto front of the train trials" in text
    rows = csv.DictReader(ready.nasq("show", job.id, "--csv").out().splitlines())
    assert [int(row["id"]) for row in rows if row["on_front"] == "true"] == [1, 2, 4, 6, 10, 11]
    assert list(job.to_dataframe().query("on_front").id) == [1, 2, 4, 6, 10, 11]


def test_a_larger_top_after_an_update_is_chosen_from_all_trials(ready, job):
    spec = job.spec
    spec.train.max_parallel_trial_count = 7
    spec.search.job.args["results"].append({"score": 0, "size": 99})
    job.resume(10, update=spec, keep_scores=True)
    job.wait(60)
    assert job.rounds()[-1].top == [2, 4, 1, 6, 5, 9, 3]


def test_a_small_model_is_not_stopped_for_being_less_accurate(ready):
    curves = [[9, 9], [8, 8], [1, "wait", 1], [2, "wait"]]
    args = ready.held(curves=curves, sizes={"0": 9, "1": 8, "2": 1, "3": 9})
    spec = job_spec(4, 1, job={"function": "scripted:climbs"}, args=args, objectives=SIZE)
    spec.search.early_stopping = {"first_step": 1, "factor": 3}
    job = ready.client.submit(spec)
    running(job, 3, "score", 1)
    ready.open("search", 2)
    job.wait(60)
    assert [trial.state for trial in job.trials()] == ["succeeded"] * 3 + ["stopped"]
    assert job.trial(4).reason == "stopped early: at step 1 it ranked 4 of 4, and only the best 2 could go on"
    job.delete()
    assert not ready.redis.keys(f"nasq:job:{job.id}*")


def test_a_warm_start_tries_again_what_lacks_a_new_objective(ready):
    block = {"function": "scripted:bowl", "args": {"sizes": {"1": "none"}}}
    earlier = ready.run(job_spec(3, job=block))
    job = ready.run(job_spec(2, job={"function": "scripted:bowl"}, objectives=SIZE, warm_start=earlier.id))
    assert [trial.params["x"] for trial in job.trials()] == [1, 3]
