"""How long `nasq backup` and `nasq restore` hold Redis: `python -m benchmarks.backup [TRIALS]`.

Workers run one job of 500 trials, each of which prints a line and reports 10 steps. Its keys are then copied
under other job ids until the ledger has TRIALS trials. The time that Redis is held comes from its slow log.
"""

import statistics
import sys
import time

from benchmarks.overhead.rig import redis_alone
from tests.harness import Fleet, command, job_spec

_TRIALS_A_JOB = 500
_REPEATS = 5
_TRIAL = r"""
echo "training $1"
for step in $(seq 10); do printf '{"step": %d, "score": 0.%d}\n' $step $1$step; done >> "$NASQ_METRICS_FILE"
"""


def _fill(fleet: Fleet, trials: int) -> None:
    services = [fleet.coordinator(), fleet.worker("only", slots=2)]
    block = command("sh", "-c", _TRIAL, "trial", "{x}")
    job = fleet.client.submit(job_spec(_TRIALS_A_JOB, 4, size=10**6, keep=None, job=block))
    assert job.wait(600).state == "succeeded"
    assert len(job.steps(1)) == 10
    for service in services:
        service.terminate()
        service.wait()
    keys = [key.decode() for key in fleet.redis.keys(f"nasq:job:{job.id}*")]
    for number in range(1, trials // _TRIALS_A_JOB):
        with fleet.redis.pipeline() as pipeline:
            for key in keys:
                pipeline.copy(key, key.replace(job.id, f"{number:010x}"))
            pipeline.zadd("nasq:jobs", {f"{number:010x}": number}).execute()


def _measure(fleet: Fleet, *arguments: str) -> tuple[float, float]:
    """Run a command, and return the seconds of its longest call to Redis and its own seconds."""
    fleet.redis.slowlog_reset()
    began = time.perf_counter()
    fleet.nasq(*arguments)
    seconds = time.perf_counter() - began
    return max((each["duration"] for each in fleet.redis.slowlog_get(10_000)), default=0) / 1e6, seconds


def main(trials: int = 50_000) -> None:
    with redis_alone() as fleet:
        fleet.redis.config_set("slowlog-max-len", 10_000)
        _fill(fleet, trials)
        info = fleet.redis.info()
        print(
            f"Redis {info['redis_version']}: {fleet.redis.dbsize()} keys, {info['used_memory'] / 1e6:.0f} MB"
        )
        rows: dict[str, list[tuple[float, float]]] = {"backup": [], "restore": [], "restore --overwrite": []}
        for _ in range(_REPEATS):
            for name, row in rows.items():
                if name == "restore":
                    fleet.redis.flushall()
                row.append(_measure(fleet, *name.split(), "ledger.gz"))
        print(f"The file has {(fleet.folder / 'ledger.gz').stat().st_size / 1e6:.1f} MB")
    for name, row in rows.items():
        held, whole = zip(*row, strict=True)
        print(
            f"{name}: holds Redis for a median of {statistics.median(held):.2f} s and at most "
            f"{max(held):.2f} s, and takes {statistics.median(whole):.1f} s"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
