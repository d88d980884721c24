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

import torch
from torch import nn


def build(params: dict[str, Any], shape: tuple[int, ...] = (32, 32, 3), classes: int = 10) -> Any:
    channels = params["stem"]["filters"]
    parts = [convolution(shape[-1], channels, 3, params["stem"]["stride"])]
    for block in params["blocks"].values():
        stride = block["stride"]
        if params.get("max_pool") and stride > 1:
            parts.append(nn.MaxPool2d(stride))
            stride = 1
        for _ in range(block["repeats"]):
            parts.append(Layer(channels, block, stride))
            channels, stride = block["filters"], 1
    if params["head"]:
        parts.append(convolution(channels, params["head"], 1))
    _, channels, height, width = nn.Sequential(*parts).eval()(torch.zeros(1, shape[-1], *shape[:2])).shape
    pooling = params.get("pooling", "average")
    if pooling == "average":
        parts.append(nn.AdaptiveAvgPool2d(1))
    elif pooling == "depthwise":
        weigh = nn.Conv2d(channels, channels, (height, width), groups=channels, bias=False)
        parts += [weigh, nn.BatchNorm2d(channels)]
    if pooling == "flatten":
        features = channels * height * width
    else:
        features = channels
    return nn.Sequential(*parts, nn.Flatten(), nn.Linear(features, classes)).train()


class Layer(nn.Module):
    def __init__(self, inputs: int, block: dict[str, Any], stride: int) -> None:
        super().__init__()
        filters, kernel, squeezed = block["filters"], block["kernel"], math.ceil(inputs * block["squeeze"])
        self.has_shortcut = block["op"] != "conv" and stride == 1 and inputs == filters
        if block["op"] == "conv":
            self.main = nn.Sequential(
                convolution(inputs, filters, kernel, stride), excitation(filters, squeezed)
            )
        elif block["op"] == "bsconv":
            self.main = nn.Sequential(
                nn.Conv2d(inputs, filters, 1, bias=False),
                nn.Conv2d(filters, filters, kernel, stride, kernel // 2, groups=filters, bias=False),
                nn.BatchNorm2d(filters),
                nn.SiLU(),
                excitation(filters, squeezed),
            )
        else:
            wide = inputs * block["expansion"]
            expand = convolution(inputs, wide, 1) if wide > inputs else nn.Identity()
            self.main = nn.Sequential(
                expand,
                convolution(wide, wide, kernel, stride, groups=wide),
                excitation(wide, squeezed),
                nn.Conv2d(wide, filters, 1, bias=False),
                nn.BatchNorm2d(filters),
            )

    def forward(self, x: Any) -> Any:
        if self.has_shortcut:
            return x + self.main(x)
        return self.main(x)


class Excitation(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x * super().forward(x.mean((2, 3)))[..., None, None]


def excitation(channels: int, squeezed: int) -> Any:
    """Weigh the channels by their means, through a bottleneck of `squeezed` units, or with 0 not at all."""
    if not squeezed:
        return nn.Identity()
    return Excitation(nn.Linear(channels, squeezed), nn.ReLU(), nn.Linear(squeezed, channels), nn.Sigmoid())


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU6())
