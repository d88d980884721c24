"""A real fleet for tests: a private redis-server, and workers and coordinators started by the CLI."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import redis

import nasq
from nasq.client.connection import Connection
from nasq.coordinator.proposer import Proposer
from nasq.settings import Settings

ROOT = Path(__file__).parents[1]
TRIALS = ROOT / "tests" / "trials"
SCORE = {"score": r"score=(\S+)"}
NASQ = (sys.executable, "-m", "nasq")
PASSWORD = "s3cret-of-the-tests"


def until(condition, seconds=60, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(pause)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def redis_server():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    found = shutil.which("redis-server", path=path) or shutil.which("valkey-server", path=path)
    assert found, "the tests need redis-server; `make test` installs it"
    return found


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def tool_python(name):
    python = ROOT / ".tools" / name / "bin" / "python"
    assert python.exists(), f"{python} is missing; `make test-system` or `make test-frameworks` installs it"
    return python


def installed(name):
    """Return the path of a program that `make test-system` installs from conda-forge."""
    found = shutil.which(name, path=f"{ROOT}/.tools/programs/bin{os.pathsep}{os.environ['PATH']}")
    return found or pytest.skip(f"{name} is missing; `make test-system` installs it if it finds conda")


def script(*words, **more):
    return command("python", *words, flags="argparse", metric_patterns=SCORE, **more)


def states(job):
    return [trial.state for trial in job.trials()]


def job_spec(
    count=4, parallel=2, *, size=None, job=None, args=None, failures=None, keep="all", train=None, **top
):
    """A grid over x = 0, 1, ... `train` is (M, N) or (M, N, changes to its job block)."""
    search_job = {"function": "scripted:run", "args": args or {}, **(job or {})}
    search = {
        "max_trial_count": count,
        "max_parallel_trial_count": parallel,
        "max_failed_trial_count": failures,
        "keep_files": keep,
    }
    spec = {
        "code": TRIALS,
        "metric": {"name": "score"},
        "algorithm": "grid",
        "space": {"x": {"type": "int", "low": 0, "high": (size or 100) - 1}},
        "search": {**search, "job": search_job},
        **top,
    }
    if train:
        train_job = {"function": "scripted:run", **(train[2] if len(train) > 2 else {})}
        spec["train"] = {"frequency": train[0], "max_parallel_trial_count": train[1], "job": train_job}
    for stage in filter(None, [spec["search"], spec.get("train")]):
        if stage["job"].get("tool") == "tensorflow" and "scripted" in str(stage["job"]["function"]):
            stage["job"].setdefault("preload", False)  # these only stand for the tool, and need no import
    return nasq.NasJobSpec.model_validate(spec)


def command(*words, **more):
    """A job block that runs a command in place of the usual function."""
    return {"function": None, "command": list(words), **more}


def running(job, trial, metric="waiting", value=1):
    """Wait until a trial has reported that it is under way."""

    def under_way():
        found = [t for t in job.trials(state="running") if t.id == trial and t.metrics.get(metric) == value]
        return found and found[0]

    return until(under_way)


def unended(job):
    read = job._connection.ledger.read
    return sorted(trial.id for state in ("queued", "running") for trial in read.trials(job.id, state))


def causes(fleet, job, trial):
    return [attempt.cause for attempt in fleet.ledger.read.attempts(job.id, trial)]


def resumable(fleet, **more):
    return {"function": "scripted:resumable", "args": fleet.held(**more)}


def tree_of(trial):
    """The guard of a running trial, and all below it."""
    guard = psutil.Process(int(trial.metrics["pid"])).parent()
    return [guard, *guard.children(recursive=True)]


def slot_of(process):
    """The pool process that a trial or its guard runs under."""
    return next(each for each in process.parents() if "nasq.guard" not in " ".join(each.cmdline()))


def wait_until_gone(processes):
    until(lambda: not any(is_alive(process.pid) for process in processes))


class Machine:
    """A folder, an environment, and the processes started with them."""

    def __init__(self, folder):
        self.folder = folder
        self.mark = secrets.token_hex(8)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("NASQ_")}
        self.env |= {"NASQ_HOME": str(folder / "home"), "TEST_MARK": self.mark, "CUDA_VISIBLE_DEVICES": ""}
        self.env["OMP_NUM_THREADS"] = "1"  # tests run side by side, and idle BLAS threads spin
        self.gates = folder / "gates"
        self.gates.mkdir()
        self._started = []

    def held(self, *xs, **more):
        """The `args` that make trials wait for `open`: those with these x, or all."""
        return {"gates": str(self.gates), "held": list(xs) or "all", **more}

    def open(self, stage, *xs):
        for x in xs:
            (self.gates / f"{stage}-{x}").touch()

    def start(self, *arguments, program=NASQ, env=None):
        stem = self.folder / f"process-{len(self._started)}"
        out, err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with out.open("wb") as stdout, err.open("wb") as stderr:
            process = subprocess.Popen(
                [*program, *map(str, arguments)],
                cwd=self.folder,
                env={name: value for name, value in (self.env | (env or {})).items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        process.out, process.err = out.read_text, err.read_text
        self._started.append(process)
        return process

    def nasq(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        assert process.wait(280) == status, process.err()
        assert "Traceback" not in process.err()
        return process

    def write(self, spec, name="job.json"):
        (self.folder / name).write_text(spec.model_dump_json())
        return name

    def processes(self, *, name="", argument=""):
        """All that descend from what was started here, or those with this text in their name or command.

        Any of them may end at any time, so choose among them here, where that is handled.
        """
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("TEST_MARK") == self.mark
                # Redis wipes its environment, so its folder tells.
                ours = ours or ("redis" in process.name() and Path(process.cwd()).is_relative_to(self.folder))
                is_wanted = ours and name in process.name() and argument in " ".join(process.cmdline())
                if is_wanted and is_alive(process.pid) and process.pid != os.getpid():
                    found.append(process)
        return found

    def trial_processes(self):
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                is_trial = process.name() == "nasq-trial" or "NASQ_TRIAL_ID" in process.environ()
                found += [process] if is_trial else []
        return found

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
        try:
            until(lambda: not self.processes(), 20)
        finally:
            for process in self.processes():
                print("left behind:", process)
                with suppress(psutil.NoSuchProcess):
                    process.kill()


class ProposingClient(nasq.Client):
    """Also makes a job's first proposals, as a second coordinator would, so that tests need not wait."""

    def __init__(self, connection):
        self._connection = connection

    def submit(self, *arguments, **options):
        job, connection = super().submit(*arguments, **options), self._connection
        connection.send(Proposer(connection.ledger).propose(job.id))
        return job


class Fleet(Machine):
    def __init__(self, folder, lease=30, url=None, s3=None):
        super().__init__(folder)
        self.port = free_port()
        self.url = url or f"redis://:{PASSWORD}@127.0.0.1:{self.port}/1"
        self.env |= {"NASQ_REDIS_URL": self.url, "NASQ_LEASE_SECONDS": str(lease)}
        self.redis = redis.Redis.from_url(self.url, retry=None)
        self.start_redis()
        files = s3.settings(prefix=self.mark) if s3 else {}
        self.env |= {f"NASQ_{name.upper()}": value for name, value in files.items()}
        settings = Settings(home=folder / "home", **files)
        self.connection = Connection(self.url, settings)
        self.ledger = self.connection.ledger
        self.client = ProposingClient(self.connection)

    def start_redis(self, *options, inside=()):
        options = ["--port", self.port, "--requirepass", PASSWORD, *(options or ["--bind", "127.0.0.1"])]
        # Redis writes each change before it replies, so a kill loses nothing even without fsync.
        durable = ["--appendonly", "yes", "--appendfsync", "no", "--save", ""]
        self.server = self.start(*options, *durable, program=[*inside, redis_server()])

        def answers():
            assert self.server.poll() is None, self.server.out()
            with suppress(redis.ConnectionError):
                return self.redis.ping()

        until(answers)

    def coordinator(self, *options):
        return self.wait_until_ready(self.start("coordinator", *options))

    def worker(self, name, *options, slots=1, tools="custom", env=None, inside=()):
        """With None for `slots` or `tools`, the worker has its default.

        A worker that is given a NASQ_HOME of its own still has the fleet's artifact store.
        """
        if "NASQ_HOME" in (env or {}) and "NASQ_ARTIFACTS" not in self.env:
            env = {"NASQ_ARTIFACTS": str(self.folder / "home" / "artifacts")} | env
        options = [*(["--slots", slots] if slots else []), *(["--tools", tools] if tools else []), *options]
        process = self.start("worker", "--name", name, *options, env=env, program=[*inside, *NASQ])
        self.wait_until_ready(process)
        until(lambda: name in [worker.name for worker in self.client.workers()])
        return process

    def run(self, spec, **options):
        job = self.client.submit(spec, **options)
        job.wait(120)
        return job

    def assert_nothing_is_held(self):
        until(lambda: not self.ledger.read.fleet().busy)
        assert not self.ledger.read.fleet().loads
        assert not self.redis.keys("nasq:job:*:allocation*") + self.redis.keys("nasq:job:*:exchange:*")
        assert not self.trial_processes()
        assert not self.processes(argument="rendezvous")

    def wait_until_ready(self, process):
        until(lambda: "is ready" in process.err() or process.poll() is not None)
        assert process.poll() is None, process.err()
        return process

    def close(self):
        self.client.close()
        self.redis.close()
        super().close()
