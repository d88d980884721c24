"""Call a PyTorch module for inference, as `report_cost` and `export` do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch


def as_arguments(inputs: Any, device: Any = None) -> tuple[list[Any], dict[str, Any]]:
    """Turn a tensor, tuple or dict into positional and keyword arguments, with its tensors on `device`."""

    def moved(value: Any) -> Any:
        if device is not None and torch.is_tensor(value):
            return value.to(device)
        return value

    if isinstance(inputs, tuple):
        return list(map(moved, inputs)), {}
    if isinstance(inputs, Mapping) and inputs:
        return [], {name: moved(value) for name, value in inputs.items()}
    return [moved(inputs)], {}


def first_device(model: Any) -> Any:
    """Return the device on which a model takes its inputs, or None if it has no tensors."""
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), None)


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Put a model in evaluation mode without gradients, and then restore the mode of each of its modules."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
