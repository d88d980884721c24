"""The fleet under test. Each worker has a network namespace and a small disk of its own.

It must run in a network and a mount namespace that belong to it, so that nothing outside is touched.
"""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

import nasq
from tests.harness import NASQ, PASSWORD, Fleet, free_port, until
from tests.support.seaweed import Seaweed

HUB = "10.78.0.1"
WORKERS = ("w1", "w2", "w3")
SLOTS = 3
EVERY, TOP_N = 20, 3
PARALLEL, LARGEST_SIZE = 6, 3
_CURVE_STEPS = 8
_SENT_FILES = 50
_SHELL = "import os, sys; os.execvp('bash', ['bash', *sys.argv[1:]])"
"""Trials start through their worker's interpreter, so that they depend on it."""


def run(command: str) -> None:
    subprocess.run(command.split(), check=True)


class Rig:
    def __init__(self, folder: Path, lease: float) -> None:
        self.folder = folder
        self.lease = self.stall_timeout = lease
        self.journal = folder / "journal"
        self.journal.touch()
        self.redis_folder = folder / "appendonlydir"
        self.services: dict[str, subprocess.Popen[bytes]] = {}
        self._submitted, self._sent = 0, folder / "sent"
        self._sent.mkdir()
        for index in range(_SENT_FILES):
            (self._sent / f"{index}.bin").write_bytes(os.urandom(2000))
        self._connect()
        (folder / "s3").mkdir()
        self.s3 = Seaweed(folder / "s3", HUB)
        self.fleet = _Fleet(folder, lease, self.s3)
        for name in WORKERS:
            self.data(name).touch()
            self.interpreter(name).symlink_to(sys.executable)
        for name in ("coordinator", *WORKERS):
            self.start(name)
        self.s3.bucket.put("probe", bytes(2000))  # a new server holds its second write back for a while

    def start(self, name: str) -> None:
        """Returns once it is ready. One that finds Redis or S3 away exits, and is started again."""
        for _ in range(60):
            process = self.services[name] = self._launch(name)
            until(lambda each=process: "is ready" in each.err() or each.poll() is not None, 300)
            if process.poll() is None:
                return
            if not re.match("nasq: (cannot reach|s3:.*starting|.*takes no writes)", process.err()):
                break
        raise RuntimeError(f"{name} did not start: {process.err()}")

    def _launch(self, name: str) -> subprocess.Popen[bytes]:
        env = {"SERVICE": name, "JOURNAL": str(self.journal), "NASQ_HOME": str(self.disk(name))}
        if name in WORKERS:
            options = ["worker", f"--name={name}", f"--slots={SLOTS}", "--tools=custom"]
            options.append(f"--python=custom={self.interpreter(name)}")
            env["DATA"] = str(self.data(name))
            return self.fleet.start(*options, program=["nsenter", f"--net=/run/netns/{name}", *NASQ], env=env)
        return self.fleet.start("coordinator", env=env)

    def submit(
        self, budget: int, replicas: int = 1, measured: bool = False, suspends: bool = False
    ) -> nasq.Job:
        """Start a grid search of `budget` trials, whose train trials have so many replicas.

        One file of its data is new, so that each job is uploaded and fetched.

        If it is `measured`, a measure stage rejects every fifth architecture. If it `suspends`, its search
        trials report curves, and a model suspends and stops them.
        """
        self._submitted += 1
        (self._sent / "sent-number").write_text(f"{self._submitted}\n")
        command = ["python", "-IS", "-c", _SHELL, "trial.sh", "{x}", "{nasq.data.sent}", str(self._submitted)]
        block = {
            "command": command,
            "max_attempts": 100,
            "stall_timeout": self.stall_timeout,
        }
        measure = {
            "measure": {"max_parallel_trial_count": PARALLEL // 2, "job": block},
            "constraints": [{"metric": "size", "max": LARGEST_SIZE}],
        }
        search = {"max_trial_count": budget, "max_parallel_trial_count": PARALLEL, "job": block}
        if suspends:
            search["job"] = block | {"command": [*command, str(_CURVE_STEPS)]}
            search["early_stopping"] = {"max_step": _CURVE_STEPS}
        spec = {
            **(measure if measured else {}),
            "code": Path(__file__).with_name("code"),
            "data": {"sent": self._sent},
            "metric": {"name": "score"},
            "algorithm": "grid",
            "space": {"x": {"type": "int", "low": 0, "high": 10**6}},
            "search": search,
            "train": {
                "frequency": EVERY,
                "max_parallel_trial_count": TOP_N,
                "job": block | {"replicas": replicas},
            },
        }

        def submitted() -> nasq.Job | None:
            with suppress(nasq.UnreachableError):  # S3 takes no writes for a while after it was killed
                return self.fleet.client.submit(spec)
            return None

        job: nasq.Job = until(submitted, 120, pause=0.5)
        return job

    def trials_with_checkpoints(self) -> list[str]:
        """Return the trials, as JOB:TRIAL, of which S3 has a checkpoint."""
        keys = self.s3.bucket.list(self.fleet.mark).collect()
        found = (re.search(r"/(\w+)/(\d+)/attempt-\d+/.*step-\d+$", each["path"]) for each in keys)
        return sorted({f"{each[1]}:{each[2]}" for each in found if each})

    def data(self, worker: str) -> Path:
        return self.folder / f"{worker}-data"

    def interpreter(self, worker: str) -> Path:
        return self.folder / f"{worker}-python"

    def disk(self, worker: str) -> Path:
        return self.folder / worker

    def processes(self, service: str) -> dict[psutil.Process, dict[str, str]]:
        """All that a service has started, each with its environment."""
        found = {}
        for process in self.fleet.processes():
            with suppress(psutil.Error):
                if (env := process.environ()).get("SERVICE") == service:
                    found[process] = env
        return found

    def strays(self) -> list[str]:
        """When all jobs have ended: the processes other than the services, and each slot with its guard."""
        expected = {self.fleet.server.pid, *(service.pid for service in self.services.values())}
        for slot in (
            child for name in WORKERS for child in psutil.Process(self.services[name].pid).children()
        ):
            expected |= {slot.pid, *(guard.pid for guard in slot.children()[:1])}
        return [str(process) for process in self.fleet.processes() if process.pid not in expected]

    def close(self) -> None:
        try:
            self.fleet.close()
        finally:
            self.s3.close()
            for name in WORKERS:
                run(f"umount --lazy {self.disk(name)}")

    def _connect(self) -> None:
        run("mount -t tmpfs tmpfs /run")
        run("ip link set lo up")
        # A bridge would borrow a port's address, and cutting that worker off would then cut off the others.
        run("ip link add hub address 02:78:00:00:00:01 up type bridge")
        run(f"ip address add {HUB}/24 dev hub")
        for number, name in enumerate(WORKERS, 11):
            run(f"ip netns add {name}")
            run(f"ip link add {name} up master hub type veth peer name wire netns {name}")
            run(f"ip -n {name} address add 10.78.0.{number}/24 dev wire")
            run(f"ip -n {name} link set wire up")
            run(f"ip -n {name} link set lo up")
            self.disk(name).mkdir()
            run(f"mount -t tmpfs -o size=32m tmpfs {self.disk(name)}")


class _Fleet(Fleet):
    def __init__(self, folder: Path, lease: float, s3: Seaweed) -> None:
        self._port = free_port()
        super().__init__(folder, lease, f"redis://:{PASSWORD}@{HUB}:{self._port}/0", s3)

    def start_redis(self, *options: object, inside: object = ()) -> None:
        self.port = self._port
        super().start_redis("--bind", HUB, "--auto-aof-rewrite-percentage", 0)  # the checker reads all of it
