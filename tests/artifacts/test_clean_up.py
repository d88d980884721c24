"""Long curves leave Redis, and a deleted job leaves no files."""

from tests.harness import job_spec, running, until
from tests.trials.weekend import curve


def bytes_in_redis(fleet, job):
    keys = fleet.redis.keys(f"nasq:job:{job.id}:trial:1*")
    return sum(fleet.redis.memory_usage(key, samples=0) for key in keys)


def test_long_curves_leave_redis_and_still_open_whole(fleet, caplog):
    fleet.worker("one", slots=2)
    by_batch = {"function": "weekend:reports_by_batch"}
    short, long = (fleet.run(job_spec(1, job=by_batch, args={"steps": steps})) for steps in (500, 10_000))
    gang = fleet.run(job_spec(1, job=by_batch | {"replicas": 2}, args={"steps": 500}))
    assert gang.steps(1) == curve(500)
    resumed = fleet.client.submit(job_spec(1, job=by_batch, args=fleet.held(steps=10_000)))
    running(resumed, 1)
    until(lambda: len(resumed.steps(1)) == 5000)
    resumed.cancel()
    resumed.resume()
    resumed.wait(60)
    expected = curve(10_000)
    assert long.steps(1) == expected
    assert resumed.steps(1) == expected | {0: expected[0] | {"waiting": 1}}
    assert max(bytes_in_redis(fleet, job) for job in (long, resumed)) < 50_000

    (fleet.folder / "home" / "artifacts").rename(fleet.folder / "elsewhere")
    assert short.steps(1) == curve(500)
    assert not caplog.text
    some = long.steps(1)
    assert 500 < len(some) < 10_000
    assert some[9999] == expected[9999]
    assert "some steps of trial 1 are left out" in caplog.text


def test_files_that_the_client_cannot_reach_are_deleted_by_their_worker(hasty):
    elsewhere = hasty.folder / "other-machine"
    hasty.worker("far", env={"NASQ_ARTIFACTS": str(elsewhere)})
    job = hasty.run(job_spec(2))
    assert (elsewhere / job.id).exists()
    assert "files that this machine cannot reach, from worker far" in hasty.nasq("delete", job.id).err()
    until(lambda: not (elsewhere / job.id).exists() and not hasty.redis.keys("nasq:discards:*"))
