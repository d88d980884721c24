"""Remove what an exporter leaves in an ONNX graph that depends on its process, and not on the model.

An architecture's file then has the same size in every trial, which a constraint on `bytes` relies on.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any


def drop_stack_traces(graph: Any) -> None:
    """Remove PyTorch's notes on each node. They have the worker's paths, and can outweigh the weights."""
    for each in _graphs(graph):
        for part in chain([each], each.node, each.input, each.output, each.value_info, each.initializer):
            part.ClearField("metadata_props")


def drop_counters(graph: Any, outputs: list[str]) -> None:
    """Name the `outputs`, and replace the names that tf2onnx has numbered with counters of its process."""
    names = {"": ""}  # which stands for an optional input that is left out
    names.update({each.name: each.name for each in graph.input})
    names.update(zip([each.name for each in graph.output], outputs))

    def renamed(name: str) -> str:
        return names.setdefault(name, f"t:{len(names):05d}")

    for number, each in enumerate(_graphs(graph)):
        each.name, each.doc_string = f"graph_{number}", ""
        for index, node in enumerate(each.node):
            node.name = f"{re.sub(r'__[0-9]+', '', node.name)}:{index:05d}"
            node.input[:] = [renamed(name) for name in node.input]
            node.output[:] = [renamed(name) for name in node.output]
        for value in chain(each.input, each.output, each.value_info, each.initializer):
            value.name = renamed(value.name)


def _graphs(graph: Any) -> Iterator[Any]:
    """Yield a graph, and the bodies of its loops and branches."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)
