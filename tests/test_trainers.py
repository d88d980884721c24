"""Lightning and Hugging Face's Trainer. `tests/frameworks/test_pytorch.py` has the slower cases."""

from contextlib import closing

import pytest

from tests.harness import Fleet
from tests.trainers import survives_a_killed_worker

pytestmark = pytest.mark.system


def test_two_lightning_ranks_on_two_workers_survive_a_killed_worker(tmp_path):
    with closing(Fleet(tmp_path, lease=6)) as fleet:
        survives_a_killed_worker(fleet, "lightning", 2, 15)


def test_a_trainer_survives_a_killed_worker(tmp_path):
    with closing(Fleet(tmp_path, lease=6)) as fleet:
        assert (
            survives_a_killed_worker(fleet, "transformers", 1, 30).download("out") / "config.json"
        ).exists()
