import os

from tests.harness import job_spec
from tests.trials.reading import checksum


def test_trials_read_the_data(fleet, tmp_path):
    (tmp_path / "photos/a").mkdir(parents=True)
    (tmp_path / "photos/a/b").write_text("b")
    (tmp_path / "big").write_bytes(os.urandom(9_000_000))
    fleet.coordinator()
    fleet.worker("one")
    job = fleet.run(job_spec(1, job={"function": "reading:run"}, data={"photos": "photos", "big": "big"}))
    assert job.trial(1).value == checksum(tmp_path / "photos") + checksum(tmp_path / "big"), job.reason
