"""The jobs that fill the stores of released formats. This runs beside a release's own `nasq` and `tests`."""

import os
import signal
from functools import partial
from pathlib import Path

from tests import harness

from .dump import encode
from .observe import downloaded

until = partial(harness.until, pause=0.1)


def job_spec(name, scores, *, parallel=1, search=None, search_job=None, train=None, train_job=None):
    """Return a grid search in which trial x scores `scores[x]`. `code/model.py` explains the `args`."""

    def job(epochs, changes):
        fields = dict(changes or {})
        args = {"name": name, "scores": scores, "epochs": epochs, **fields.pop("args", {})}
        return {"function": "model:train", "args": args, **fields}

    limits = {"max_trial_count": len(scores), "max_parallel_trial_count": parallel}
    return {
        "name": name,
        "code": Path("release/tests/format_support/code"),
        "metric": {"name": "score"},
        "algorithm": "grid",
        "space": {"x": {"type": "int", "low": 0, "high": len(scores) - 1}},
        "search": {**limits, **(search or {}), "job": job(3, search_job)},
        "train": train and {**train, "job": job(6, train_job)},
    }


def rounds(frequency, top_n, **more):
    return {"frequency": frequency, "max_parallel_trial_count": top_n, **more}


def paused(*xs, **fields):
    return {"args": {"paused": list(xs)}, **fields}


class Scenario:
    """Runs the fixture's jobs on a fleet of the release, and asserts that each reaches its planned state."""

    def __init__(self, fleet, ledger_format):
        self.fleet = fleet
        self.format = ledger_format
        self.submit = fleet.client.submit

    def run(self):
        self.coordinator = self.fleet.coordinator()
        self.worker = self.start_worker("cpu-1", slots=2)
        self.succeeded()
        self.failed()
        self.superseded()
        self.restarted()
        self.cancelled()
        if self.format >= 2:
            self.updated()
            self.trimmed()
            self.measured()
        self.killed()

    def succeeded(self):
        spec = job_spec(
            "succeeded",
            [3, 4, 5, 1, 6, "reject", 7, 8],
            search={"early_stopping": {"first_step": 1, "factor": 3}},
            search_job={"args": {"paused": [3], "verbose": [0, 7]}},
            train=rounds(4, 2, inherit_checkpoints=True),
        )
        job = self.submit(spec)
        assert job.wait(120).state == "succeeded"
        job.promote(find(job, "search", 4).id)
        job.wait(120)
        assert [find(job, "search", x).state for x in (3, 5)] == ["stopped", "infeasible"]
        assert [trial.round for trial in job.trials("train", "succeeded")] == [1, 1, 2, 2, None]

    def failed(self):
        job = self.submit(job_spec("failed", [1, "fail", "fail", 2], search={"max_failed_trial_count": 2}))
        assert job.wait(120).state == "failed"

    def superseded(self):
        train = rounds(1, 1, skip_superseded=True)
        job = self.submit(
            job_spec("superseded", [1, 2, 3], search_job=paused(1), train=train, train_job=paused(0))
        )
        wait_until_paused(job, "train", 0)
        self.fleet.open("superseded-search", 1)
        until(lambda: job.summary().completions == 3)
        self.fleet.open("superseded-train", 0)
        assert job.wait(120).state == "succeeded"
        assert [trial.state for trial in job.trials("train")] == ["succeeded", "cancelled", "succeeded"]

    def restarted(self):
        job = self.submit(job_spec("restarted", [1, 2], search_job=paused(1)))
        wait_until_paused(job, "search", 1)
        kill(self.worker)
        until(lambda: not self.fleet.trial_processes())
        self.fleet.open("restarted-search", 1)
        self.worker = self.start_worker("cpu-2", slots=2)
        assert job.wait(120).state == "succeeded"
        assert find(job, "search", 1).attempts == 2

    def cancelled(self):
        """Cancel a job in mid-round, after a drained worker has interrupted its two running trials."""
        job = self.submit(
            job_spec("cancelled", [1, 2, 3, 4], search_job=paused(2), train=rounds(2, 1), train_job=paused(1))
        )
        for stage, x in (("search", 2), ("train", 1)):
            wait_until_paused(job, stage, x)
        self.drain_worker()
        self.worker = self.start_worker("cpu-3", slots=2)
        for stage, x in (("search", 2), ("train", 1)):
            wait_until_paused(job, stage, x, epoch=2)
        job.cancel()
        assert job.wait(120).state == "cancelled"
        assert [trial.attempts for trial in job.trials(state="cancelled")] == [2, 2]

    def updated(self):
        """Resume a job with new training code. Trainings fail under both versions, and one is mended."""

        def spec(count, train_scores):
            return job_spec(
                "updated",
                [1, 2, 3, 4, 5, 6],
                search={"max_trial_count": count},
                train=rounds(1, 1),
                train_job={"args": {"scores": train_scores, "epochs": 2}},
            )

        job = self.submit(spec(3, [1, "fail", "fail"]))
        job.wait(120)
        job.resume(update=spec(6, [1, 2, 3, "fail", "reject", 6]))
        assert job.wait(120).state == "succeeded"
        job.promote(find(job, "search", 2).id)
        job.wait(120)
        assert [(trial.params["x"], trial.state) for trial in job.trials("train")] == [
            *[(0, "succeeded"), (1, "failed"), (2, "failed")],
            *[(3, "failed"), (4, "infeasible"), (5, "succeeded"), (2, "succeeded")],
        ]

    def trimmed(self):
        """Cancel one search trial of a job that goes on. Its first training fails."""
        train_job = {"args": {"scores": ["fail", 2, 3], "epochs": 2}}
        job = self.submit(
            job_spec("trimmed", [1, 2, 3], search_job=paused(1), train=rounds(1, 1), train_job=train_job)
        )
        wait_until_paused(job, "search", 1)
        job.cancel(find(job, "search", 1).id)
        assert job.wait(120).state == "succeeded"
        assert [trial.state for trial in job.trials("search")] == ["succeeded", "cancelled", "succeeded"]
        assert [trial.state for trial in job.trials("train")] == ["failed", "succeeded"]

    def measured(self):
        """Leave a job running that has a measure stage, two objectives and `use: best`.

        Its last search trial has reported its best epoch, and waits there until `killed` kills its worker.
        """
        overfits = {"overfits": True, "epochs": 2}
        spec = job_spec(
            "measured",
            [4, 9, 2, 6],
            search={"max_trial_count": 3},
            search_job={"args": {**overfits, "paused": [3]}},
            train=rounds(2, 2),
            train_job={"args": overfits},
        )
        spec["metric"]["use"] = "best"
        spec["objectives"] = [{"name": "latency", "goal": "minimize"}]
        spec["constraints"] = [{"metric": "latency", "max": 10}]
        spec["measure"] = {"job": {"function": "model:measure", "args": {"latencies": [3, 20, 1, 5]}}}
        job = self.submit(spec)
        wait_until_paused(job, "search", 3)
        until(lambda: [each.state for each in job.rounds()] == ["closed"])
        assert find(job, "measure", 1).state == "infeasible"
        assert [trial.value for trial in job.trials("train")] == [4, 2]

    def killed(self):
        """Kill the whole fleet while round 1 trains and round 2 waits.

        Of round 1's gangs, one has ended, one runs and one is pending. A search trial holds the only slot
        that suits its stage, so that the next two wait.
        """
        workers = [
            self.start_worker("t4", "--gpus=0", "--accelerator=nvidia-tesla-t4", slots=1),
            self.start_worker("a100", "--gpus=1,2", "--accelerator=nvidia-a100", slots=3),
        ]
        spec = job_spec(
            "killed",
            [5, 4, 3, 1, 6, 2, 4.5, 8, 0.5, 7, 1.5],
            parallel=3,
            search_job=paused(7, gpus=0.5, accelerator="nvidia-tesla-t4"),
            train=rounds(3, 3, inherit_checkpoints=True),
            train_job=paused(1, gpus=1, accelerator="nvidia-a100", replicas=2),
        )
        job = self.submit(spec)
        wait_until_paused(job, "search", 7)
        wait_until_paused(job, "train", 1, epoch=4)
        until(lambda: find(job, "train", 2).gate == "parked")
        for process in (self.coordinator, self.worker, *workers):
            kill(process)
        until(lambda: not self.fleet.trial_processes())
        assert [trial.state for trial in job.trials("train")] == ["succeeded", "running", "queued", "queued"]
        assert [each.state for each in job.rounds()] == ["training", "waiting"]
        assert find(job, "search", 7).state == "running"
        if self.format == 1:
            assert self.fleet.redis.llen("nasq.custom.nvidia-tesla-t4:9") == 2
        else:
            assert [find(job, "search", x).gate for x in (8, 9)] == ["parked", "parked"]
        until(self.everything_has_expired)

    def everything_has_expired(self):
        """Whether every member and lease has expired, as it will have when a test opens the store."""
        redis = self.fleet.redis
        now = redis.time()[0] * 1000
        keys = ["nasq:members:expiry", *redis.keys("nasq:job:*:leases")]
        return not any(redis.zcount(key, now, "+inf") for key in keys)

    def start_worker(self, name, *options, slots):
        return self.fleet.worker(name, *options, slots=slots, env={"GATES": str(self.fleet.gates)})

    def drain_worker(self):
        self.worker.terminate()
        self.worker.wait(60)


def kill(process):
    """Send SIGKILL to a worker or coordinator and to its pool at once, so that neither can hand work back."""
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def find(job, stage, x):
    return next((trial for trial in job.trials(stage) if trial.params["x"] == x), None)


def wait_until_paused(job, stage, x, epoch=1):
    """Wait until a trial's report, log and files of `epoch` are stored. Ranks above 0 inherit no epochs."""
    trial = until(lambda: find(job, stage, x)).id
    until(lambda: epoch in job.steps(trial))
    for rank in range(len(job.trial(trial).workers)):
        reached = 1 if rank else epoch
        model = f"model-{rank}.bin", encode(bytes([0xFF, x, reached]))
        until(lambda rank=rank, reached=reached: f"epoch {reached}\n" in job.logs(trial, rank=rank))
        until(lambda model=model: model in (downloaded(job, trial) or {}).items())
