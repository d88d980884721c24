"""The real lease renewer on a real Redis: what it sends, and what of that reaches the disk."""

import pytest

from nasq.worker.attempt.capture.capture import Capture
from nasq.worker.attempt.lease import LeaseRenewer, Trouble
from tests.harness import job_spec
from tests.support.reports import reader
from tests.support.stepper import claim


class Running:
    def __init__(self, fleet, folder):
        self.fleet, self.job, self.printed = fleet, fleet.client.submit(job_spec(1)), b""
        self.capture = Capture(reader(), folder / "log", folder / "metrics")
        self.capture.open()
        options = {"lease_seconds": 600, "is_stopping": bool, "trouble": Trouble()}
        self.renewer = LeaseRenewer(fleet.ledger.worker, claim(fleet, self.job, 1), self.capture, **options)

    def renew(self, text=b""):
        """Print `text` and renew. Return whether Redis wrote to its disk."""
        before = self.fleet.redis.info("persistence")["aof_current_size"]
        self.printed += text
        self.capture.add_output(text)
        self.renewer._renew()
        return self.fleet.redis.info("persistence")["aof_current_size"] > before

    def has_whole_log(self):
        return self.job.logs(1).endswith(self.printed.decode())


@pytest.fixture
def trial(fleet, tmp_path):
    running = Running(fleet, tmp_path)
    yield running
    running.capture.close()


def test_new_lines_are_shown_at_once_but_only_metrics_and_much_output_are_written_to_disk(trial):
    assert trial.renew(b"first\n")
    for text in (b"second\n", b"", b"third\n"):
        assert not trial.renew(text)
        assert trial.has_whole_log()
    assert trial.renew(b"x" * 5000)
    trial.capture.add_report('{"score": 0.5, "step": null}')
    assert trial.renew(b"fourth\n")
    assert trial.has_whole_log()
    assert trial.job.trial(1).value == 0.5
    trial.job.cancel()
    trial.renew()
    assert trial.renewer.status == "cancelled"


def test_what_a_restart_of_redis_has_lost_is_sent_again(trial, fleet):
    trial.renew(b"first\n")
    trial.renew(b"second\n")
    fleet.server.kill()
    fleet.server.wait()
    fleet.start_redis()
    assert trial.job.logs(1) == "first\n"
    trial.renew()
    assert (trial.has_whole_log(), trial.renewer.status) == (True, "keep")

    fleet.redis.delete(f"nasq:job:{trial.job.id}:trial:1:logs")  # as in an older copy
    trial.renew(b"third\n")
    trial.renew()
    assert trial.has_whole_log()
