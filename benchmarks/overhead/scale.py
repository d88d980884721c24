"""nasq alone: many slots, and a long job."""

import json
import statistics
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import psutil

import nasq
from benchmarks.overhead.rig import X, job, rate, redis_alone, stamps
from tests.harness import until

Figures = dict[str, float]


def _cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


def many_slots(slots: int = 64, trials: int = 2560) -> Figures:
    """The steady state leaves out the first quarter of the trials, and the last two for each slot."""
    widths = {"type": "repeat", "min": 1, "max": 4, "of": [16, 32, 48, 64, 96]}
    train = {"frequency": 100, "max_parallel_trial_count": 3, "job": {"function": "sleeping:trial"}}
    with redis_alone() as fleet:
        services = {"Redis": fleet.server.pid, "the coordinator": fleet.coordinator().pid}
        fleet.worker("only", slots=slots)
        before = {name: _cpu_seconds(pid) for name, pid in services.items()}
        spec = job(
            "sleeping", trials, slots, {}, algorithm="bayes", space=X | {"widths": widths}, train=train
        )
        submitted = fleet.client.submit(spec)
        until(lambda: not submitted.summary().active, 600, pause=1)
        assert submitted.state == "succeeded"
        spent = {name: _cpu_seconds(pid) - before[name] for name, pid in services.items()}
        times = stamps(fleet)
    first, last = times[trials // 4, 1], times[trials - 2 * slots, 1]
    busy = np.diff(times.clip(first, last)).sum() / (slots * (last - first))
    return {
        "slots busy, %": 100 * busy,
        **{f"CPU ms a trial in {name}": 1000 * seconds / len(times) for name, seconds in spent.items()},
    }


def _milliseconds(call: Callable[[], object]) -> float:
    def once() -> float:
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    return 1000 * statistics.median(once() for _ in range(200))


def _cpu_seconds_below(roots: list[psutil.Process]) -> float:
    """Return the CPU time of some processes and of all their descendants, living or ended."""
    seconds = 0.0
    for root in roots:
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                seconds += sum(process.cpu_times()[:4])
    return seconds


def _reference_seconds() -> float:
    """Return the CPU time of a fixed load, which shows how the machine's own speed drifts."""
    began = time.process_time()
    json.loads(json.dumps([{"step": step, "loss": 1 / step} for step in range(1, 2000)]))
    return time.process_time() - began


def _cost_until(submitted: nasq.Job, completions: int, roots: list[psutil.Process]) -> tuple[float, float]:
    """Return the CPU seconds for each trial from now until so many completions, and the reference load's."""
    done_before, spent_before, references = submitted.summary().completions, _cpu_seconds_below(roots), []
    while submitted.summary().completions < completions:
        assert submitted.state != "failed"
        references.append(_reference_seconds())
        time.sleep(0.5)
    done = submitted.summary().completions - done_before
    return (_cpu_seconds_below(roots) - spent_before) / done, statistics.median(references)


def long_job(trials: int = 50_000) -> Figures:
    with redis_alone() as fleet:
        services = {"Redis": fleet.server.pid, "the coordinator": fleet.coordinator().pid}
        worker = psutil.Process(fleet.worker("only", slots=2).pid)

        def run(submitted: nasq.Job, completions: int) -> nasq.Job:
            until(lambda: submitted.summary().completions >= completions, 3600, pause=0.5)
            return submitted

        def worker_megabytes() -> float:
            templates = fleet.processes(name="nasq-template")
            kept = [each for each in templates if each.parent() not in templates]  # not a fork, just made
            return sum(each.memory_info().rss for each in [worker, *worker.children(), *kept]) / 1e6

        empty = fleet.redis.info("memory")["used_memory"]
        before = {name: _cpu_seconds(pid) for name, pid in services.items()}
        roots = [worker, *map(psutil.Process, services.values())]
        long = run(fleet.client.submit(job("empty", trials, 4, {})), 10)  # the fork servers have started
        first_cost, first_reference = _cost_until(long, trials // 10, roots)
        early = worker_megabytes()
        run(long, trials - trials // 10)
        last_cost, last_reference = _cost_until(long, trials, roots)
        late, used = worker_megabytes(), fleet.redis.info("memory")["used_memory"] - empty
        spent = {name: _cpu_seconds(pid) - before[name] for name, pid in services.items()}
        first, *_, last = map(rate, np.array_split(stamps(fleet)[:, 1], 10))
        short = run(fleet.client.submit(job("empty", 500, 2, {})), 500)
        summaries = [_milliseconds(each.summary) for each in (long, short)]
    return {
        "trials a second in the first tenth": first,
        "the last tenth's rate over the first's": last / first,
        "CPU ms a trial in the first tenth": 1000 * first_cost,
        "the last tenth's CPU time over the first's": last_cost / first_cost,
        "the same of a fixed reference load": last_reference / first_reference,
        "worker MB after the first tenth": early,
        "worker MB at the end": late,
        "Redis bytes a trial": used / trials,
        "summary ms": summaries[0],
        "that over a 500-trial job's": summaries[0] / summaries[1],
        **{f"CPU ms a trial in {name}": 1000 * seconds / trials for name, seconds in spent.items()},
    }
