"""Horovod with Keras. Its callbacks fail with Keras 3, so this uses a loop of its own."""

import horovod.tensorflow as hvd
import numpy as np
import rings
import tensorflow as tf
from with_tensorflow import build, finish, gradients

SAVE_EVERY = 100


def train(trial):
    hvd.init()
    model, optimizer = build(trial)
    saved, done = trial.checkpoint_dir / "weights.npz", 0
    if hvd.rank() == 0 and saved.exists():  # an earlier attempt lost its worker
        done, *weights = np.load(saved).values()
        model.set_weights(weights)
    done, *weights = hvd.broadcast_object([int(done), *model.get_weights()])
    model.set_weights(weights)

    @tf.function
    def step(x, y):
        averaged = [hvd.allreduce(gradient) for gradient in gradients(model, x, y)]
        optimizer.apply_gradients(zip(averaged, model.trainable_variables))

    for number, (x, y) in enumerate(rings.batches(trial.args["steps"]), 1):
        if number <= done:
            continue
        step(x, y)
        if hvd.rank() == 0 and number % SAVE_EVERY == 0:
            np.savez(saved.with_name("next.npz"), number, *model.get_weights())
            saved.with_name("next.npz").replace(saved)
            trial.report(number, accuracy=rings.accuracy(model(rings.held_out()[0])))
    return finish(trial, model, hvd.size())
