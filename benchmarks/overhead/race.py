"""The same trials on 2 slots of each system."""

import sys

from benchmarks.overhead.rig import CODE, job, rate, redis_alone, stamps

SLOTS = 2
TRIALS = {
    "empty": {
        "nasq": 1000,
        "Ray Tune": 12,
        "Ray Tune with reuse_actors": 1000,
        "Optuna": 1000,
        "bare Celery": 1000,
    },
    "digits": {"nasq": 22, "Ray Tune": 8, "Optuna": 22},
}
BLOCKS = {"empty": {}, "digits": {"tool": "tensorflow", "preload": ["sklearn.datasets"]}}


def trials_a_second(system: str, body: str) -> float:
    """Each slot's first trial is left out, and with it every system's start-up."""
    trials = TRIALS[body][system]
    with redis_alone() as fleet:
        if system == "nasq":
            fleet.coordinator()
            fleet.worker("only", slots=SLOTS, tools="custom,tensorflow")
            assert (
                fleet.client.submit(job(body, trials, 2 * SLOTS, BLOCKS[body])).wait(600).state == "succeeded"
            )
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
