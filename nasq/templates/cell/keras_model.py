"""The network of NAS-Bench-201 (Dong and Yang, 2020): three stages of one repeated cell.

A cell has four nodes. Each is the sum of an operation on every earlier node, and `e13` is the one from node 1
to node 3. Between stages, a residual block halves the size and doubles the channels.
"""

from __future__ import annotations

from typing import Any

import keras
from keras import layers


def build(params: dict[str, Any], shape: tuple[int, ...] = (32, 32, 3), classes: int = 10) -> Any:
    channels, inputs = params["channels"], keras.Input(shape)
    x = normalize(
        layers.Conv2D(channels, 3, padding="same", use_bias=False)(layers.Rescaling(1 / 255)(inputs))
    )
    for stage in range(3):
        if stage:
            x = reduce(x)
        for _ in range(params["cells"]):
            x = cell(x, params["edges"])
    x = layers.GlobalAveragePooling2D()(layers.ReLU()(normalize(x)))
    return keras.Model(inputs, layers.Dense(classes)(x))


def cell(x: Any, edges: dict[str, str]) -> Any:
    nodes = [x]
    for end in range(1, 4):
        terms = [operation(node, edges[f"e{start}{end}"]) for start, node in enumerate(nodes)]
        nodes.append(sum(terms[1:], terms[0]))
    return nodes[-1]


def operation(x: Any, name: str) -> Any:
    if name == "avg_pool_3x3":
        return layers.AveragePooling2D(3, 1, padding="same")(x)
    if name == "none":
        return layers.Rescaling(0.0)(x)
    if name == "skip_connect":
        return x
    return convolve(x, x.shape[-1], {"nor_conv_1x1": 1, "nor_conv_3x3": 3}[name])


def reduce(x: Any) -> Any:
    channels = 2 * x.shape[-1]
    shortcut = layers.Conv2D(channels, 1, use_bias=False)(layers.AveragePooling2D(2, padding="same")(x))
    return shortcut + convolve(convolve(x, channels, 3, stride=2), channels, 3)


def convolve(x: Any, channels: int, kernel: int, stride: int = 1) -> Any:
    return normalize(layers.Conv2D(channels, kernel, stride, "same", use_bias=False)(layers.ReLU()(x)))


def normalize(x: Any) -> Any:
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)
