"""Convolutional networks for scikit-learn's 8x8 handwritten digits.

Data: E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten Digits, UCI Machine Learning Repository.
As a program, this scores a saved model on the held-out images: `python model.py model.keras`.
"""

import math
import sys
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from scipy.ndimage import affine_transform
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

if TYPE_CHECKING:
    import nasq

BATCH = 64


def split() -> dict[str, tuple[Any, Any]]:
    """Split the digits. Both stages train on `fit` and are scored on `validation`, never on `held_out`."""
    digits = load_digits()
    images, labels = digits.images[..., None].astype("float32"), digits.target
    x, x_held, y, y_held = train_test_split(images, labels, test_size=0.2, stratify=labels, random_state=0)
    x_fit, x_valid, y_fit, y_valid = train_test_split(x, y, test_size=0.2, stratify=y, random_state=0)
    return {"fit": (x_fit, y_fit), "validation": (x_valid, y_valid), "held_out": (x_held, y_held)}


def with_distortions(images: Any, labels: Any, copies: int) -> tuple[Any, Any]:
    """Return the images and labels, plus `copies` slightly shifted, rotated and stretched copies of each."""
    rng, centre = np.random.default_rng(0), np.full(2, 3.5)
    distorted = []
    for image in [*images] * copies:
        matrix = np.eye(2) + rng.normal(0, 0.08, (2, 2))
        offset = centre - matrix @ centre + rng.normal(0, 0.3, 2)
        distorted.append(
            affine_transform(image[..., 0], matrix, offset, order=1, mode="grid-constant")[..., None]
        )
    return np.stack([*images, *distorted]), np.tile(labels, copies + 1)


def build(params: dict[str, Any]) -> Any:
    """Build the network that an architecture from job.yaml's space describes."""
    layers, activation = keras.layers, params["activation"]
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.Rescaling(1 / 16)])
    for block in params["blocks"]:
        model.add(layers.Conv2D(block["filters"], block["kernel"], padding="same", activation=activation))
        if block["then"]["kind"] == "pool":
            model.add(layers.MaxPooling2D())
        elif block["then"]["kind"] == "dropout":
            model.add(layers.Dropout(block["then"]["rate"]))
    model.add(layers.Flatten())
    model.add(layers.Dense(params["head"], activation=activation))
    model.add(layers.Dropout(0.25))
    model.add(layers.Dense(10, activation="softmax"))
    return model


def train(trial: "nasq.Trial") -> None:
    """Train one architecture, report its validation accuracy after each epoch, and save the model."""
    keras.utils.set_random_seed(0)
    data, epochs = split(), trial.args["epochs"]
    images, labels = with_distortions(*data["fit"], trial.args["distorted_copies"])
    steps = epochs * math.ceil(len(images) / BATCH)
    model = build(trial.params)
    model.compile(
        optimizer=keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(trial.params["lr"], steps)),
        loss="sparse_categorical_crossentropy",
        metrics=["accuracy"],
    )

    def report(epoch: int, logs: dict[str, float]) -> None:
        trial.report(
            epoch, accuracy=logs["val_accuracy"], loss=logs["val_loss"], parameters=model.count_params()
        )

    model.fit(
        images,
        labels,
        validation_data=data["validation"],
        epochs=epochs,
        batch_size=BATCH,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=report)],
        verbose=2,
    )
    model.save(trial.output_dir / "model.keras")


if __name__ == "__main__":
    held_images, held_labels = split()["held_out"]
    predicted = keras.saving.load_model(sys.argv[1]).predict(held_images, verbose=0).argmax(axis=1)
    print((predicted == held_labels).sum(), len(held_labels))
