"""Small convolutional networks for Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017; Zalando Research).

`python model.py model.keras` scores a saved model on the test images, which no trial sees.
"""

import gzip
import math
import os
import sys
from pathlib import Path

import keras
import numpy as np

from nasq.keras import TrialCallback, report_cost

BATCH = 64
VALIDATION = 5000


def load(part):
    """From the folder in FASHION_MNIST, or Debian's `dataset-fashion-mnist`, or else Keras's download."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if "FASHION_MNIST" not in os.environ and not folder.is_dir():
        images, labels = keras.datasets.fashion_mnist.load_data()[part == "t10k"]
        return images[..., None], labels

    def read(kind, header):
        return np.frombuffer(
            gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes())[header:], "u1"
        )

    return read("images-idx3", 16).reshape(-1, 28, 28, 1), read("labels-idx1", 8)


def build(params):
    layers = keras.layers
    model = keras.Sequential([keras.Input((28, 28, 1)), layers.Rescaling(1 / 255)])
    for block in params["blocks"]:
        model.add(layers.Conv2D(block["filters"], block["kernel"], padding="same"))
        if block["pool"]:
            model.add(layers.MaxPooling2D(padding="same"))
        if params["normalize"]:
            model.add(layers.BatchNormalization(momentum=0.9))
        model.add(layers.ReLU())
    head = params["head"]
    model.add(layers.GlobalAveragePooling2D() if head["kind"] == "average" else layers.Flatten())
    model.add(layers.Dropout(params["dropout"]))
    if head["kind"] == "dense":
        model.add(layers.Dense(head["units"], activation="relu"))
    model.add(layers.Dense(10, activation="softmax"))
    return model


def train(trial):
    keras.utils.set_random_seed(trial.params.get("seed", 0))
    model = build(trial.params)
    report_cost(trial, model)  # one that is too large ends here
    images, labels = load("train")
    count, epochs = trial.args["images"], trial.args["epochs"]
    rate = keras.optimizers.schedules.CosineDecay(trial.params["lr"], epochs * math.ceil(count / BATCH))
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(
        images[:count],
        labels[:count],
        validation_data=(images[-VALIDATION:], labels[-VALIDATION:]),
        epochs=epochs,
        batch_size=BATCH,
        validation_batch_size=500,
        callbacks=[TrialCallback(trial)],
        verbose=2,
    )
    model.save(trial.output_dir / "model.keras")


if __name__ == "__main__":
    print(keras.saving.load_model(sys.argv[1]).evaluate(*load("t10k"), batch_size=500, verbose=0)[1])
