"""Ways in which users of other tuners have lost a search, one test each."""

import os
import signal
from random import Random

import psutil

from nasq.model.members import Member
from nasq.model.progress import Outcome, Progress
from nasq.policies.result import Result
from tests.harness import command, job_spec, resumable, running, tree_of, until, wait_until_gone
from tests.rules import assert_follows_the_rules, most_at_once
from tests.stepper import coordinate


def shell(script):
    return command("sh", "-c", script, metric_patterns={"score": r"score=(\d+)"})


def test_after_kill_9_of_a_worker_the_job_makes_exactly_its_budget_and_leaves_no_orphan(hasty):
    hasty.coordinator()
    doomed = hasty.worker("doomed", slots=2)
    job = hasty.client.submit(job_spec(8, 2, job=resumable(hasty), train=(3, 2)))
    trees = [process for trial in (1, 2) for process in tree_of(running(job, trial, "starts"))]
    assert len(trees) == 6  # each has a guard, the trial and a daemon in a session of its own
    trees += psutil.Process(doomed.pid).children()
    doomed.kill()
    wait_until_gone(trees)
    hasty.worker("heir", slots=2)
    hasty.open("search", *range(8))
    assert job.wait(90).state == "succeeded"
    assert_follows_the_rules(job, 8)
    assert [(t.attempts, t.worker, t.metrics["starts"]) for t in job.trials()[:2]] == [(2, "heir", 2)] * 2
    assert sorted(job.steps(1)) == [1, 2]
    assert (job.logs(1, attempt=1), job.logs(1)) == ("start 1\n", "start 2\n")
    assert not hasty.trial_processes()
    assert [worker.name for worker in hasty.client.workers()] == ["heir"]


def test_a_frozen_worker_loses_its_trial_and_carries_on_when_thawed(hasty):
    hasty.coordinator()
    frozen = hasty.worker("frozen")
    job = hasty.client.submit(job_spec(1, job=resumable(hasty)))
    tree = tree_of(running(job, 1, "starts"))
    os.killpg(frozen.pid, signal.SIGSTOP)
    wait_until_gone(tree)
    other = hasty.worker("other")
    running(job, 1, "starts", 2)
    os.killpg(frozen.pid, signal.SIGCONT)
    until(lambda: "search trial 1: running" in frozen.err())
    hasty.open("search", 0)
    assert job.wait(60).completions == 1
    assert (job.trial(1).worker, job.trial(1).attempts) == ("other", 2)
    other.terminate()
    other.wait(30)
    assert hasty.run(job_spec(1)).best().worker == "frozen"


def test_only_finite_values_reach_the_top_and_a_search_of_nan_says_why_it_failed(ready):
    job = ready.run(job_spec(6, 1, args={"values": ["nan", "inf", "-inf", -5, 2, 1]}, train=(2, 2)))
    x = {trial.id: trial.params["x"] for trial in job.trials("search")}
    assert [[x[trial] for trial in each.top] for each in job.rounds()] == [[], [3], [4, 5]]
    hopeless = ready.run(job_spec(3, 1, args={"values": ["nan"] * 3}, train=(2, 2)))
    assert (hopeless.state, hopeless.best()) == ("failed", None)
    assert hopeless.reason == "no search trial succeeded; trial 3: the last value of 'score' is nan"


def test_eight_workers_with_one_seed_try_twenty_different_points(fleet):
    workers = [fleet.start("worker", "--tools=custom") for _ in range(8)]
    fleet.coordinator("--no-reconciler")
    for worker in workers:
        fleet.wait_until_ready(worker)
    job = fleet.client.submit(job_spec(30, 8, size=20, algorithm="random", args=fleet.held()))
    until(lambda: len({trial.worker for trial in job.trials(state="running")}) == 8)
    fleet.open("search", *range(20))
    job.wait(60)
    assert sorted(trial.params["x"] for trial in job.trials()) == list(range(20))


def test_two_gangs_of_two_take_turns_on_two_slots_and_one_of_three_is_shown_as_unplaceable(fleet):
    fleet.worker("only", slots=2)
    large = fleet.client.submit(job_spec(1, job={"function": "ranks:run", "replicas": 3}))
    job = fleet.run(job_spec(2, 2, job={"function": "ranks:run", "replicas": 2}))
    assert (job.summary().counts["search"]["succeeded"], most_at_once(job.trials())) == (2, 1)
    assert large.trial(1).reason.endswith(
        "needs 3 slots at once, each with tool custom, and the workers can hold only 2"
    )


def test_two_gangs_on_one_host_and_their_immediate_retries_each_bind_their_ports(ready):
    job = ready.client.submit(
        job_spec(2, 2, job={"function": "ranks:run", "replicas": 2, "args": ready.held()})
    )
    for trial in (1, 2):
        running(job, trial)
    job.cancel()
    job.resume()
    ready.open("search", 0, 1)
    job.wait(60)
    assert [(trial.state, trial.attempts) for trial in job.trials()] == [("succeeded", 2)] * 2


def test_a_fleet_that_is_killed_whole_in_mid_round_finishes_the_search_when_it_is_back(hasty):
    services = [hasty.coordinator(), hasty.worker("before", slots=3), hasty.server]
    job = hasty.client.submit(job_spec(8, 1, args=hasty.held(4), train=(3, 2, {"args": hasty.held(1, 2)})))
    until(lambda: [trial.metrics.get("waiting") for trial in job.trials(state="running")] == [1, 1, 1])
    for service in services:
        service.kill()
        service.wait()
    until(lambda: not hasty.processes())
    hasty.open("search", 4)
    hasty.open("train", 1, 2)
    hasty.start_redis()
    hasty.coordinator()
    hasty.worker("after", slots=3)
    assert job.wait(60).state == "succeeded"
    assert [trial.params["x"] for trial in job.trials("search", "succeeded")] == list(range(8))
    assert_follows_the_rules(job, 8)


def test_repeated_unknown_and_disordered_results_count_once_each(fleet):
    job, ledger = fleet.client.submit(job_spec(40, 5)), fleet.ledger
    worker = Member(id="w", name="w", host="h", fleet="", slots=5, tools=["custom"])
    rng, real = Random(0), []
    while queued := job.trials(state="queued"):
        leases = [ledger.worker.claim(job.id, t.id, 0, worker, f"token-{t.id}")[0] for t in queued]
        unknown = [
            leases[0].model_copy(update=change) for change in ({"trial": 999}, {"job": "f"}, {"token": "t"})
        ]
        for lease in rng.sample(results := leases * 2 + unknown, len(results)):
            value = lease.trial if lease in leases and lease.trial not in real else -1
            real += [lease.trial] if value > 0 else []
            outcome = Outcome(cause="succeeded", score=-value)
            ledger.worker.finish(lease, Progress(result=Result(), value=value), outcome, worker.store)
        coordinate(fleet, job)
    by_completion = sorted(job.trials(), key=lambda trial: trial.completion)
    assert [(trial.id, trial.value) for trial in by_completion] == [(trial, trial) for trial in real]
    assert len(real) == len({trial.params["x"] for trial in by_completion}) == 40


def test_the_files_of_two_hundred_trials_stay_capped_and_promoted_checkpoints_survive(ready):
    """`tests/test_operations.py` has the full disk."""
    script = 'head -c 1000000 /dev/zero | tee "$NASQ_CHECKPOINT_DIR/weights"; echo; echo score={x}'
    job = ready.run(job_spec(200, 4, size=200, keep=None, job=shell(script), train=(100, 2)))
    until(lambda: not ready.redis.keys("nasq:discards:*"))
    root, promoted = ready.connection.artifacts.root / job.id, [t.search_trial for t in job.trials("train")]
    assert sorted(int(path.parts[-4]) for path in root.glob("*/*/checkpoints/weights")) == sorted(promoted)
    stored = sum(path.stat().st_size for path in root.rglob("*") if path.is_file())
    assert stored < len(promoted) * 2_100_000 + 200 * 64_000  # of 400 MB written


def test_a_trial_without_a_metric_fails_with_that_reason_and_the_search_goes_on(ready):
    job = ready.run(job_spec(3, 1, job=shell("[ {x} = 0 ] || echo score={x}")))
    assert [trial.state for trial in job.trials()] == ["failed", "succeeded", "succeeded"]
    assert job.trial(1).reason == (
        "ended without a value for 'score'; metrics seen: none; "
        "no line of its output matches metric_patterns.score"
    )


def test_a_stopped_worker_tells_its_trial_and_uses_up_no_attempt(fleet):
    job = fleet.client.submit(job_spec(1, job={**resumable(fleet), "max_attempts": 1}))
    ways = [
        (os.kill, signal.SIGTERM),
        (os.killpg, signal.SIGTERM),
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGHUP),
    ]
    for start, (send, number) in enumerate(ways, 1):
        worker = fleet.worker(f"worker-{start}")
        running(job, 1, "starts", start)
        send(worker.pid, number)
        worker.wait(30)
        assert "Traceback" not in worker.err()
        assert (job.trial(1).state, job.trial(1).metrics["told"]) == ("queued", start)
        assert fleet.client.workers() == []
    fleet.open("search", 0)
    fleet.worker("last")
    assert job.wait(60).best.attempts == 5
