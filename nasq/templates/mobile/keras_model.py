"""A network in the style of MnasNet (Tan et al., 2019): a stem, blocks of repeated layers, and a head.

A layer is a plain convolution (`conv`), or the inverted bottleneck of MobileNetV2 (`mbconv`; Sandler et al.,
2018), which alone uses `expansion`. Either may have squeeze-and-excitation.
Only the first layer of a block has its stride. Two choices suit small images, and are not MnasNet's:
`max_pool` pools in place of each block's stride, and `flatten` gives the classifier each position's values.
"""

from __future__ import annotations

import math
from typing import Any

import keras
from keras import layers


def build(params: dict[str, Any], shape: tuple[int, ...] = (32, 32, 3), classes: int = 10) -> Any:
    inputs = keras.Input(shape)
    x = convolve(layers.Rescaling(1 / 255)(inputs), params["stem"]["filters"], 3, params["stem"]["stride"])
    for block in params["blocks"].values():
        stride = block["stride"]
        if params.get("max_pool") and stride > 1:
            x, stride = layers.MaxPooling2D(stride)(x), 1
        for repeat in range(block["repeats"]):
            x = layer(x, block, 1 if repeat else stride)
    x = convolve(x, params["head"], 1)
    x = layers.Flatten()(x) if params.get("flatten") else layers.GlobalAveragePooling2D()(x)
    return keras.Model(inputs, layers.Dense(classes)(x))


def layer(x: Any, block: dict[str, Any], stride: int) -> Any:
    inputs, squeezed = x.shape[-1], math.ceil(x.shape[-1] * block["squeeze"])
    if block["op"] == "conv":
        return excite(convolve(x, block["filters"], block["kernel"], stride), squeezed)
    y = convolve(x, inputs * block["expansion"], 1) if block["expansion"] > 1 else x
    y = layers.DepthwiseConv2D(block["kernel"], stride, "same", use_bias=False)(y)
    y = excite(layers.ReLU(6.0)(normalize(y)), squeezed)
    y = normalize(layers.Conv2D(block["filters"], 1, use_bias=False)(y))
    return x + y if stride == 1 and inputs == block["filters"] else y


def excite(x: Any, squeezed: int) -> Any:
    """Weigh the channels by their means, through a bottleneck of `squeezed` units, or with 0 not at all."""
    if not squeezed:
        return x
    means = layers.GlobalAveragePooling2D(keepdims=True)(x)
    return x * layers.Dense(x.shape[-1], "sigmoid")(layers.Dense(squeezed, "relu")(means))


def convolve(x: Any, filters: int, kernel: int, stride: int = 1) -> Any:
    return layers.ReLU(6.0)(normalize(layers.Conv2D(filters, kernel, stride, "same", use_bias=False)(x)))


def normalize(x: Any) -> Any:
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)
