"""Train one architecture, and save it with its preprocessing."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

import data
import keras
from model import build

from nasq.keras import TrialCallback


def train(trial: Any) -> None:
    keras.utils.set_random_seed(trial.seed)
    fitted, (inputs, targets), validation = data.load()
    epochs, batch = trial.args["epochs"], trial.args["batch"]
    model = build(trial.params, inputs.shape[1], fitted["target"]["outputs"])
    rate = keras.optimizers.schedules.CosineDecay(trial.params["lr"], epochs * math.ceil(len(inputs) / batch))
    optimizer = keras.optimizers.AdamW(rate, weight_decay=trial.params["weight_decay"])

    def mae(truth: Any, found: Any) -> Any:
        """The mean absolute error, in the target's own unit."""
        return keras.ops.abs(found - truth) * fitted["target"]["scale"]

    if fitted["task"] == "regression":
        model.compile(optimizer, "mean_squared_error", metrics=[mae])
    else:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimizer, loss, metrics=["accuracy"])
    model.fit(
        inputs,
        targets,
        batch_size=batch,
        epochs=epochs,
        validation_data=validation,
        callbacks=[TrialCallback(trial)],  # reports each epoch, resumes, and ends with the best weights
        verbose=2,
    )
    model.save(trial.output_dir / "model.keras")
    (trial.output_dir / "preprocessing.json").write_text(json.dumps(fitted, indent=2))


def outputs(folder: Path, inputs: Any) -> Any:
    """Run a saved model on encoded rows. It gives a logit for each class, or the scaled number."""
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    return model.predict(inputs, batch_size=4096, verbose=0)
