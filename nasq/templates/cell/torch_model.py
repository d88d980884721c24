"""The network of NAS-Bench-201 (Dong and Yang, 2020): three stages of one repeated cell.

A cell has four nodes. Each is the sum of an operation on every earlier node, and `e13` is the one from node 1
to node 3. Between stages, a residual block halves the size and doubles the channels.
"""

from __future__ import annotations

from typing import Any

from torch import nn


def build(params: dict[str, Any], shape: tuple[int, ...] = (32, 32, 3), classes: int = 10) -> Any:
    channels = params["channels"]
    parts = [nn.Conv2d(shape[-1], channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)]
    for stage in range(3):
        if stage:
            parts.append(Reduction(channels))
            channels *= 2
        parts += [Cell(channels, params["edges"]) for _ in range(params["cells"])]
    head = [nn.BatchNorm2d(channels), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*parts, *head, nn.Linear(channels, classes))


class Cell(nn.Module):
    def __init__(self, channels: int, edges: dict[str, str]) -> None:
        super().__init__()
        self.edges = nn.ModuleDict({edge: operation(channels, name) for edge, name in edges.items()})

    def forward(self, x: Any) -> Any:
        nodes = [x]
        for end in range(1, 4):
            nodes.append(sum(self.edges[f"e{start}{end}"](node) for start, node in enumerate(nodes)))
        return nodes[-1]


class Zero(nn.Module):
    def forward(self, x: Any) -> Any:
        return x * 0


class Reduction(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        wider = 2 * channels
        self.main = nn.Sequential(convolution(channels, wider, 3, stride=2), convolution(wider, wider, 3))
        self.shortcut = nn.Sequential(
            nn.AvgPool2d(2, ceil_mode=True), nn.Conv2d(channels, wider, 1, bias=False)
        )

    def forward(self, x: Any) -> Any:
        return self.main(x) + self.shortcut(x)


def operation(channels: int, name: str) -> Any:
    if name == "avg_pool_3x3":
        return nn.AvgPool2d(3, 1, padding=1, count_include_pad=False)
    if name == "none":
        return Zero()
    if name == "skip_connect":
        return nn.Identity()
    return convolution(channels, channels, {"nor_conv_1x1": 1, "nor_conv_3x3": 3}[name])


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> Any:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(nn.ReLU(), layer, nn.BatchNorm2d(outputs))
