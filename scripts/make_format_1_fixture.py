"""Write the stores in `tests/format_1/` with the code of commit 251fc8c.

Run `.venv/bin/python scripts/make_format_1_fixture.py` after `make test-tools` has installed SeaweedFS.
It takes about two minutes. Ids and times differ from run to run, so run it only to add a case.

The script extracts that commit and starts itself again with the commit on PYTHONPATH. From then on, `nasq`
and `tests` are the commit's, apart from `tests.format_1`.
"""

import json
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests" / "format_1"
LEASE_SECONDS = 6
NEUTRAL_HOST, NEUTRAL_FOLDER = "example-host", "/srv/example"


def start_again_in_the_release():
    release = runpy.run_path(str(FIXTURES / "release.py"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        source = folder / "release"
        source.mkdir()
        release["extract_release"](ROOT, source)
        shutil.copytree(FIXTURES, source / "tests" / "format_1")
        (source / ".tools").symlink_to(ROOT / ".tools")
        # The host's name goes into members, GPU ids and Celery's messages.
        (source / "sitecustomize.py").write_text(
            f"import socket\nsocket.gethostname = lambda: {NEUTRAL_HOST!r}\n"
        )
        env = {name: value for name, value in os.environ.items() if not name.startswith(("NASQ_", "AWS_"))}
        env["PYTHONPATH"] = str(source)
        return subprocess.call([sys.executable, Path(__file__).resolve(), folder], cwd=folder, env=env)


def job_spec(name, scores, *, parallel=1, search=None, search_job=None, train=None, train_job=None):
    """Return a grid search in which trial x scores `scores[x]`. `code/model.py` explains the `args`."""

    def job(epochs, changes):
        fields = dict(changes or {})
        args = {"name": name, "scores": scores, "epochs": epochs, **fields.pop("args", {})}
        return {"function": "model:train", "args": args, **fields}

    limits = {"max_trial_count": len(scores), "max_parallel_trial_count": parallel}
    return {
        "name": name,
        "code": Path("release/tests/format_1/code"),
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

    def __init__(self, fleet):
        self.fleet = fleet
        self.submit = fleet.client.submit

    def run(self):
        self.coordinator = self.fleet.coordinator()
        self.worker = self.start_worker("cpu-1", slots=2)
        self.succeeded()
        self.failed()
        self.superseded()
        self.restarted()
        self.cancelled()
        self.drain_worker()
        self.killed()

    def succeeded(self):
        spec = job_spec(
            "succeeded",
            [3, 4, 5, 1, 6, "reject", 7, 8],
            search={"early_stopping": True},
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

    def killed(self):
        """Kill the whole fleet while round 1 trains and round 2 waits.

        Of round 1's gangs, one has ended, one runs and one is pending. A search trial holds the only slot
        that suits its stage, so that the messages of the next two stay in their queue.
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
        for process in (self.coordinator, *workers):
            kill(process)
        until(lambda: not self.fleet.trial_processes())
        assert [trial.state for trial in job.trials("train")] == ["succeeded", "running", "queued", "queued"]
        assert [each.state for each in job.rounds()] == ["training", "waiting"]
        assert find(job, "search", 7).state == "running"
        assert self.fleet.redis.llen("nasq.custom.nvidia-tesla-t4:9") == 2
        time.sleep(2 * LEASE_SECONDS)  # so that every member and lease has expired, as in a later test
        assert not self.fleet.client.workers()

    def start_worker(self, name, *options, slots):
        return self.fleet.worker(name, *options, slots=slots, env={"GATES": str(self.fleet.gates)})

    def drain_worker(self):
        self.worker.terminate()
        self.worker.wait(60)


def until(condition):
    from tests.harness import until

    return until(condition, pause=0.1)


def kill(process):
    """Send SIGKILL to a worker or coordinator and to its pool at once, so that neither can hand work back."""
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def find(job, stage, x):
    return next((trial for trial in job.trials(stage) if trial.params["x"] == x), None)


def wait_until_paused(job, stage, x, epoch=1):
    """Wait until a trial's report, log and files of `epoch` are stored. Ranks above 0 inherit no epochs."""
    from tests.format_1.dump import encode
    from tests.format_1.observe import downloaded

    trial = until(lambda: find(job, stage, x)).id
    until(lambda: epoch in job.steps(trial))
    for rank in range(len(job.trial(trial).workers)):
        reached = 1 if rank else epoch
        model = f"model-{rank}.bin", encode(bytes([0xFF, x, reached]))
        until(lambda rank=rank, reached=reached: f"epoch {reached}\n" in job.logs(trial, rank=rank))
        until(lambda model=model: model in (downloaded(job, trial) or {}).items())


def make_store(name, folder, s3):
    from tests.format_1.dump import dump_bucket, dump_folder, dump_redis
    from tests.format_1.observe import observe
    from tests.harness import Fleet
    from tests.web import fetch, start_dashboard

    (folder / name).mkdir()
    with closing(Fleet(folder / name, lease=LEASE_SECONDS, s3=s3)) as fleet:
        Scenario(fleet).run()
        url = start_dashboard(fleet).url.rstrip("/")
        expected = {
            job.name: observe(job, fleet.nasq("show", job.id, "--json").out(), lambda at: fetch(url + at)[1])
            for job in fleet.client.jobs()
        }
        files = dump_bucket(s3.bucket, fleet.mark) if s3 else dump_folder(fleet.folder / "home" / "artifacts")
        keys = dump_redis(fleet.redis)
    # A log's length is stored beside it, so `write` must have no path to replace in one.
    assert str(folder) not in json.dumps([files, [keys[key] for key in keys if key.endswith(":logs")]])
    write(f"{name}.json", {"redis": keys, "files": files}, folder)
    write(f"{name}.expected.json", expected, folder)


def write(name, value, folder):
    """Write a fixture file, with a neutral path in place of the temporary `folder`."""
    text = json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False, allow_nan=False)
    text = text.replace(str(folder), NEUTRAL_FOLDER)
    for path in (ROOT, sys.prefix, sys.base_prefix):
        assert f"{path}/" not in text, f"{name} would hold the path {path}"
    (FIXTURES / name).write_text(text + "\n", encoding="utf-8")
    print(f"Wrote {name}: {len(text) // 1000} kB")


def make_stores(folder):
    import nasq
    from tests.seaweed import Seaweed

    assert Path(nasq.__file__).is_relative_to(folder), f"{nasq.__file__} is not the release's"
    assert socket.gethostname() == NEUTRAL_HOST
    make_store("folder", folder, None)
    (folder / "seaweed").mkdir()
    with closing(Seaweed(folder / "seaweed")) as s3:
        make_store("s3", folder, s3)


if __name__ == "__main__":
    sys.exit(make_stores(Path(sys.argv[1])) if sys.argv[1:] else start_again_in_the_release())
