"""A shutdown signals all of a worker's processes, in any order. No trial that it cuts short has a result."""

import time
from contextlib import suppress
from random import Random

import psutil
import pytest

from nasq.guard.process import Exit
from nasq.worker.attempt.outcome.shutdown import seconds_to_wait
from tests.harness import causes, command, job_spec, running

SHUTDOWNS = 15
SPREAD_SECONDS = 0.2
SHELL = (
    '[ {x} = 0 ] || trap "exit 0" TERM; echo "score=1 attempt=$NASQ_ATTEMPT"; '
    "if [ {x} = 2 ]; then sleep 600; true; else while :; do sleep 0.02; done; fi"
)
"""It dies of SIGTERM, exits with 0 on it, or ends with 0 once its child has died."""


def signal_all(worker, rng):
    processes = [psutil.Process(worker.pid), *psutil.Process(worker.pid).children(recursive=True)]
    rng.shuffle(processes)
    began = time.monotonic()
    for process, at in zip(processes, sorted(rng.uniform(0, SPREAD_SECONDS) for _ in processes), strict=True):
        time.sleep(max(began + at - time.monotonic(), 0))
        with suppress(psutil.NoSuchProcess):
            process.terminate()


@pytest.mark.system
@pytest.mark.timeout(900)
def test_each_trial_returns_to_the_queue_whichever_process_is_signalled_first(fleet):
    patterns = {"score": r"score=(\d)", "attempt": r"attempt=(\d+)"}
    blocks = [{"function": "results:meets_sigterm"}, command("sh", "-c", SHELL, metric_patterns=patterns)]
    specs = [job_spec(count, count, job=block) for block, count in zip(blocks, (4, 3), strict=True)]
    jobs = list(map(fleet.client.submit, specs))
    trials, rng = [(job, trial.id) for job in jobs for trial in job.trials()], Random(0)
    fleet.coordinator()
    for number in range(SHUTDOWNS):
        attempts = [job.trial(trial).attempts for job, trial in trials]
        worker = fleet.worker(f"worker-{number}", slots=len(trials))
        for (job, trial), earlier in zip(trials, attempts, strict=True):
            running(job, trial, "attempt", earlier + 1)
        signal_all(worker, rng)
        worker.wait(60)
        for job, trial in trials:
            assert (job.trial(trial).state, set(causes(fleet, job, trial))) == ("queued", {"worker_stopped"})
    assert [(job.summary().completions, job.best()) for job in jobs] == [(0, None)] * 2


@pytest.mark.parametrize(
    ("status", "seconds", "is_unsignalled", "is_restart", "waits"),
    [
        (0, 1, True, False, False),
        (0, 0.1, False, False, False),
        (0, 0.1, False, True, True),  # it has the values of its earlier attempts
        (0, 1, False, False, True),
        (1, 1, True, False, True),
        (-15, 0.1, False, False, True),
        (0, 3600, True, False, True),
    ],
)
def test_only_a_short_trial_ends_without_a_wait(status, seconds, is_unsignalled, is_restart, waits):
    wait = seconds_to_wait(Exit(status=status), seconds, is_unsignalled=is_unsignalled, is_restart=is_restart)
    assert wait > SPREAD_SECONDS if waits else wait == 0
