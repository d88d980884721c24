"""See `walk.py`. With `second_fit`, that many epochs are left to another `fit`, which has a new optimizer."""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
from walk import Walk

from nasq.keras import TrialCallback, keras


def train(trial):
    walk = Walk(trial)
    for is_last in walk.each_model():
        layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input((1,)), layer])
        folder = trial.output_dir if is_last and not walk.in_working_folder else Path()
        history = fit(walk, model, folder / "chosen.keras")
        walk.weights.append(model.get_weights()[0].item())
    model.save(trial.output_dir / "model.keras")
    if walk.in_working_folder:
        shutil.copy("chosen.keras", trial.output_dir)
    return walk.result(history=history)


def fit(walk, model, path):
    def data():
        while True:
            yield np.full((1, 1), walk.stride(), "float32"), np.full((1, 1), 100, "float32")

    def optimizer():
        if walk.decay == 1:
            return keras.optimizers.SGD(walk.rate, use_ema=getattr(walk, "averages", False), ema_momentum=0.5)
        schedule = keras.optimizers.schedules.ExponentialDecay(walk.rate, 2, walk.decay, staircase=True)
        return keras.optimizers.SGD(schedule)

    def fit_until(epochs, **options):
        model.compile(optimizer(), "mae", run_eagerly=True)
        batch = tf.TensorSpec((1, 1), "float32")
        return model.fit(
            tf.data.Dataset.from_generator(data, output_signature=(batch, batch)),
            steps_per_epoch=2,
            epochs=epochs,
            validation_data=(np.ones((1, 1)), np.full((1, 1), walk.target)),
            callbacks=callbacks,
            validation_freq=walk.validates_every,
            verbose=0,
            **options,
        ).history.get("val_loss", [])

    epochs = []
    own = TrialCallback(walk.trial, checkpoints=walk.checkpoints)
    callbacks = [
        keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, logs: epochs.append(epoch + 1),
            on_test_end=lambda logs: walk.validated(epochs[-1]),
            on_epoch_end=lambda epoch, logs: setattr(model, "stop_training", walk.leaves(epoch + 1)),
        ),
        keras.callbacks.ModelCheckpoint(str(path), save_best_only=walk.best_file),
        own,
    ]
    if walk.patience:
        callbacks.append(keras.callbacks.EarlyStopping(patience=walk.patience, restore_best_weights=True))
    if walk.plateau:
        callbacks.append(keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1))
    if getattr(walk, "averages", False):
        callbacks = [keras.callbacks.SwapEMAWeights(), own] if getattr(walk, "swaps", True) else [own]
    later = getattr(walk, "second_fit", 0)
    history = fit_until(walk.epochs - later)
    if later:
        history += fit_until(own.initial_epoch + later, initial_epoch=own.initial_epoch)
    walk.batches = 2 * len(epochs)  # the data set reads ahead
    return history
