"""The memory of a worker, the coordinator and Redis over thousands of trials."""

import psutil
import pytest

from tests.harness import command, job_spec, until

pytestmark = pytest.mark.system


@pytest.mark.timeout(900)
def test_over_three_thousand_trials_memory_levels_off_and_redis_grows_by_little(fleet):
    services = [psutil.Process(each.pid) for each in (fleet.coordinator(), fleet.worker("only", slots=2))]
    processes = [*services, *services[1].children()]
    block = command("echo", "score={x}", metric_patterns={"score": r"score=(\d+)"})
    job = fleet.client.submit(job_spec(3000, 4, size=10**6, keep=None, job=block, train=(500, 1, block)))

    def used():
        return [each.memory_info().rss for each in processes], fleet.redis.info("memory")["used_memory"]

    until(lambda: job.summary().completions >= 1000, 400, pause=0.5)
    early, early_redis = used()
    until(lambda: job.state == "succeeded", 800, pause=0.5)
    late, late_redis = used()
    assert job.summary().counts["search"]["succeeded"] == 3000
    of_coordinator, *of_worker = (after - before for before, after in zip(early, late, strict=True))
    assert max(of_worker) < 2000 * 1000
    assert of_coordinator < 2000 * 1500  # it keeps every result for the sampler
    assert late_redis - early_redis < 2000 * 4000
