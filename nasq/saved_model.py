"""A measure trial that times a TensorFlow SavedModel. This module runs on Python 3.8, as trials may."""

from __future__ import annotations

import os
import resource
import sys
from typing import Any

import tensorflow as tf

from nasq.runtime.timing import median_milliseconds
from nasq.runtime.trial import Trial

__all__ = ["measure"]


def measure(trial: Trial) -> dict[str, float]:
    """Time the model that a Vertex AI trainer has exported, for a measure stage with `input: saved_model`.

    The model is called with zeros, and a batch size of 1 if it leaves that open.

    Args:
        trial: The measure trial. Its `args` may have `signature`, the name of the function to call, and
            `shapes`, which maps the names of inputs to their whole shapes. For an input that takes
            encoded images, give the shape of one image, such as `[224, 224, 3]`.

    Returns:
        `latency_ms`, the median time of a call, and `model_memory_mb`, the most memory that loading and
        running the model took: on the GPU if the trial has one, and otherwise in the process.

    Raises:
        ValueError: The model lacks the signature, or the shape of an input is unknown.
    """
    has_gpu, before = bool(tf.config.list_physical_devices("GPU")), _peak_process_bytes()
    model = tf.saved_model.load(os.environ["NASQ_SAVED_MODEL_DIR"])
    name = trial.args.get("signature", "serving_default")
    if name not in model.signatures:
        raise ValueError(
            f"the model has no signature {name!r}; set args.signature to one of {list(model.signatures)}"
        )
    function = model.signatures[name]
    shapes = trial.args.get("shapes", {})
    inputs = {
        key: _zeros(key, spec, shapes.get(key))
        for key, spec in function.structured_input_signature[1].items()
    }
    # Copying the outputs waits for the device.
    latency = median_milliseconds(lambda: [output.numpy() for output in function(**inputs).values()])
    if has_gpu:
        memory = tf.config.experimental.get_memory_info("GPU:0")["peak"]
    else:
        memory = _peak_process_bytes() - before
    return {"latency_ms": latency, "model_memory_mb": max(memory / 2**20, 1)}


def _zeros(name: str, spec: Any, shape: list[int] | None) -> Any:
    if spec.dtype == tf.string:
        if shape is None:
            raise ValueError(f"the input {name!r} takes encoded images; give an image's shape in args.shapes")
        return tf.fill([1] * (spec.shape.rank or 0), tf.io.encode_jpeg(tf.zeros(shape, tf.uint8)))
    if shape is None and spec.shape.rank is not None and None not in spec.shape.as_list()[1:]:
        shape = spec.shape.as_list()
        if shape and shape[0] is None:  # the batch size
            shape[0] = 1
    if shape is None:
        raise ValueError(
            f"the input {name!r} has the shape {spec.shape}; give its whole shape in args.shapes"
        )
    return tf.zeros(shape, spec.dtype)


def _peak_process_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
