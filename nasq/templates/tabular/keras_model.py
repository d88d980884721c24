"""A multilayer perceptron. With no hidden layers, it is a linear or logistic regression."""

from __future__ import annotations

from typing import Any

import keras
from keras import layers


def build(params: dict[str, Any], inputs: int, outputs: int) -> Any:
    parts = [keras.Input((inputs,))]
    for width in params["widths"]:
        parts += [layers.Dense(width, params["activation"]), layers.Dropout(params["dropout"])]
    return keras.Sequential([*parts, layers.Dense(outputs)])
