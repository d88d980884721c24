"""Long queues of waiting trials stay cheap."""

from nasq.model.members import Member
from tests.harness import job_spec


def test_a_cancelled_job_takes_its_messages_out_of_the_queue(fleet):
    job, waiting = fleet.client.submit(job_spec(50, 50)), fleet.connection.outboxes.dispatcher.waiting
    job.cancel(trial=2)
    assert waiting("", "nasq.custom.cpu") == {f"{job.id}-{n}" for n in range(1, 51) if n != 2}
    job.cancel()
    assert not waiting("", "nasq.custom.cpu")


def test_the_scheduler_reads_only_the_head_of_each_jobs_pending_trials(fleet):
    fleet.ledger.scheduler.heartbeat(Member(id="w", name="w", host="w", fleet="", slots=5))
    long, short = (fleet.client.submit(job_spec(n, n, job={"replicas": 2})) for n in (60, 2))
    pending = fleet.ledger.read.fleet(with_pending=True).pending
    assert [each.job for each in pending] == [long.id] * 8 + [short.id] * 2
