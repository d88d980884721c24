"""Exports of Keras models. Each function returns what it found, for the test to judge."""

import keras
import numpy as np
from keras import layers

from nasq.keras import export, report_cost

RNG = np.random.default_rng(0)


def largest_error(found, expected):
    return max(keras.tree.flatten(keras.tree.map_structure(lambda a, b: abs(a - b).max(), found, expected)))


def images(trial):
    """Time, train and export a network with layers that act differently in training."""
    keras.utils.set_random_seed(0)
    format, inputs = trial.params["format"], RNG.random((7, 8, 8, 3))
    stack = [layers.RandomFlip(), layers.Conv2D(8, 3), layers.BatchNormalization(), layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((8, 8, 3)), *stack, layers.Flatten(), layers.Dense(8)])
    before = model.get_weights()
    cost = report_cost(trial, model, runtime=format)
    changed = largest_error(model.get_weights(), before)
    model.compile("adam", "mse")
    model.train_on_batch(inputs, RNG.random((7, 8)))
    exported = export(trial, model, format, calibration=inputs)
    error = largest_error(exported.predict(inputs), model.predict_on_batch(inputs))
    return {"score": 1, "error": error, "changed": changed, "untrained_bytes": cost["bytes"]}


def named(trial):
    """Export a model with dicts of inputs and outputs, in batches that do not divide the examples."""
    keras.utils.set_random_seed(0)
    inputs = {"size": keras.Input((3,), name="size"), "ids": keras.Input((2,), dtype="int32", name="ids")}
    joined = layers.Concatenate()([inputs["size"], layers.Flatten()(layers.Embedding(9, 4)(inputs["ids"]))])
    model = keras.Model(inputs, {"price": layers.Dense(1)(joined), "kind": layers.Dense(2)(joined)})
    rows = {"size": RNG.random((7, 3)), "ids": RNG.integers(9, size=(7, 2))}
    batch, path = {name: each[:2] for name, each in rows.items()}, trial.output_dir / "app/net.bin"
    exported = export(trial, model, trial.params["format"], batch, calibration=rows, path=path)
    return {"score": 1, "error": largest_error(exported.predict(rows), model.predict_on_batch(rows))}


def dead_layer():
    """A squeeze-and-excitation whose ReLU gives 0 for every input. ai-edge-litert aborts on its int8 file."""
    inputs = keras.Input((3, 3))
    x = layers.Conv2D(8, 3, padding="same")(layers.Reshape((3, 3, 1))(inputs))
    x = layers.Conv2D(1, 1)(x + layers.Activation("silu")(x))
    x = layers.Conv2D(8, 3, padding="same")(x)
    dead = layers.Dense(4, "relu", bias_initializer=keras.initializers.RandomUniform(-20, -10))
    weights = layers.Dense(8, "sigmoid")(dead(layers.GlobalAveragePooling2D(keepdims=True)(x)))
    return keras.Model(inputs, layers.Conv2D(8, 1)(x * weights))


def unusual(trial):
    layer = {
        "svd": lambda: layers.Lambda(lambda x: keras.ops.svd(x, compute_uv=False), output_shape=(3,)),
        "lstm": lambda: layers.LSTM(2),
        "dead": dead_layer,
    }[trial.params["layer"]]()
    report_cost(trial, keras.Sequential([keras.Input((3, 3)), layer]), runtime=trial.params["format"])
    return 1


def export_with_a_broken_runtime(trial, model):
    import onnxruntime

    del onnxruntime.SessionOptions
    export(trial, model, "onnx")


def mistakes(trial):
    """Return the error of each wrong call."""
    model, errors = keras.Sequential([keras.Input((3,)), layers.Dense(2)]), {}
    calls = {
        "format": lambda: export(trial, model, "tflite"),
        "no_calibration": lambda: export(trial, model, "litert-int8"),
        "calibration": lambda: export(trial, model, "litert-int8", calibration=np.zeros((5, 4))),
        "no_examples": lambda: export(trial, model, "onnx").predict(np.zeros((0, 3))),
        "no_runtime": lambda: report_cost(trial, model, threads=2),
        "threads": lambda: report_cost(trial, model, runtime="onnx", threads=0),
        "timer": lambda: report_cost(trial, model, runtime="onnx", timer=lambda file: None),
        "inputs": lambda: report_cost(trial, model, np.zeros((1, 4)), runtime="onnx"),
        "installation": lambda: export_with_a_broken_runtime(trial, model),
    }
    for name, call in calls.items():
        try:
            call()
        except (RuntimeError, TypeError, ValueError) as error:
            errors[name] = str(error)
    return {"score": 1, "errors": errors}
