"""The kinds of fault. Each strikes, lasts a while, and heals.

It returns what the checker should know of it, or None if it found nothing to strike.
"""

import os
import re
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from random import Random
from typing import Any

import psutil

import nasq
from benchmarks.faults.history import append_only_file, ended_attempts, history
from benchmarks.faults.rig import PARALLEL, Rig, run
from tests.harness import is_alive

Struck = dict[str, Any] | None


def kill_worker(rig: Rig, rng: Random, worker: str) -> Struck:
    _a_trial(rig, worker)
    rig.services[worker].kill()
    at = time.time()
    rig.services[worker].wait()
    orphans = _survivors(list(rig.processes(worker)))
    rig.start(worker)
    time.sleep(max(at + 2 * rig.lease - time.time(), 0))  # so that the next fault does not hide the recovery
    return {"killed_at": at, "orphans": orphans}


def kill_pool_child(rig: Rig, rng: Random, worker: str) -> Struck:
    with suppress(psutil.Error):
        trial = _a_trial(rig, worker)
        child = trial and next((p for p in trial.parents() if p.ppid() == rig.services[worker].pid), None)
        if trial and child:
            tree, victim = child.children(recursive=True), _name_of(trial)
            child.kill()
            return {"victim": victim, "killed_at": time.time(), "orphans": _survivors(tree)}
    return None


def kill_trial(rig: Rig, rng: Random, worker: str) -> Struck:
    with suppress(psutil.Error):
        if trial := _a_trial(rig, worker):
            tree, victim = trial.children(recursive=True), _name_of(trial)
            trial.kill()
            return {"victim": victim, "orphans": _survivors(tree)}
    return None


def freeze(rig: Rig, rng: Random, worker: str) -> Struck:
    """Either the worker alone, or with its trials, as when a machine is suspended."""
    _a_trial(rig, worker)
    group, whole = rig.services[worker].pid, rng.random() < 0.5
    os.killpg(group, signal.SIGSTOP)
    frozen = list(rig.processes(worker)) if whole else []
    _signal(frozen, signal.SIGSTOP)
    time.sleep(rig.lease * rng.uniform(1.3, 1.8))
    _signal(frozen, signal.SIGCONT)
    os.killpg(group, signal.SIGCONT)
    return {}


def partition(rig: Rig, rng: Random, worker: str) -> Struck:
    """Its packets vanish, and no connection is told."""
    _a_trial(rig, worker)
    run(f"ip link set {worker} nomaster")
    time.sleep(rig.lease * rng.uniform(0.5, 2))
    run(f"ip link set {worker} master hub")
    return {}


def full_disk(rig: Rig, rng: Random, worker: str) -> Struck:
    _a_trial(rig, worker)
    ballast, until = rig.disk(worker) / "ballast", time.monotonic() + rng.uniform(1, 3)
    with ballast.open("wb", buffering=0) as file:
        while time.monotonic() < until:
            try:
                file.write(bytes(1 << 20))
            except OSError:
                time.sleep(0.01)
    ballast.unlink()
    return {}


def lose_data(rig: Rig, rng: Random, worker: str) -> Struck:
    return _take_away(rig.data(worker), rig, rng, worker)


def lose_interpreter(rig: Rig, rng: Random, worker: str) -> Struck:
    return _take_away(rig.interpreter(worker), rig, rng, worker)


def damage_copies(rig: Rig, rng: Random, worker: str) -> Struck:
    """A file vanishes from each copy of a job's data, until the worker has fetched or evicted that again."""
    _a_trial(rig, worker)
    files = list(rig.disk(worker).glob("data/*/files/sent-number"))
    for file in files:
        file.unlink(missing_ok=True)

    def damaged() -> list[str]:
        return [str(file) for file in files if file.parent.exists() and not file.exists()]

    deadline = time.monotonic() + 60
    while damaged() and time.monotonic() < deadline:
        time.sleep(0.05)
    if not files:
        return None
    unmended = damaged()
    time.sleep(rig.lease / 4)  # the rest of the fetch
    return {"missing": "was damaged", "unmended": unmended}


def stall(rig: Rig, rng: Random, worker: str) -> Struck:
    """One rank of a trial hangs silently, until nasq stops it. After 15 leases it is killed instead."""
    with suppress(psutil.Error):
        if trial := _a_trial(rig, worker):
            tree, victim = trial.children(recursive=True), _name_of(trial)
            trial.send_signal(signal.SIGUSR1)
            unstopped = _survivors([trial], 15 * rig.lease)
            _signal([trial] if unstopped else [], signal.SIGKILL)
            struck = {"victim": victim, "stopped_at": None if unstopped else time.time()}
            if found := re.search(
                rf"^hang {victim} \S+ \S+ \S+ ({trial.pid}-\S+)", rig.journal.read_text(), re.M
            ):
                return struck | {"run": found[1], "orphans": _survivors(tree)}
    return None


def kill_coordinator(rig: Rig, rng: Random, worker: str) -> Struck:
    rig.services["coordinator"].kill()
    rig.services["coordinator"].wait()
    rig.start("coordinator")
    return {}


def kill_coordinator_in_chord(rig: Rig, rng: Random, worker: str) -> Struck:
    """When the ledger has fired a round, or Celery has stored its size. The checker sees what was sent."""
    server, coordinator = rig.fleet.redis, rig.services["coordinator"]
    key, event = rng.choice([("nasq:job:*:round:*", b"hincrby"), ("celery-taskset-meta-*.s", b"set")])
    server.config_set("notify-keyspace-events", "K$h")
    struck = None
    with closing(server.pubsub()) as events:
        events.psubscribe(f"__keyspace@0__:{key}")
        deadline = time.monotonic() + 20
        while struck is None and time.monotonic() < deadline:
            if (message := events.get_message(timeout=1)) and message["data"] == event:
                coordinator.kill()
                struck = {"pid": coordinator.pid, "key": message["channel"].decode()}
    server.config_set("notify-keyspace-events", "")
    if struck:
        coordinator.wait()
        rig.start("coordinator")
    return struck


def second_coordinator(rig: Rig, rng: Random, worker: str) -> Struck:
    rig.start("second")
    time.sleep(rng.uniform(1, 3))
    first = rig.services["coordinator"]
    rig.services["coordinator"] = rig.services.pop("second")
    first.terminate()
    first.wait(60)
    return {}


def kill_redis(rig: Rig, rng: Random, worker: str) -> Struck:
    _a_trial(rig, worker)
    rig.fleet.server.kill()
    at = time.time()
    rig.fleet.server.wait()
    time.sleep(rig.lease * rng.uniform(0, 1.5))
    rig.fleet.start_redis()
    return {"killed_at": at}


def older_redis(rig: Rig, rng: Random, worker: str) -> Struck:
    """Redis is killed, and comes back from a copy of its folder that is up to two leases old.

    After the copy, one job is submitted, and each running job gets an architecture by hand. So the trial ids
    that are given out again go to other architectures than before.
    """
    _a_trial(rig, worker)
    server, copy = rig.fleet.server, rig.folder / "older"
    server.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    shutil.copytree(rig.redis_folder, copy)
    server.send_signal(signal.SIGCONT)
    for job in rig.fleet.client.jobs():
        with suppress(nasq.NasqError):  # it has ended, or has no trials left to give
            rig.fleet.client.job(job.id).enqueue({"x": 7 * rng.randrange(10**4, 10**5)})
    rig.submit(100)
    time.sleep(rig.lease * rng.uniform(0.2, 2))
    server.kill()
    at = time.time()
    server.wait()
    lost = history(append_only_file(rig.redis_folder), append_only_file(copy).stat().st_size)
    shutil.rmtree(rig.redis_folder)
    copy.rename(rig.redis_folder)
    rig.fleet.start_redis()
    return {"killed_at": at, "lost": lost}


def full_redis(rig: Rig, rng: Random, worker: str) -> Struck:
    rig.fleet.redis.config_set("maxmemory", 1)
    time.sleep(rig.lease * rng.uniform(0.2, 1.5))
    rig.fleet.redis.config_set("maxmemory", 0)
    return {}


def s3_down(rig: Rig, rng: Random, worker: str) -> Struck:
    """Frozen, or one time in three killed, after which it takes no writes for about 15 s."""
    server, killed = rig.s3.server, rng.random() < 1 / 3
    server.send_signal(signal.SIGKILL if killed else signal.SIGSTOP)
    time.sleep(rig.lease * rng.uniform(0.2, 1.5))
    if killed:
        server.wait()
        rig.s3.serve()
    else:
        server.send_signal(signal.SIGCONT)
    return {}


def repeat_messages(rig: Rig, rng: Random, worker: str) -> Struck:
    return _meddle(
        rig, "for _, m in ipairs(redis.call('LRANGE', key, 0, -1)) do redis.call('LPUSH', key, m) end"
    )


def drop_messages(rig: Rig, rng: Random, worker: str) -> Struck:
    return _meddle(rig, "redis.call('DEL', key)")


def pause_job(rig: Rig, rng: Random, worker: str) -> Struck:
    with suppress(nasq.InputError, IndexError):  # no job runs any more
        job = rng.choice(_running_jobs(rig))
        job.pause()
        at = time.time()
        time.sleep(rig.lease * rng.uniform(0.5, 1.5))
        struck = {"job": job.id, "paused_at": at, "resumed_at": time.time()}
        job.resume()
        return struck
    return None


def raise_priority(rig: Rig, rng: Random, worker: str) -> Struck:
    """One job outranks the others and wants every slot, until one of their trials has been preempted."""

    _a_trial(rig, worker)
    path = append_only_file(rig.redis_folder)
    offset = path.stat().st_size
    with suppress(nasq.InputError, IndexError):  # no job runs any more
        job, deadline = rng.choice(_running_jobs(rig)), time.monotonic() + 5
        job.update(priority=10, parallel=2 * PARALLEL)
        while time.monotonic() < deadline and not any(
            each["cause"] == "preempted" for each in ended_attempts(path, offset)
        ):
            time.sleep(0.3)
        with suppress(nasq.InputError):
            job.update(priority=0, parallel=PARALLEL)
        return {"job": job.id}
    return None


Kind = Callable[[Rig, Random, str], Struck]
OF_A_WORKER: list[Kind] = [
    kill_worker,
    kill_pool_child,
    kill_trial,
    freeze,
    partition,
    full_disk,
    lose_data,
    lose_interpreter,
    damage_copies,
    stall,
]
OF_THE_FLEET: list[Kind] = [
    kill_coordinator,
    kill_coordinator_in_chord,
    second_coordinator,
    kill_redis,
    older_redis,
    full_redis,
    s3_down,
    repeat_messages,
    drop_messages,
    pause_job,
    raise_priority,
]


def _running_jobs(rig: Rig) -> list[nasq.Job]:
    return [job for job in rig.fleet.client.jobs() if job.state == "running"]


def _take_away(path: Path, rig: Rig, rng: Random, worker: str) -> Struck:
    """Until the worker has handed a trial back, and for a while longer."""
    _a_trial(rig, worker)
    log, deadline = rig.services[worker].err, time.monotonic() + 10
    before, hidden = log().count(": queued"), path.rename(path.with_suffix(".gone"))
    while log().count(": queued") == before and time.monotonic() < deadline:
        time.sleep(0.05)
    time.sleep(rig.lease * rng.uniform(0.2, 1.5))
    hidden.rename(path)
    return {"missing": str(path)}


def _meddle(rig: Rig, with_each_queue: str) -> Struck:
    """Over and over for a second, so as to catch the messages that never wait long."""
    script = f"""local count = 0
        for _, key in ipairs(KEYS) do
          local length = redis.call('LLEN', key)
          if length < 50 then count = count + length; {with_each_queue} end
        end
        return count"""
    own = [member.own_queue for member in rig.fleet.ledger.read.fleet().live]
    queues = [
        name + end for name in ("nasq.coordinator", "nasq.custom.cpu", *own) for end in ("", ":3", ":6", ":9")
    ]
    messages = 0
    for turn in range(500):
        messages += rig.fleet.redis.eval(script, len(queues), *queues)
        if messages and turn >= 50:
            return {"messages": messages}
        time.sleep(0.02)
    return None


def _a_trial(rig: Rig, worker: str) -> psutil.Process | None:
    """Waits a little for one of the longer trials to run there."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        for process in psutil.Process(rig.services[worker].pid).children(recursive=True):
            with suppress(psutil.Error):
                if process.cmdline() == ["sleep", "0.6"]:
                    return process.parent()
        time.sleep(0.05)
    return None


def _name_of(trial: psutil.Process) -> str:
    env = trial.environ()
    if "NASQ_JOB_ID" not in env:
        raise psutil.NoSuchProcess(trial.pid)
    return f"{env['NASQ_JOB_ID']}:{env['NASQ_TRIAL_ID']}"


def _survivors(processes: list[psutil.Process], seconds: float = 10) -> list[str]:
    deadline = time.monotonic() + seconds
    while (alive := [each for each in processes if is_alive(each.pid)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    return list(map(str, alive))


def _signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
