"""A PyTorch script on 2 slots, with and without `preload`."""

from benchmarks.overhead.rig import job, rate, redis_alone, stamps, submit
from tests.harness import tool_python

SLOTS = 2


def with_and_without_preload() -> dict[str, float]:
    forked, cold = _trials_a_second(["torch"], 60), _trials_a_second([], 14)
    return {"with preload, trials a second": forked, "without, trials a second": cold, "ratio": forked / cold}


def _trials_a_second(preload: list[str], trials: int) -> float:
    """Each slot's first trial is left out, and with it the start of its fork server."""
    script = {"function": None, "command": ["python", "torch_script.py"], "flags": "argparse"}
    block = {**script, "tool": "pytorch", "preload": preload, "metric_patterns": {"score": r"score=(\S+)"}}
    with redis_alone() as fleet:
        fleet.coordinator()
        fleet.worker("only", f"--python=pytorch={tool_python('pytorch')}", slots=SLOTS, tools="pytorch")
        summary = fleet.client.job(submit(fleet, job("", trials, 2 * SLOTS, block))).wait(600)
        assert summary.counts["search"]["succeeded"] == trials
        return rate(stamps(fleet)[SLOTS - 1 :, 1])
