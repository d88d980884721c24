"""How jobs end, and what a user can do to one by hand."""

import json

import pytest

import nasq
from tests.harness import command, job_spec, running, until
from tests.support.rules import assert_closed_by_chords


def test_a_small_space_is_searched_once_over_and_gets_a_final_round(ready):
    job = ready.run(job_spec(50, 8, size=20, algorithm="random", train=(15, 1)))
    assert (job.state, job.reason) == ("succeeded", "every architecture of the space was tried")
    assert sorted(trial.params["x"] for trial in job.trials("search")) == list(range(20))
    assert [each.after for each in job.rounds()] == [15, 20]


def test_a_long_search_is_fed_by_the_coordinator(ready):
    script = 'echo "{\\"score\\": {x}}" >> "$NASQ_METRICS_FILE"'
    job = ready.run(job_spec(90, 4, algorithm="random", job=command("sh", "-c", script)))
    assert len({trial.value for trial in job.trials(state="succeeded")}) == 90


@pytest.mark.parametrize(
    ("values", "limit", "completions", "reason"),
    [
        (
            [1, None, 2, None, 3],
            2,
            4,
            "2 search trials failed, which is the limit; trial 4: RuntimeError: x=3",
        ),
        ([None] * 20, None, 5, "the first 5 search trials all failed; trial 5: RuntimeError: x=4"),
        ([1] + [None] * 12, 0, 8, "7 search trials failed, which is the limit"),
        ([None] * 6, 10, 6, "no search trial succeeded; trial 6: RuntimeError"),
        (["nan"] * 6, 1, 6, "no search trial succeeded; trial 6: the last value of 'score' is nan"),
    ],
)
def test_a_job_fails_with_its_cause(ready, values, limit, completions, reason):
    summary = ready.run(job_spec(len(values), 1, args={"values": values}, failures=limit)).summary()
    assert (summary.state, summary.completions) == ("failed", completions)
    assert summary.reason.startswith(reason)


def test_a_job_whose_train_trials_all_fail_has_failed_and_keeps_its_best_search_trial(ready):
    job = ready.run(job_spec(2, 1, train=(2, 1, {"args": {"values": [None, None]}})))
    assert job.state == "failed"
    assert job.reason.startswith("no train trial succeeded; trial 4: RuntimeError")
    assert (job.best().stage, job.best().value) == ("search", 1)
    job.resume(update=job_spec(2, 1, train=(2, 1)), retry_failed=True)
    assert job.wait(60).state == "succeeded"
    assert (job.best().stage, job.best().search_trial, job.best().round) == ("train", 2, None)


def test_a_failing_job_lets_running_train_trials_finish(ready):
    args = ready.held(2, values=[1, 2, None, 3])
    job = ready.client.submit(job_spec(4, 1, args=args, failures=1, train=(1, 1, {"args": ready.held(0)})))
    running(job, 2)
    ready.open("search", 2)
    until(lambda: job.state == "failed")
    assert [trial.state for trial in job.trials("train")] == ["running", "cancelled"]
    with pytest.raises(TimeoutError):
        job.wait(0.2)
    ready.open("train", 0)
    assert job.wait(60).best.id == 2
    job.resume()  # the failure count starts again
    assert job.wait(60).state == "succeeded"
    assert_closed_by_chords(job)


def test_a_job_fails_at_its_timeout_and_resuming_restarts_the_clock(fleet):
    fleet.coordinator()
    job = fleet.run(job_spec(2, 2, timeout="0.5s"))
    assert (job.state, job.reason) == ("failed", "the job reached its timeout of 0.5 s")
    assert {trial.state for trial in job.trials()} == {"cancelled"}
    fleet.worker("late")
    job.resume(update=job_spec(2, 2, timeout="1h"))
    assert job.wait(60).state == "succeeded"


def test_architectures_given_by_hand_run_first_and_count_in_the_budget(fleet):
    job = fleet.client.submit(job_spec(6, 3), first=[{"x": 50}, {"x": 50.0}])
    added = job.enqueue({"x": 70})
    assert (added.id, added.state, added.params) == (4, "queued", {"x": 70})
    assert job.enqueue({"x": 70}).id == 4
    assert job.enqueue({"x": 2}).id == 5  # the sampler's next proposal
    fleet.coordinator("--no-reconciler")
    fleet.worker("only")
    job.wait(60)
    in_order = [trial.params["x"] for trial in sorted(job.trials(), key=lambda trial: trial.completion)]
    assert in_order[:3] == [50, 70, 2]
    assert sorted(in_order[3:]) == [0, 1, 3]
    assert job.enqueue({"x": 1}).state == "succeeded"
    with pytest.raises(nasq.InputError, match="no budget left"):
        job.enqueue({"x": 99})


def test_bad_architectures_are_refused_before_anything_is_stored(fleet):
    with pytest.raises(nasq.InputError, match=r"first\.1\.x: 100 is not among 0 to 99"):
        fleet.client.submit(job_spec(), first=[{"x": 1}, {"x": 100}])
    with pytest.raises(nasq.InputError, match="more than search"):
        fleet.client.submit(job_spec(1), first=[{"x": 1}, {"x": 2}])
    assert fleet.client.jobs() == []
    assert fleet.redis.keys() == [b"nasq:format"]


def test_promoting_by_hand_during_and_after_the_job(ready):
    job = ready.client.submit(job_spec(3, 1, args=ready.held(2), train=(3, 2)))
    running(job, 3)
    with pytest.raises(nasq.InputError, match="trial 3 is a running search trial"):
        job.promote(3)
    early = job.promote(2)
    assert (early.stage, early.search_trial, early.round) == ("train", 2, None)
    ready.open("search", 2)
    job.wait(60)
    assert [(each.top, each.promoted) for each in job.rounds()] == [([3, 2], [3])]
    assert job.promote(2).id == early.id
    late = job.promote(1)
    assert job.wait(60).state == "succeeded"
    assert job.trial(late.id).state == "succeeded"


def test_a_job_without_a_train_stage_cannot_promote(ready):
    with pytest.raises(nasq.InputError, match="has no train stage"):
        ready.run(job_spec(1)).promote(1)


def test_resuming_with_new_code_retries_the_failures_on_top_of_the_budget(ready, tmp_path):
    code = tmp_path / "my code"
    code.mkdir()
    (code / "model.py").write_text("def train(trial): return 1 / trial.params['x']")
    spec = job_spec(3, 1, code=code, job={"function": "model:train"}, failures=1)
    job = ready.run(spec)
    assert job.state == "failed"
    (code / "model.py").write_text("def train(trial): return 7")
    job.resume(update=spec, retry_failed=True)
    assert job.wait(60).state == "succeeded"
    assert [(t.params["x"], t.value) for t in job.trials()] == [(0, None), (0, 7), (1, 7), (2, 7)]
    job.resume(retry_failed=True)
    assert job.wait(60).completions == 4


def test_resuming_refuses_what_would_change_the_meaning_of_past_trials(ready):
    job = ready.run(job_spec(3))
    with pytest.raises(nasq.InputError, match="space differs"):
        job.resume(update=job_spec(3, size=7))
    with pytest.raises(nasq.InputError, match="metric differs"):
        job.resume(update=job_spec(3, metric={"name": "score", "goal": "minimize"}))
    with pytest.raises(nasq.InputError, match="already has 3 search trials"):
        job.resume(max_trial_count=2)
    assert (job.state, job.spec.search.max_trial_count) == ("succeeded", 3)


def test_an_update_moves_queued_trials_to_the_new_queue(ready):
    job = ready.client.submit(job_spec(2, job={"gpus": 1}))
    with pytest.raises(nasq.InputError, match="still running"):
        job.resume(update=job_spec(2))
    job.cancel()
    job.resume(update=job_spec(2))
    assert job.wait(60).state == "succeeded"
    assert {trial.queue for trial in job.trials()} == {"nasq.custom.cpu"}


def test_an_update_also_moves_a_trial_that_was_promoted_after_the_end(ready):
    job = ready.client.submit(job_spec(2, 1, train=(2, 1, {"gpus": 1})))
    until(job.rounds)
    job.cancel()
    promoted = job.promote(1)
    job.resume(update=job_spec(2, 1, train=(2, 1)))
    assert job.wait(60).state == "succeeded"
    assert job.trial(promoted.id).state == "succeeded"


def test_turning_on_skip_superseded_spares_only_what_was_promoted_by_hand(ready):
    job = ready.client.submit(job_spec(4, 1, train=(1, 1, {"gpus": 1})))
    until(lambda: len(job.rounds()) == 4)
    assert job.promote(3).round == 2
    job.cancel()
    update = job_spec(4, 1, train=(1, 1))
    update.train.skip_superseded = True
    job.resume(update=update)
    job.wait(60)
    assert [trial.state for trial in job.trials("train")] == ["cancelled", "succeeded"] * 2


def test_download_and_delete(ready, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "scripted.py").write_text(
        "def run(t):\n t.report(score=t.params['x']); print(1); (t.output_dir / 'who').write_text(t.stage)"
    )
    keys = set(ready.redis.keys("nasq:code*"))
    job = ready.run(job_spec(2, code=tmp_path / "code", train=(2, 1)))
    assert (job.download(tmp_path / "best") / "who").read_text() == "train"
    assert (job.download(tmp_path / "other", trial=1) / "who").read_text() == "search"
    job.delete()
    assert not ready.redis.keys(f"nasq:*{job.id}*")
    assert set(ready.redis.keys("nasq:code*")) == keys
    assert not (ready.folder / "home" / "artifacts" / job.id).exists()
    with pytest.raises(nasq.InputError, match="there is no job"):
        ready.client.job(job.id)


def test_a_running_job_cannot_be_deleted(ready):
    job = ready.client.submit(job_spec(1, args=ready.held()))
    running(job, 1)
    with pytest.raises(nasq.InputError, match="cancel it first"):
        job.delete()
    job.cancel()
    job.delete()
    assert not ready.trial_processes()


def test_the_job_outlives_its_client_and_its_code_folder(fleet, tmp_path):
    (tmp_path / "code").mkdir()
    model = tmp_path / "code" / "model.py"
    model.write_text("def train(trial): return 3")
    spec = job_spec(
        2, code=tmp_path / "code", job={"function": "model:train"}, train=(2, 1, {"function": "model:train"})
    )
    submitted = fleet.nasq("submit", fleet.write(spec), env={"CELERY_BROKER_WRITE_URL": "memory://"})
    assert "no worker is running" in submitted.err()
    assert "no coordinator is running" in submitted.err()
    model.unlink()
    fleet.coordinator("--no-reconciler")
    fleet.worker("only")
    fleet.nasq("wait", submitted.out().strip())
    assert json.loads(fleet.nasq("show", submitted.out().strip(), "--json").out())["best"]["value"] == 3


def test_trials_are_listed_in_pages(ready):
    job = ready.run(job_spec(7, args={"values": [0, None, 2, None, 4, None, 6]}, train=(7, 2)))

    def ids(*filters, **page):
        return [trial.id for trial in job.trials(*filters, **page)]

    assert (ids(limit=3), ids(after=3, limit=3), ids(after=7), ids(after=9)) == (
        [1, 2, 3],
        [4, 5, 6],
        [8, 9],
        [],
    )
    assert (ids(None, "failed", after=2), ids("train", limit=1), ids(limit=0)) == ([4, 6], [8], [])
    assert [trial.id for trial in ready.ledger.read.trials(job.id, "succeeded", page=2)] == [1, 3, 5, 7, 8, 9]
    with pytest.raises(nasq.InputError, match="after: expected a whole number from 0, not '3'"):
        job.trials(after="3")


@pytest.mark.parametrize(("train_values", "advises"), [([3, 2, 1, None], False), ([1, 2, 3, None], True)])
def test_show_advises_training_the_leader_unless_the_search_values_mislead(ready, train_values, advises):
    job = ready.run(
        job_spec(4, args={"values": [10, 20, 30, 40]}, train=(4, 4, {"args": {"values": train_values}}))
    )
    shown = ready.nasq("show", job.id).out()
    assert "nasq download" not in shown
    assert (f"To train it: nasq promote {job.id} 4" in shown) == advises
    assert ("nasq promote" in ready.nasq("download", job.id, f"best-{job.id}").err()) == advises
