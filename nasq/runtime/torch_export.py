"""Write a PyTorch module with `torch.onnx.export`."""

from __future__ import annotations

from collections.abc import Container, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from nasq.runtime import onnx_graphs
from nasq.runtime.exported import Arrays
from nasq.runtime.exporting import Exporter
from nasq.runtime.torch_inference import as_arguments, evaluating, first_device


class TorchExporter(Exporter):
    """The `Exporter` of a `torch.nn.Module`."""

    framework = "torch"

    def __init__(self, model: Any, inputs: Any) -> None:
        self._model = model
        self._arguments = as_arguments(inputs, first_device(model))
        self.example = self.as_arrays(inputs)

    def as_arrays(self, inputs: Any) -> Arrays:
        arguments = pytree.tree_map_only(np.ndarray, torch.tensor, as_arguments(inputs))
        return {name: each.detach().cpu().numpy() for name, each in _tensors(*arguments).items()}

    def run_model(self) -> Any:
        positional, named = self._arguments
        with evaluating(self._model):
            return self._model(*positional, **named)

    def write(self, format: str, path: Path, calibration: list[Arrays]) -> None:
        import onnx

        tensors = _tensors(*self._arguments)
        with evaluating(self._model):
            program = torch.onnx.export(
                _TakesTensors(self._model, self._arguments).eval(),
                # The exporter would take a tensor that is passed twice for one input.
                tuple(each.clone() for each in tensors.values()),
                input_names=list(tensors),
                output_names=_output_names(self.run_model(), tensors),
                dynamo=True,
                verbose=False,
            )
        proto = program.model_proto
        onnx_graphs.drop_stack_traces(proto.graph)
        onnx.save(proto, str(path))

    def count_parameters(self) -> int:
        return sum(each.numel() for each in self._model.parameters())

    def weights(self) -> list[Any]:
        tensors = chain(self._model.parameters(), self._model.buffers())
        return [each for each in tensors if each.is_floating_point()]

    def read(self, weight: Any) -> Any:
        return weight.detach().cpu().double().numpy().copy()

    def assign(self, weight: Any, values: Any) -> None:
        weight.data.copy_(torch.as_tensor(values))

    def of_one_layer(self) -> Exporter:
        return TorchExporter(torch.nn.Linear(4, 2), torch.zeros(1, 4))


class _TakesTensors(torch.nn.Module):  # type: ignore[misc]
    """A model that takes only the tensors of its arguments, in order. The other arguments stay as given."""

    def __init__(self, model: Any, arguments: Any) -> None:
        super().__init__()
        self.model = model
        self._leaves, self._structure = pytree.tree_flatten(arguments)

    def forward(self, *tensors: Any) -> Any:
        remaining, leaves = list(tensors), list(self._leaves)
        for index, leaf in enumerate(leaves):
            if torch.is_tensor(leaf):
                leaves[index] = remaining.pop(0)
        positional, named = pytree.tree_unflatten(leaves, self._structure)
        return self.model(*positional, **named)


def _tensors(positional: list[Any], named: dict[str, Any]) -> dict[str, Any]:
    """Return the tensors in a call's arguments, by the names that the file gives them."""
    tensors = {}
    for name, argument in [
        *((f"input_{index}", each) for index, each in enumerate(positional)),
        *named.items(),
    ]:
        if torch.is_tensor(argument):
            tensors[name] = argument
        else:
            inner = filter(torch.is_tensor, pytree.tree_flatten(argument)[0])
            tensors.update({f"{name}_{index}": each for index, each in enumerate(inner)})
    return tensors


def _output_names(outputs: Any, taken: Container[str]) -> list[str]:
    """Return a dict's keys unless one is `taken`, or else `output` with a number for each tensor."""
    if isinstance(outputs, Mapping) and all(map(torch.is_tensor, outputs.values())):
        keys = [str(key) for key in outputs]
        if not any(key in taken for key in keys):
            return keys
    count = sum(map(torch.is_tensor, pytree.tree_flatten(outputs)[0]))
    return [f"output_{index}" for index in range(count)]
