"""A small dense network, for 3 epochs on scikit-learn's digits."""

import time

import keras
from sklearn.datasets import load_digits
from stamp import stamp


def work(x: float) -> float:
    began = time.monotonic()
    images, labels = load_digits(return_X_y=True)
    keras.backend.clear_session()
    hidden = keras.layers.Dense(32 + round(96 * x), activation="relu")
    model = keras.Sequential([keras.Input((64,)), hidden, keras.layers.Dense(10, activation="softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(images / 16, labels, epochs=3, validation_split=0.2, verbose=0).history
    stamp(began)
    return history["val_accuracy"][-1]


def trial(trial) -> float:
    return work(trial.params["x"])
