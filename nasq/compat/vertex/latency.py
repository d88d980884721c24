"""Vertex AI NAS's latency protocol, in which a trainer exports a model and waits for its latency."""

import json
from collections.abc import Mapping
from pathlib import Path

from nasq._util.files import replacing

LATENCY, MEMORY = "latency_ms", "model_memory_mb"
"""The metrics of a measure trial that the trainer is told."""


def exported_model(output: Path) -> Path | None:
    """Return the folder of the SavedModel in a trial's output folder, once the export is complete.

    TensorFlow writes `saved_model.pb` after the variables and the assets. Google's tutorial uses `model`.
    """
    folders = (output / "saved_model", output / "model")
    return next((folder for folder in folders if (folder / "saved_model.pb").is_file()), None)


def write_answer(model: Path, metrics: Mapping[str, float]) -> None:
    """Write the file that the trainer waits for into its SavedModel's folder."""
    answer = {
        "latency_in_milliseconds": metrics[LATENCY],
        "latency_in_seconds": metrics[LATENCY] / 1000,  # which Google's older trainers read
        "model_memory": metrics.get(MEMORY, 0.0),
    }
    with replacing(model / "model_latency.json") as draft:
        draft.write_text(json.dumps(answer))
