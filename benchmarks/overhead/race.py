"""The same trials on 2 slots of each system."""

import sys
from typing import Any

from benchmarks.overhead.rig import (
    CODE,
    LAST_RELEASE,
    job,
    rate,
    redis_alone,
    stamps,
    submit,
    use_last_release,
)
from tests.harness import Fleet, until

SLOTS = 2
TRIALS = {
    "empty": {
        "nasq": 1000,
        "Ray Tune": 12,
        "Ray Tune with reuse_actors": 1000,
        "Optuna": 1000,
        "bare Celery": 1000,
    },
    "release": {"nasq": 1000, LAST_RELEASE: 1000},
    "digits": {"nasq": 22, "Ray Tune": 8, "Optuna": 22},
}
BLOCKS = {"empty": {}, "digits": {"tool": "tensorflow", "preload": ["sklearn.datasets"]}}


def _run_on_nasq(fleet: Fleet, spec: dict[str, Any], is_release: bool) -> None:
    if is_release:
        use_last_release(fleet)
    fleet.wait_until_ready(fleet.start("coordinator"))
    fleet.wait_until_ready(fleet.start("worker", "--slots", SLOTS, "--tools", "custom,tensorflow"))
    id = submit(fleet, spec)
    until(lambda: fleet.redis.hget(f"nasq:job:{id}", "state") == b"succeeded", 600, pause=0.1)


def trials_a_second(system: str, part: str) -> float:
    """Each slot's first trial is left out, and with it every system's start-up."""
    trials, body = TRIALS[part][system], "digits" if part == "digits" else "empty"
    with redis_alone() as fleet:
        if system in ("nasq", LAST_RELEASE):
            _run_on_nasq(fleet, job(body, trials, 2 * SLOTS, BLOCKS[body]), is_release=system == LAST_RELEASE)
        else:
            fleet.redis.config_set("appendonly", "no")  # Redis's default, which spares the peers its fsync
            env = {
                "PYTHONPATH": str(CODE),
                "OMP_NUM_THREADS": "1",
                "TF_NUM_INTRAOP_THREADS": "1",
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_TMPDIR": str(fleet.folder),
            }
            peer = fleet.start(
                CODE / "peer.py", system, body, trials, fleet.url, program=[sys.executable], env=env
            )
            assert peer.wait(600) == 0, peer.err()
        ends = stamps(fleet)[:, 1]
    assert len(ends) == trials
    return rate(ends[SLOTS - 1 :])
