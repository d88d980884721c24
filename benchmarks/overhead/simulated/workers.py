"""Simulated workers on a real ledger: `python workers.py RELEASE SCENARIO NUMBER` prints figures as JSON.

They read real Celery messages and make a worker's calls, but start no process and send no Celery events.
RELEASE is `today` or `release`, the module that makes the calls.
"""

import base64
import json
import os
import random
import secrets
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from importlib import import_module

import redis

from nasq.errors import UnreachableError

release = import_module(sys.argv[1])
calls = release.Calls(os.environ["NASQ_REDIS_URL"])
broker = redis.Redis.from_url(os.environ["NASQ_REDIS_URL"], max_connections=1000)
LINE = b"epoch 12/50 - step 3400/9000 - loss: 0.4321 - accuracy: 0.8765 - lr: 0.0010 - 98 ms\n"


class Output:
    """What a trial has printed, in the form in which a lease renewer reads it."""

    def __init__(self):
        self.log, self.metrics = b"", {}

    def extent(self):
        return len(self.log), 0

    def news(self):
        return bool(self.log), 0

    def end(self, params):
        self.metrics["score"] = -((params["x"] - 0.3) ** 2) + 0.001 * sum(params.get("widths", [])) / 96
        return self.metrics["score"]

    def progress(self, tail_bytes):
        log = {"log_tail": self.log[-tail_bytes:], "log_end": len(self.log) or None}
        return release.Progress(metrics=dict(self.metrics), value=self.metrics.get("score"), **log)


class Worker:
    def __init__(self, name, slots, gpus=0):
        cards = [release.Gpu(id=f"{name}:{index}", device=str(index)) for index in range(gpus)]
        about = {"id": name, "name": name, "host": name, "fleet": "", "tools": ["custom"]}
        self.member = release.Member(**about, slots=slots, gpus=cards)
        by_queue = map(release.lists_of, [self.member.own_queue, *self.member.queues])
        self._lists = [key for by_priority in zip(*by_queue, strict=True) for key in by_priority]
        self._reading = threading.Lock()
        calls.heartbeat(self.member)
        in_background(self._send_heartbeats)

    def _send_heartbeats(self):
        while True:
            time.sleep(self.member.lease_seconds / 4)
            with suppress(UnreachableError):
                calls.heartbeat(self.member)

    def read(self):
        """Wait for a message, and return its job and trial."""
        with self._reading:
            while not (found := broker.brpop(self._lists, 1)):
                pass
        arguments = json.loads(base64.b64decode(json.loads(found[1])["body"]))[1]
        return arguments["job"], arguments["trial"]

    def claim(self, output):
        return calls.claim(self.member, *self.read(), secrets.token_hex(8), output)

    def start(self, output):
        """Read messages until a trial starts. Return the functions that watch and finish it."""
        while not (attempt := self.claim(output)):
            pass
        return attempt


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
    """Each trial has about `printed` bytes of log at first, and prints a line each second.

    The cost of one is the difference between Redis's CPU with all of them and with only the last.
    """
    worker, ending = Worker("w", trials), threading.Event()

    def run_trial(output, is_last):
        watch, finish = worker.start(output)
        time.sleep(random.random() * 2)
        output.log = LINE * (printed // len(LINE))
        while is_last or not ending.is_set():
            output.log += LINE
            watch()
            time.sleep(1)
        finish()

    threads = [in_background(run_trial, Output(), number == trials - 1) for number in range(trials)]
    time.sleep(5)
    with_all = redis_load(32)
    assert all(thread.is_alive() for thread in threads)
    ending.set()
    for thread in threads[:-1]:
        thread.join()
    return {"Redis's CPU ms a second": 1000 * (with_all - redis_load(9)) / (trials - 1)}


def start(waiting, gpus=8, seconds=10):
    """Trials wait for GPUs. Each that ends lets one start, and has its job send another, which must wait."""
    worker = Worker("w", 2 * gpus, gpus)
    running = deque(worker.start(Output()) for _ in range(gpus))
    for _ in range(waiting):
        calls.park(*worker.read())
    before, own, began, starts = redis_cpu(), time.process_time(), time.monotonic(), 0
    while time.monotonic() < began + seconds:
        _, finish = running.popleft()
        finish()
        [attempt] = filter(None, [worker.claim(Output()), worker.claim(Output())])
        running.append(attempt)
        starts += 1
    return {
        "Redis's CPU ms": 1000 * (redis_cpu() - before) / starts,
        "the worker's CPU ms": 1000 * (time.process_time() - own) / starts,
    }


def fleet(slots, each=16, warm_up=90, seconds=120):
    """Trials take 50 to 70 seconds, and print a line each second. A slot is busy from claim to last line."""
    spans, lost = [], []

    def run_slot(worker):
        while True:
            try:
                watch, finish = worker.start(output := Output())
                began, length = time.monotonic(), random.randint(50, 70)
                spans.append((began, began + length))
                while (left := began + length - time.monotonic()) > 1:
                    time.sleep(1)
                    output.log += LINE
                    watch()
                time.sleep(max(left, 0))
                finish()
            except (AssertionError, UnreachableError, redis.RedisError):
                lost.append(worker)

    first = time.monotonic() + warm_up
    for worker in [Worker(f"w{number}", each) for number in range(slots // each)]:
        for _ in range(each):
            in_background(run_slot, worker)
    time.sleep(first - time.monotonic())
    load = redis_load(seconds)
    busy = sum(max(min(end, first + seconds) - max(began, first), 0) for began, end in list(spans))
    return {
        "slots busy, %": 100 * busy / (slots * seconds),
        "Redis's share of a core, %": 100 * load,
        "attempts lost": len(lost),
    }


print(
    json.dumps({"renewal": renewal, "start": start, "fleet": fleet}[sys.argv[2]](int(sys.argv[3]))),
    flush=True,
)
os._exit(0)
