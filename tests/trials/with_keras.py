"""A tiny Keras trial. Its first attempt waits after two epochs, to be stopped."""

import os
import time

import numpy as np

from nasq.keras import TrialCallback, keras, report_cost


def build(trial, rate=0.001):
    start = keras.initializers.Constant(0.1)
    dense = [keras.layers.Dense(units, kernel_initializer=start) for units in (trial.params["x"], 1)]
    model = keras.Sequential([keras.Input((4,)), *dense])
    model.compile(keras.optimizers.Adam(rate), "mse")
    return model


def train(trial):
    x = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
    model = build(trial)
    report_cost(trial, model)

    def pause(epoch, logs):
        print("began epoch", epoch + 1)
        if epoch == 2 and os.environ["NASQ_ATTEMPT"] == "1":
            trial.report(waiting=1)
            time.sleep(600)

    callback = TrialCallback(trial)
    callbacks = [callback, keras.callbacks.LambdaCallback(on_epoch_begin=pause)]
    fit = {"x": x, "y": x.sum(axis=1), "shuffle": False, "callbacks": callbacks, "verbose": 0}
    legacy = {"initial_epoch": callback.initial_epoch} if keras.__name__ == "tf_keras" else {}
    print("history of", len(model.fit(epochs=4, **fit, **legacy).history["loss"]))
    try:
        model.fit(epochs=2, **fit)
    except ValueError as error:
        print(error)
    straight = build(trial).fit(epochs=4, **(fit | {"callbacks": []}))
    trial.report(straight=straight.history["loss"][-1])


def inherit(trial):
    """With a rate of 0, a train trial's loss is that of the weights that it starts from."""
    x = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
    model = build(trial, 0.1 if trial.stage == "search" else 0.0)
    model.fit(x, x.sum(axis=1), epochs=2, callbacks=[TrialCallback(trial)], verbose=0)
    named = keras.Input((4,), name="named")
    report_cost(trial, keras.Model({"named": named}, model(named)))
    return {"final": model.evaluate(x, x.sum(axis=1), verbose=0)}
