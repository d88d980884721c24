"""Train one architecture. `python train.py FOLDER` scores a downloaded model on the test images."""

from __future__ import annotations

import json
import math
import sys
from pathlib import Path
from typing import Any

import data
import keras
from model import build

from nasq.keras import TrialCallback, export, report_cost

EXPORT = None  # "onnx", "litert" or "litert-int8" times and scores a file of that format; None, Keras's model


def train(trial: Any) -> dict[str, float]:
    keras.utils.set_random_seed(trial.seed)
    (images, labels, classes), validation = data.load("train"), data.load("validation")[:2]
    count = math.ceil(trial.args["share"] * len(images))
    epochs, batch = trial.args["epochs"], trial.args["batch"]
    model = build(trial.params, images.shape[1:], len(classes))
    report_cost(trial, model, runtime=EXPORT)  # a model that breaks a constraint ends here
    rate = keras.optimizers.schedules.CosineDecay(trial.args["lr"], epochs * math.ceil(count / batch))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
    model.fit(
        images[:count],
        labels[:count],
        batch_size=batch,
        epochs=epochs,
        validation_data=validation,
        callbacks=[TrialCallback(trial)],  # reports each epoch, saves checkpoints and resumes from them
        verbose=2,
    )
    model.save(trial.output_dir / "model.keras")
    (trial.output_dir / "classes.json").write_text(json.dumps(classes))
    if EXPORT is None:
        return {}
    exported = export(trial, model, EXPORT, calibration=images[:200])
    predicted = exported.predict(validation[0]).argmax(1)
    return {"val_accuracy": (predicted == validation[1]).mean()}  # this replaces the last epoch's


def measure(trial: Any) -> None:
    """Time one architecture without training it, for a `measure` stage."""
    images, _, classes = data.load("validation")
    report_cost(trial, build(trial.params, images.shape[1:], len(classes)), runtime=EXPORT)


def load_model(folder: Path) -> Any:
    """Load a model. It takes pixels from 0 to 255, and gives a logit for each class in classes.json."""
    return keras.saving.load_model(folder / "model.keras", compile=False)


if __name__ == "__main__":
    images, labels, _ = data.load("test")
    predicted = load_model(Path(sys.argv[1])).predict(images, verbose=0).argmax(1)
    print(f"Test accuracy: {(predicted == labels).mean():.4f} on {len(labels)} images")
