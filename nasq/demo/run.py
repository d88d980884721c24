"""Load the demo's job, and score its best model."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from nasq.errors import NasqError, last_line
from nasq.spec.job import NasJobSpec

_FOLDER = Path(__file__).with_name("digits")


def demo_spec() -> NasJobSpec:
    if not (find_spec("tensorflow") and find_spec("sklearn")):
        raise NasqError(
            "the demo needs nasq's `demo` extra; install it with: pip install tensorflow scikit-learn"
        )
    return NasJobSpec.from_file(_FOLDER / "job.yaml")


def held_out_accuracy(model: Path) -> tuple[int, int]:
    """Return how many held-out images the saved model classifies correctly, and the number of images."""
    done = subprocess.run(
        [sys.executable, str(_FOLDER / "model.py"), str(model)],
        env=os.environ | demo_spec().search.job.env | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise NasqError(f"cannot score {model}: {last_line(done.stderr)}")
    correct, images = map(int, done.stdout.split()[-2:])
    return correct, images
