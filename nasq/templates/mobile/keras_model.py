"""A network in the style of MnasNet (Tan et al., 2019): a stem, blocks of repeated layers, and a head.

A layer is a plain convolution (`conv`), or the inverted bottleneck of MobileNetV2 (`mbconv`; Sandler et al.,
2018), which alone uses `expansion`. Any layer may have squeeze-and-excitation. Only the first layer of a
block has its stride.

These choices suit small images and very small networks, and are not MnasNet's:
- `op: bsconv` is a 1x1 and then a depthwise convolution (Haase and Amthor, 2020), here with SiLU.
- `max_pool` pools in place of each block's stride.
- `head: 0` leaves out the last 1x1 convolution.
- `pooling: depthwise` learns a weight for each position of each channel (Chen et al., 2018), where `average`
  weighs them equally. `flatten` gives the classifier every value.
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
        for _ in range(block["repeats"]):
            x = layer(x, block, stride)
            stride = 1
    if params["head"]:
        x = convolve(x, params["head"], 1)
    pooling = params.get("pooling", "average")
    if pooling == "average":
        x = layers.GlobalAveragePooling2D()(x)
    elif pooling == "depthwise":
        x = normalize(layers.DepthwiseConv2D(x.shape[1:3], use_bias=False)(x))
    return keras.Model(inputs, layers.Dense(classes)(layers.Flatten()(x)))


def layer(x: Any, block: dict[str, Any], stride: int) -> Any:
    inputs, squeezed = x.shape[-1], math.ceil(x.shape[-1] * block["squeeze"])
    if block["op"] == "conv":
        return excite(convolve(x, block["filters"], block["kernel"], stride), squeezed)
    depthwise = layers.DepthwiseConv2D(block["kernel"], stride, "same", use_bias=False)
    pointwise = layers.Conv2D(block["filters"], 1, use_bias=False)
    if block["op"] == "bsconv":
        y = excite(layers.Activation("silu")(normalize(depthwise(pointwise(x)))), squeezed)
    else:
        if block["expansion"] > 1:
            y = convolve(x, inputs * block["expansion"], 1)
        else:
            y = x
        y = normalize(pointwise(excite(layers.ReLU(6.0)(normalize(depthwise(y))), squeezed)))
    if stride == 1 and inputs == block["filters"]:
        return x + y
    return y


def excite(x: Any, squeezed: int) -> Any:
    """Weigh the channels by their means, through a bottleneck of `squeezed` units, or with 0 not at all."""
    if not squeezed:
        return x
    means = layers.GlobalAveragePooling2D(keepdims=True)(x)
    # With a plain ReLU, so few units may all stay at 0, and ai-edge-litert cannot load such an int8 layer.
    return x * layers.Dense(x.shape[-1], "sigmoid")(layers.Dense(squeezed, "leaky_relu")(means))


def convolve(x: Any, filters: int, kernel: int, stride: int = 1) -> Any:
    return layers.ReLU(6.0)(normalize(layers.Conv2D(filters, kernel, stride, "same", use_bias=False)(x)))


def normalize(x: Any) -> Any:
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)
