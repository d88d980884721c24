"""A search counts each result once, and keeps only the finite ones and the best files."""

from random import Random

from nasq.model.members import Member
from nasq.model.progress import Outcome, Progress
from nasq.policies.result import Result
from tests.harness import command, job_spec, until
from tests.support.stepper import coordinate


def shell(script):
    return command("sh", "-c", script, metric_patterns={"score": r"score=(\d+)"})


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
    """`tests/worker/test_full_disk.py` has the full disk."""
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
