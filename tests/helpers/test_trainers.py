"""Lightning and Hugging Face's Trainer. `tests/frameworks/test_pytorch.py` has the slower cases."""

from contextlib import closing

import pytest

from tests.harness import Fleet, command, job_spec
from tests.support.trainers import pytorch_worker, survives_a_killed_worker

pytestmark = pytest.mark.system


def test_two_lightning_ranks_on_two_workers_survive_a_killed_worker(tmp_path):
    with closing(Fleet(tmp_path, lease=6)) as fleet:
        survives_a_killed_worker(fleet, "lightning", 2, 15)


def test_a_trainer_survives_a_killed_worker(tmp_path):
    with closing(Fleet(tmp_path, lease=6)) as fleet:
        assert (
            survives_a_killed_worker(fleet, "transformers", 1, 30).download("out") / "config.json"
        ).exists()


def test_a_trial_that_ends_without_closing_its_process_group_succeeds(fleet):
    pytorch_worker(fleet, "box")
    script = command("python", "leaves_gloo.py", tool="pytorch", metric_patterns={"score": r"score=(\d)"})
    job = fleet.run(job_spec(3, 1, job=script))
    assert [trial.reason for trial in job.trials()] == [None] * 3
