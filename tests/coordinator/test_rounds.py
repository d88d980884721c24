"""Rounds on two real workers, against an independent model of the rules."""

import base64
import json
from itertools import pairwise

import pytest

from tests.harness import job_spec, running, until
from tests.support.rules import (
    assert_closed_by_chords,
    assert_follows_the_rules,
    expected_rounds,
    most_at_once,
)

MIXED = [3, 9, 1, 7, 12, 5, 11, 2, 14, 8, 13, 4]


def test_the_model_gives_rounds_worked_out_by_hand():
    completions = [(1, 0.5), (2, None), (4, 0.9), (3, 0.5), (7, 0.7)]
    assert expected_rounds(completions, 2, 2) == [(2, [1], [1]), (4, [4, 1], [4]), (5, [4, 7], [7])]


@pytest.mark.parametrize(
    ("values", "every", "top_n", "goal"),
    [
        pytest.param(MIXED, 4, 2, "maximize", id="even"),
        pytest.param(MIXED, 5, 3, "maximize", id="remainder"),
        pytest.param(MIXED[:7], 1, 2, "maximize", id="M=1"),
        pytest.param(MIXED[:6], 50, 2, "maximize", id="M above the budget"),
        pytest.param([None, 2, "nan", None, 1, "-inf"], 3, 5, "maximize", id="N above the successes"),
        pytest.param([1, 1, 1, 2, 1, 2, 2, 2, 1, 2, 2, 2], 3, 2, "maximize", id="ties"),
        pytest.param([3, -1.5, 0, -0.0, 7, -2, 1e-300, -1.5], 3, 3, "minimize", id="minimising"),
        pytest.param([None, None, None, 4, None, 6, 5, None, 9, None], 2, 2, "maximize", id="failures"),
    ],
)
def test_rounds_equal_the_model(ready, values, every, top_n, goal):
    spec = job_spec(
        len(values),
        3,
        args={"values": values, "uneven": True},
        failures=100,
        train=(every, top_n, {"args": {"uneven": True}}),
        metric={"name": "score", "goal": goal},
    )
    job = ready.run(spec)
    assert job.state == "succeeded"
    assert_follows_the_rules(job, len(values))
    assert_closed_by_chords(job)
    search, train = job.trials("search"), job.trials("train")
    assert {trial.worker for trial in search} == {"one", "two"}
    # A failed trial is tried on the other worker, and another trial may run while it waits for that.
    attempts = [each for trial in search for each in ready.ledger.read.attempts(job.id, trial.id)]
    assert most_at_once(attempts) <= 3
    assert most_at_once(train) <= top_n
    for earlier, later in pairwise(train):
        if later.round > earlier.round:
            assert later.started_at >= max(t.ended_at for t in train if t.round == earlier.round)
    assert job.best().stage == "train"
    assert job.best().value == (max if goal == "maximize" else min)(trial.value for trial in train)


def test_a_slow_trial_delays_no_round(ready):
    job = ready.client.submit(job_spec(7, 2, args=ready.held(0), train=(3, 1)))
    until(lambda: [each.state for each in job.rounds()] == ["closed", "closed"])
    assert job.trial(1).state == "running"
    ready.open("search", 0)
    assert job.wait(60).state == "succeeded"
    assert job.trial(1).completion == 7
    assert_follows_the_rules(job, 7)


def test_the_search_does_not_wait_for_training_and_rounds_go_in_order(ready):
    job = ready.client.submit(job_spec(6, 1, train=(2, 1, {"args": ready.held(1)})))
    until(lambda: job.summary().completions == 6 and job.trials("train", "running"))
    assert [each.state for each in job.rounds()] == ["training", "waiting", "waiting"]
    assert job.trials("train")[1].reason == "waits for round 2 to start; rounds train one at a time"
    ready.open("train", 1)
    job.wait(60)
    assert_follows_the_rules(job, 6)


def test_celerys_events_show_each_rounds_header_and_then_its_body(ready):
    events = []

    def of_type(kind, name):
        names = {event["uuid"]: event["name"] for event in events if "name" in event}
        return {e["uuid"]: e for e in events if e["type"] == kind and names.get(e["uuid"]) == name}

    def all_heard():
        while message := listener.get_message(timeout=0.1):
            body = json.loads(base64.b64decode(json.loads(message["data"])["body"]))
            batch = body if isinstance(body, list) else [body]
            events.extend(event for event in batch if job.id in event.get("uuid", ""))
        bodies, headers = (
            of_type("task-succeeded", name) for name in ("nasq.close_round", "nasq.train_trial")
        )
        return len(bodies) == 3 and len(headers) == len(job.trials("train"))

    with ready.redis.pubsub() as listener:
        listener.psubscribe("*celeryev*")
        assert listener.get_message(timeout=5)["type"] == "psubscribe"
        job = ready.run(job_spec(9, 1, train=(3, 2)))
        until(all_heard)
    started, bodies = (
        of_type("task-started", "nasq.train_trial"),
        of_type("task-received", "nasq.close_round"),
    )
    last_body = 0
    for each in job.rounds():
        header = [f"{job.id}-{trial.id}" for trial in job.trials("train") if trial.round == each.number]
        [body] = [event for event in bodies.values() if f"'round': {each.number}," in event["kwargs"]]
        assert len(header) == 2
        assert body["parent_id"] in header  # Celery sent it, from the header task that ended last
        assert all(last_body < started[task]["timestamp"] < body["timestamp"] for task in header)
        last_body = body["timestamp"]
    assert_closed_by_chords(job)


def test_cancelling_in_mid_round_and_resuming(ready):
    job = ready.client.submit(job_spec(6, 1, args=ready.held(4), train=(2, 2, {"args": ready.held(0)})))
    until(lambda: job.summary().completions == 4 and job.trials("train", "succeeded"))
    until(lambda: len(job.trials(state="running")) == 2)
    job.cancel()
    assert job.wait(30).state == "cancelled"
    assert not ready.trial_processes()
    assert [each.state for each in job.rounds()] == ["cancelled", "cancelled"]
    cancelled = [trial.id for trial in job.trials(state="cancelled")]
    assert len(cancelled) == 4
    assert job.summary().completions == 4
    assert not ready.redis.keys(f"celery-taskset-meta-{job.id}*")

    ready.open("search", 4)
    ready.open("train", 0)
    job.resume()
    assert job.wait(60).state == "succeeded"
    assert {job.trial(trial).state for trial in cancelled} == {"succeeded"}
    assert [trial.attempts for trial in job.trials("train")] == [1, 2, 1, 1, 1, 1]
    assert_follows_the_rules(job, 6)
    assert_closed_by_chords(job)


def test_resuming_at_once_waits_for_the_cancelled_attempt(ready):
    job = ready.client.submit(job_spec(1, 1, train=(1, 1, {"args": ready.held()})))
    running(job, 2)
    job.cancel()
    job.resume()
    until(lambda: job.trial(2).attempts == 2)
    ready.open("train", 0)
    assert job.wait(60).state == "succeeded"
    assert_closed_by_chords(job)


def test_extending_a_finished_job_keeps_its_final_round(ready):
    job = ready.run(job_spec(5, 2, train=(4, 2)))
    before = job.rounds()
    job.resume(max_trial_count=10)
    assert job.wait(60).state == "succeeded"
    assert job.rounds()[:2] == before
    assert [each.after for each in job.rounds()] == [4, 5, 8, 10]
    assert_follows_the_rules(job, 10, finals=[5, 10])
    assert_closed_by_chords(job)


@pytest.mark.parametrize("skip", [True, False])
def test_skip_superseded(ready, skip):
    spec = job_spec(4, 1, args=ready.held(1), train=(1, 1, {"args": ready.held(0)}))
    spec.train.skip_superseded = skip
    job = ready.client.submit(spec)
    running(job, 2)
    ready.open("search", 1)
    until(lambda: job.summary().completions == 4)
    job.cancel()
    job.wait(30)
    ready.open("train", 0)
    job.resume()
    assert job.wait(60).state == "succeeded"
    middle = "cancelled" if skip else "succeeded"
    assert [trial.state for trial in job.trials("train")] == ["succeeded", middle, middle, "succeeded"]
    if skip:
        assert job.trials("train")[1].reason == "superseded: search trial 3 left the top 1"
    assert_follows_the_rules(job, 4)
    assert_closed_by_chords(job)


def test_a_superseded_header_that_no_worker_takes_is_still_answered(ready):
    spec = job_spec(2, 1, args=ready.held(1), train=(1, 1, {"gpus": 1}))
    spec.train.skip_superseded = True
    job = ready.client.submit(spec)
    until(lambda: [each.state for each in job.rounds()] == ["training"])
    ready.open("search", 1)
    until(lambda: [(r.state, r.closed_by) for r in job.rounds()] == [("closed", "chord"), ("training", None)])
    assert job.trial(2).state == "cancelled"


def test_a_failed_train_trial_does_not_break_its_chord(ready):
    job = ready.run(job_spec(2, 1, train=(2, 2, {"args": {"values": [5, None]}})))
    assert [trial.state for trial in job.trials("train")] == ["failed", "succeeded"]
    assert (job.state, job.best().value) == ("succeeded", 5)
    assert_closed_by_chords(job)
