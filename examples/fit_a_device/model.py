"""A convolutional network for scikit-learn's digits. The device that measures it needs no data."""

import keras

from nasq.keras import TrialCallback, report_cost


def build(params):
    layers = [
        keras.layers.Conv2D(b["filters"], b["kernel"], padding="same", activation="relu")
        for b in params["blocks"]
    ]
    return keras.Sequential([keras.Input((8, 8, 1)), *layers, keras.layers.Flatten(), keras.layers.Dense(10)])


def measure(trial):
    """Latency does not depend on the weights, so the untrained model is timed."""
    report_cost(trial, build(trial.params))


def train(trial):
    from sklearn.datasets import load_digits

    digits, model = load_digits(), build(trial.params)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    model.fit(
        digits.images[..., None] / 16,
        digits.target,
        validation_split=0.2,
        epochs=trial.args["epochs"],
        callbacks=[TrialCallback(trial)],
        verbose=2,
    )
    model.save(trial.output_dir / "model.keras")
