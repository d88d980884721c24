"""A convolutional network for scikit-learn's digits, which ships as an int8 LiteRT file."""

import keras
from device import time_over_ssh

from nasq.keras import TrialCallback, export, report_cost

FORMAT = "litert-int8"


def build(params):
    model = keras.Sequential([keras.Input((8, 8, 1))])
    for block in params["blocks"]:
        model.add(keras.layers.Conv2D(block["filters"], block["kernel"], padding="same", activation="relu"))
    model.add(keras.layers.Flatten())
    model.add(keras.layers.Dense(10))
    return model


def measure(trial):
    def timer(file):
        return time_over_ssh(file, trial.args["ssh"], trial.args["python"])

    report_cost(trial, build(trial.params), runtime=FORMAT, timer=timer)


def train(trial):
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    images, held_images, labels, held_labels = train_test_split(
        digits.images[..., None] / 16, digits.target, random_state=0
    )
    keras.utils.set_random_seed(trial.seed)
    model = build(trial.params)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(images, labels, epochs=trial.args["epochs"], callbacks=[TrialCallback(trial)], verbose=2)
    exported = export(trial, model, FORMAT, calibration=images[:200])
    return {"val_accuracy": (exported.predict(held_images).argmax(1) == held_labels).mean()}
