"""Write a Keras model with `Model.export`."""

from __future__ import annotations

import re
from collections.abc import Container
from itertools import chain
from pathlib import Path
from typing import Any

import keras
import numpy as np

from nasq.runtime import onnx_graphs
from nasq.runtime.exported import Arrays
from nasq.runtime.exporting import Exporter


class KerasExporter(Exporter):
    """The `Exporter` of a Keras model."""

    framework = "keras"

    def __init__(self, model: Any, inputs: Any) -> None:
        is_keras_3 = hasattr(keras, "ops") and isinstance(model, keras.Model)
        if not is_keras_3 or keras.backend.backend() != "tensorflow":
            raise TypeError("the export needs a model of Keras 3, on the TensorFlow backend")
        self._model = model
        self._inputs = _as_model_types(model, inputs)
        self.example = self.as_arrays(self._inputs)

    def as_arrays(self, inputs: Any) -> Arrays:
        return dict(zip(_names(inputs, "input"), map(np.asarray, keras.tree.flatten(inputs))))

    def run_model(self) -> Any:
        tensors = keras.tree.map_structure(keras.ops.convert_to_tensor, self._inputs)
        return self._model(tensors, training=False)

    def write(self, format: str, path: Path, calibration: list[Arrays]) -> None:
        import tensorflow as tf

        specs = [tf.TensorSpec(array.shape, array.dtype, name) for name, array in self.example.items()]
        signature = [keras.tree.pack_sequence_as(self._inputs, specs)]
        if format == "onnx":
            self._write_onnx(path, signature)
            return
        # By default the converter falls back on TensorFlow's own operations, which ai-edge-litert lacks.
        options: dict[str, Any] = {"target_spec": {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]}}
        if format == "litert-int8":
            self._check_has_no_loop(signature)
            options["target_spec"] = {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]}
            options["optimizations"] = [tf.lite.Optimize.DEFAULT]
            options["representative_dataset"] = lambda: (("serving_default", batch) for batch in calibration)
        self._model.export(str(path), format="litert", verbose=False, input_signature=signature, **options)

    def _write_onnx(self, path: Path, signature: list[Any]) -> None:
        import onnx

        _Inferring(self._model).export(str(path), format="onnx", verbose=False, input_signature=signature)
        proto = onnx.load(str(path))
        onnx_graphs.drop_counters(proto.graph, _names(self.run_model(), "output", self.example))
        onnx.save(proto, str(path))

    def _check_has_no_loop(self, signature: list[Any]) -> None:
        """Refuse a loop, on which TensorFlow's calibration would crash the process."""
        import tensorflow as tf

        function = tf.function(lambda inputs: self._model(inputs, training=False))
        graph = function.get_concrete_function(*signature).graph.as_graph_def()
        nodes = chain(graph.node, *(each.node_def for each in graph.library.function))
        loops = [node.name for node in nodes if node.op in ("While", "StatelessWhile")]
        if loops:
            raise ValueError(
                f"TensorFlow cannot calibrate the loop {loops[0]}; give a recurrent layer unroll=True"
            )

    def count_parameters(self) -> int:
        return int(self._model.count_params())

    def weights(self) -> list[Any]:
        return [each for each in self._model.weights if "float" in each.dtype]

    def read(self, weight: Any) -> Any:
        return np.array(weight.numpy())

    def assign(self, weight: Any, values: Any) -> None:
        weight.assign(values)

    def of_one_layer(self) -> Exporter:
        return KerasExporter(keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]), np.zeros((1, 4)))


class _Inferring(keras.Model):  # type: ignore[misc]
    """A model that is always called with `training=False`.

    Keras's ONNX exporter does not pass that, and layers such as `RandomFlip` would stay active in the file.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(name="export", autocast=False)
        self.model = model
        self.built = True

    def call(self, inputs: Any) -> Any:
        return self.model(inputs, training=False)


def _names(tensors: Any, kind: str, taken: Container[str] = ()) -> list[str]:
    """Return the file's names for its inputs or outputs: a dict's keys, or else `kind` with a number."""
    count = len(keras.tree.flatten(tensors))
    if isinstance(tensors, dict) and not any(map(keras.tree.is_nested, tensors.values())):
        keys = keras.tree.flatten(type(tensors)({key: str(key) for key in tensors}))
        # TensorFlow would change a name with other characters.
        if all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", key) and key not in taken for key in keys):
            return list(keys)
    return [f"{kind}_{index}" for index in range(count)]


def _as_model_types(model: Any, inputs: Any) -> Any:
    """Cast `inputs` as Keras would. The file should not take float64 because NumPy's zeros have that type."""
    arrays = [np.asarray(each) for each in keras.tree.flatten(inputs)]
    declared = getattr(model, "inputs", None) or []
    for index, array in enumerate(arrays):
        if len(declared) == len(arrays):
            arrays[index] = array.astype(declared[index].dtype)
        elif array.dtype == np.float64:
            arrays[index] = array.astype(model.input_dtype)
    return keras.tree.pack_sequence_as(inputs, arrays)
