"""A disk that fills up under a worker."""

from contextlib import closing
from pathlib import Path

import pytest

from tests.harness import Fleet, command, job_spec, running, until

pytestmark = pytest.mark.system


def test_a_disk_that_others_fill_pauses_its_worker_and_costs_no_trial(hasty, small_disk, tmp_path):
    hasty.coordinator()
    worker = hasty.worker("cramped", inside=small_disk, env={"NASQ_ARTIFACTS": str(tmp_path / "disk")})
    job = hasty.client.submit(
        job_spec(2, 1, job={"function": "files:saves_at_its_gate", "args": hasty.held()})
    )
    running(job, 1)
    ballast = Path(f"/proc/{worker.pid}/root{tmp_path}/disk/ballast")
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(bytes(9_000_000))
    hasty.open("search", 0, 1)
    waits = f"waits for worker cramped, where the disk of {tmp_path}/disk is full"
    until(lambda: job.reason == f"the search stage {waits}")
    assert "cramped takes no trials" in hasty.nasq("workers").out()
    ballast.unlink()
    job.wait(60)
    assert [(trial.state, trial.attempts) for trial in job.trials()] == [("succeeded", 2), ("succeeded", 1)]


def test_a_worker_with_too_little_room_leaves_a_trial_and_its_checkpoints_to_another(
    tmp_path, s3, small_disk
):
    with closing(Fleet(tmp_path, lease=3, s3=s3)) as fleet:
        roomy = fleet.worker("roomy")
        script = '[ $NASQ_ATTEMPT = 1 ] && head -c 9000000 /dev/zero >"$NASQ_CHECKPOINT_DIR/w" && sleep 600; '
        script += 'echo score=$(wc -c <"$NASQ_CHECKPOINT_DIR/w")'
        block = command("sh", "-c", script, metric_patterns={"score": r"score=(\d+)"}, max_attempts=2)
        job = fleet.client.submit(job_spec(1, job=block))
        until(lambda: job.trial(1).saved)
        roomy.terminate()
        fleet.worker("cramped", inside=small_disk, env={"NASQ_HOME": str(tmp_path / "disk")})
        until(lambda: "waits for worker cramped" in (job.reason or ""))
        fleet.worker("heir")
        best = job.wait(60).best
        assert (best.value, best.attempts, best.worker) == (9_000_000, 3, "heir")


def test_a_trial_that_fills_the_disk_fails_with_that_cause_and_frees_it(fleet, small_disk, tmp_path):
    fleet.worker("cramped", inside=small_disk, env={"NASQ_ARTIFACTS": str(tmp_path / "disk")})
    job = fleet.run(job_spec(2, 1, keep=1, job={"function": "files:bulky", "args": {"bytes": 9_000_000}}))
    for trial in job.trials():
        assert trial.reason.startswith(f"filled the disk of {tmp_path}/disk on worker cramped: ")
        assert trial.reason.endswith("OSError: [Errno 28] No space left on device")
