"""A multilayer perceptron. With no hidden layers, it is a linear or logistic regression."""

from __future__ import annotations

from typing import Any

from torch import nn

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}


def build(params: dict[str, Any], inputs: int, outputs: int) -> Any:
    parts = []
    for width in params["widths"]:
        parts += [
            nn.Linear(inputs, width),
            ACTIVATIONS[params["activation"]](),
            nn.Dropout(params["dropout"]),
        ]
        inputs = width
    return nn.Sequential(*parts, nn.Linear(inputs, outputs))
