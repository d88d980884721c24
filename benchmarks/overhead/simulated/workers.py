"""Simulated workers on a real ledger: `python workers.py FOLDER SCENARIO NUMBER...` prints figures as JSON.

They read real Celery messages and make a worker's calls, but start no process and send no Celery events.
FOLDER is this folder in the tree of the release to measure. Its `today.py` makes that release's calls.
"""

import base64
import heapq
import json
import os
import random
import secrets
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from functools import partial
from importlib import import_module

import redis

from nasq.errors import UnreachableError

sys.path.insert(0, sys.argv[1])
release = import_module("today")
calls = release.Calls(os.environ["NASQ_REDIS_URL"])
broker = redis.Redis.from_url(os.environ["NASQ_REDIS_URL"], max_connections=1000)
new_output = partial(import_module("output").Output, getattr(release, "progress_of", release.Progress))
LINE = b"epoch 12/50 - step 3400/9000 - loss: 0.4321 - accuracy: 0.8765 - lr: 0.0010 - 98 ms\n"


class Worker:
    def __init__(self, name, slots, gpus=0):
        cards = [release.Gpu(id=f"{name}:{index}", device=str(index)) for index in range(gpus)]
        about = {"id": name, "name": name, "host": name, "fleet": "", "tools": ["custom"]}
        self.member = release.Member(**about, slots=slots, gpus=cards)
        by_queue = map(release.lists_of, [self.member.own_queue, *self.member.queues])
        self._lists = [key for by_priority in zip(*by_queue, strict=True) for key in by_priority]
        calls.heartbeat(self.member)
        in_background(self._send_heartbeats)

    def _send_heartbeats(self):
        while True:
            time.sleep(self.member.lease_seconds / 4)
            with suppress(UnreachableError):
                calls.heartbeat(self.member)

    def read(self, seconds=60):
        """Wait for a message, and return its job and trial, or None."""
        deadline = time.monotonic() + seconds
        while not (found := broker.brpop(self._lists, min(seconds, 1))):
            if time.monotonic() >= deadline:
                return None
        return job_and_trial(found[1])

    def claim_all(self):
        """Read every message that waits now, and return the functions that finish the trials that start."""
        finishers = []
        while found := broker.lmpop(len(self._lists), *self._lists, direction="RIGHT"):
            attempt = calls.claim(
                self.member, *job_and_trial(found[1][0]), secrets.token_hex(8), new_output()
            )
            if attempt:
                finishers.append(attempt[1])
        return finishers

    def claim(self, output, seconds=60):
        """Read a message. If its trial starts, return the functions that watch and finish it."""
        message = self.read(seconds)
        return message and calls.claim(self.member, *message, secrets.token_hex(8), output)

    def run(self, length, spans, printed=0):
        """Fill the slots with trials of `length()` seconds, which print a line each second.

        Each has about `printed` bytes of log at first. Its start and its end are added to `spans`.
        """
        due = []
        while True:
            now = time.monotonic()
            wait = due[0][0] - now if due else 1
            if wait <= 0:
                _, end, output, watch, finish = heapq.heappop(due)
                if now >= end:
                    finish()
                    continue
                output.log += LINE
                watch()
                heapq.heappush(due, (min(time.monotonic() + 1, end), end, output, watch, finish))
            elif len(due) == self.member.slots:
                time.sleep(wait)
            elif attempt := self.claim(output := new_output(), max(wait, 0.01)):
                output.log, now = LINE * (printed // len(LINE)), time.monotonic()
                spans.append((now, end := now + length()))
                heapq.heappush(due, (now + random.uniform(0, 2), end, output, *attempt))


def job_and_trial(message):
    arguments = json.loads(base64.b64decode(json.loads(message)["body"]))[1]
    return arguments["job"], arguments["trial"]


def in_background(function, *arguments):
    (thread := threading.Thread(target=function, args=arguments, daemon=True)).start()
    return thread


def redis_cpu():
    used = broker.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def redis_load(seconds):
    """Return the share of a core that Redis uses in the next seconds."""
    before = redis_cpu()
    time.sleep(seconds)
    return (redis_cpu() - before) / seconds


def renewal(printed, trials=200):
    """The cost of a trial is the difference between Redis's CPU with all of them and with only one."""
    lengths, spans = iter([600] + [24] * trials), []
    worker = in_background(Worker("w", trials).run, lambda: next(lengths), spans, printed)
    time.sleep(6)
    assert len(spans) == trials
    with_all = redis_load(15)
    time.sleep(spans[-1][1] + 2 - time.monotonic())
    with_one = redis_load(8)
    assert worker.is_alive()
    return {"Redis's CPU ms a second": 1000 * (with_all - with_one) / (trials - 1)}


def start(waiting, gpus, each=8, seconds=8):
    """Trials wait for GPUs. Each that ends lets one start, and has its job make another, which must wait."""
    [job] = broker.smembers("nasq:active")
    while int(broker.hget(b"nasq:job:" + job, "trials") or 0) < waiting + gpus:
        time.sleep(0.1)
    workers, running = [Worker(f"w{number}", 2 * each, each) for number in range(gpus // each)], deque()
    while len(running) < gpus:
        for worker in workers:
            running.extend((worker, finish) for finish in worker.claim_all())
    before, own, began, starts = redis_cpu(), time.process_time(), time.monotonic(), 0
    while time.monotonic() < began + seconds:
        worker, finish = running.popleft()
        finish()
        while not (
            started := worker.claim_all()
        ):  # the coordinator may have placed the next, and not sent it
            time.sleep(0.001)
        running.extend((worker, finish) for finish in started)
        starts += 1
    return {
        "Redis's CPU ms": 1000 * (redis_cpu() - before) / starts,
        "the worker's CPU ms": 1000 * (time.process_time() - own) / starts,
    }


def fleet(slots, each=40, warm_up=25, seconds=55):
    """Trials take 50 to 70 seconds. A slot is busy from a trial's claim to the end of that time.

    Each slot's first trial is cut short at random, as if the job had been running for a long time.
    """
    spans, first = [], time.monotonic() + warm_up

    def length():
        return random.uniform(50, 70) * (random.random() if len(spans) < slots else 1)

    workers = [Worker(f"w{number}", each) for number in range(slots // each)]
    threads = [in_background(worker.run, length, spans) for worker in workers]
    time.sleep(first - time.monotonic())
    load = redis_load(seconds)
    assert all(thread.is_alive() for thread in threads)
    busy = sum(max(min(end, first + seconds) - max(began, first), 0) for began, end in list(spans))
    return {"slots busy, %": 100 * busy / (slots * seconds), "Redis's share of a core, %": 100 * load}


scenario = {"renewal": renewal, "start": start, "fleet": fleet}[sys.argv[2]]
print(json.dumps(scenario(*map(int, sys.argv[3:]))), flush=True)
os._exit(0)
