"""`resume --update` makes a new version of a stage, and nothing of the old one counts under it."""

import json
import shutil
from contextlib import closing

import psutil
import pytest

import nasq
from tests.harness import TRIALS, Fleet, job_spec, running, until


def tracing(fleet, scores, code=TRIALS, **env):
    block = {"function": "results:leaves_traces", "env": {"SCORES": json.dumps(scores), **env}}
    return job_spec(1, job=block, args=fleet.held(), metric={"name": "score", "use": "best"}, code=code)


def restart(job, attempt, **options):
    """Cancel the job while this attempt runs, and return the trial once the next attempt has reported."""
    running(job, 1, "attempt", attempt)
    job.cancel()
    job.wait(60)
    job.resume(**options)
    return running(job, 1, "attempt", attempt + 1)


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.system)])
def served(request, tmp_path):
    if request.param == "folder":
        yield request.getfixturevalue("ready")
        return
    with closing(Fleet(tmp_path, s3=request.getfixturevalue("s3"))) as fleet:
        fleet.coordinator()
        fleet.worker("one")
        yield fleet


@pytest.mark.parametrize(("keep", "checkpoints"), [(False, []), (True, ["v1"])])
def test_a_trial_starts_over_under_a_new_version_and_the_old_scores_never_come_back(
    served, keep, checkpoints
):
    job = served.client.submit(tracing(served, [9, 9, 9, 9]))
    trial = restart(job, 1, update=tracing(served, [2, 1]), keep_checkpoints=keep)
    assert (trial.version, trial.value, trial.attributes["found"]) == (2, 2, [[], checkpoints])
    trial = restart(job, 2)
    assert trial.attributes["found"] == [["v2"], [*checkpoints, "v2"]]
    served.open("attempt", 3)
    best = job.wait(60).best
    assert (best.value, best.step, job.steps(1)) == (2, 1, {1: {"score": 2}, 2: {"score": 1}})
    assert {path.name for path in job.download("model").iterdir()} == {"nasq.json", "v2"}


@pytest.mark.parametrize("keep", [False, True])
def test_the_old_model_is_not_handed_over_if_the_new_version_saves_none(served, keep):
    job = served.client.submit(tracing(served, [9]))
    restart(job, 1, update=tracing(served, [2], WRITES_NOTHING="1"), keep_checkpoints=keep)
    served.open("attempt", 2)
    assert job.wait(60).best.value == 2
    assert [path.name for path in job.download("model").iterdir()] == ["nasq.json"]


def test_a_restart_that_begins_again_and_ends_sooner_has_only_its_own_steps(ready, tmp_path):
    script = (
        'if [ $NASQ_ATTEMPT = 1 ]; then S="5 6 9"; else S="5 6"; fi; for s in $S; do echo score=$s; done; '
    )
    script += "echo attempt=$NASQ_ATTEMPT; [ $NASQ_ATTEMPT = 2 ] || sleep 600"
    patterns = {"score": r"score=(\d)", "attempt": r"attempt=(\d)"}
    block = {"function": None, "command": ["sh", "-c", script], "metric_patterns": patterns}
    job = ready.client.submit(job_spec(1, job=block, metric={"name": "score", "use": "best"}))
    assert running(job, 1, "attempt", 1).value == 9
    job.cancel()
    job.wait(60)
    job.resume()
    assert job.wait(60).best.value == 6


def test_the_best_step_counts_although_its_worker_froze_before_it_could_pass_it_on(hasty):
    hasty.coordinator()
    frozen = psutil.Process(hasty.worker("frozen").pid)
    block, metric = {"function": "results:keeps_its_best"}, {"name": "score", "use": "best"}
    job = hasty.client.submit(job_spec(1, job=block, args=hasty.held(), metric=metric))
    running(job, 1, "score", 1)
    for process in (frozen, *frozen.children()):
        process.suspend()
    hasty.open("epoch", 2)
    until((hasty.gates / "saved-2").exists)
    hasty.worker("other")
    best = job.wait(60).best
    assert (best.attempts, best.value, (job.download("model") / "model").read_text()) == (2, 9, "9")
    assert job.steps(1) == {1: {"score": 1}, 2: {"score": 9}, 3: {"score": 2}}


def test_only_a_change_to_the_code_or_the_job_block_makes_a_new_version(ready, tmp_path):
    code = tmp_path / "code"
    code.mkdir()
    for name in ("results.py", "scripted.py"):
        shutil.copy(TRIALS / name, code)
    spec, file = tracing(ready, [1], code), code / "job.json"
    file.write_text(spec.model_dump_json())
    job = ready.client.submit(file)
    spec.timeout = 3600
    (code / "nohup.out").write_text("search 1/1")
    file.write_text(spec.model_dump_json())
    trial = restart(job, 1, update=file)
    assert (trial.version, trial.attributes["found"]) == (1, [["v1"], ["v1"]])
    (code / "settings.json").write_text('{"lr": 0.1}')
    trial = restart(job, 2, update=file)
    assert (trial.version, trial.attributes["found"]) == (2, [[], []])


def scored(search, train, top=1, **more):
    spec = job_spec(len(search), 1, job={"function": "results:by_stage"}, args={"search": search}, **more)
    block = nasq.TrialJobSpec(function="results:by_stage", args={"train": train})
    spec.train = nasq.TrainTrialSpec(frequency=100, max_parallel_trial_count=top, job=block)
    return spec


def test_the_leader_is_trained_under_a_new_version_which_then_ranks_first(ready):
    job = ready.run(scored([1, 2, 3], [7, 8, 9], top=2))
    job.resume(update=scored([1, 2, 3], [3, 4, 5], top=2))
    assert job.wait(60).state == "succeeded"
    assert [(each.params["x"], each.version) for each in job.trials("train")] == [(2, 1), (1, 1), (2, 2)]
    assert {each.version for each in job.trials("search")} == {1}
    assert job.best() == job.best(min={"score": 0}) == job.front()[0] == job.trial(6)
    assert (job.download("model") / "model.json").read_text() == "5"
    assert job.agreement().pairs == 1
    assert job.promote(2).id == 7


def test_a_training_that_outlasts_its_job_is_restarted_under_a_new_version(ready):
    old = scored([1, 2], ["waits", 5])
    old.train.job.args["gates"] = str(ready.gates)
    job = ready.run(old)
    late = job.promote(1)
    until(lambda: job.trial(late.id).state == "running")
    job.resume(update=scored([1, 2], [3, 4]))
    job.wait(60)
    assert [(each.value, each.version) for each in job.trials("train")] == [(5, 1), (3, 2), (4, 2)]


def test_a_job_that_ends_with_only_an_older_versions_model_says_so(ready):
    job = ready.run(scored([1], [5]))
    job.resume(update=scored([1], [None]))
    assert job.wait(60).reason == "no training has succeeded since the update, so the best, trial 2, is older"


def test_with_several_objectives_the_whole_top_is_trained_again(ready):
    def spec(bonus):
        results = [{"score": x + bonus, "size": x} for x in range(3)]
        search = [{"score": x, "size": x} for x in range(3)]
        return scored(search, results, top=3, objectives=[{"name": "size", "goal": "minimize"}])

    job = ready.run(spec(20))
    job.resume(update=spec(10))
    job.wait(60)
    assert [(each.value, each.version) for each in job.front()] == [(12, 2), (11, 2), (10, 2)]


def test_a_forecast_uses_only_the_current_version(ready):
    job = ready.run(scored([1, 2], [3, 4]))
    assert len(ready.ledger.budget.facts(job.id).trainings) == 1
    spec = scored([1, 2], [3, 4])
    spec.train.job.labels = ["nobody-has-this"]
    job.resume(update=spec)
    facts = ready.ledger.budget.facts(job.id)
    assert (facts.trainings, len(facts.search_seconds)) == ([], 2)


def test_a_change_to_what_the_search_scores_is_refused_unless_the_scores_are_kept(ready):
    job = ready.run(scored([1], [3, 4]))
    file = ready.write(scored([1, 2], [3, 4]))
    refusal = ready.nasq("resume", job.id, "--update", file, status=2).err()
    assert "search.job.args differs" in refusal
    assert f'warm_start: "{job.id}"' in refusal
    assert "give --update too" in ready.nasq("resume", job.id, "--keep-scores", status=2).err()
    assert "New version of search," in ready.nasq("resume", job.id, "--update", file, "--keep-scores").err()
    assert job.wait(60).best.value == 4
