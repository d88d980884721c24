"""Helpers for trials that use PyTorch. Like all that a trial imports, this module runs on Python 3.8."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch

from nasq.runtime.timing import median_milliseconds
from nasq.runtime.trial import Trial

__all__ = ["report_cost"]


def report_cost(trial: Trial, model: Any, inputs: Any) -> dict[str, float]:
    """Measure a model's size and latency on this worker, and report them as the trial's metrics.

    The model runs in evaluation mode and without gradients, on the device that it is on. Its mode is then
    restored. The job's constraints are checked against both values immediately. A measure or search trial
    that violates one is ended at once, so call this before training.

    Args:
        trial: The trial to report to.
        model: A `torch.nn.Module`.
        inputs: The batch to time: a tensor, a tuple of arguments, or a dict of keyword arguments. Its tensors
            are moved to the model's device before the timing.

    Returns:
        The reported metrics: `parameters`, the model's number of parameters, and `latency_ms`, the
        median time of a forward pass in milliseconds.
    """
    devices = list(dict.fromkeys(tensor.device for tensor in chain(model.parameters(), model.buffers())))
    named = dict(inputs) if isinstance(inputs, Mapping) else {}
    positional = list(inputs) if isinstance(inputs, tuple) else [] if named else [inputs]

    def moved(value: Any) -> Any:
        return value.to(devices[0]) if devices and torch.is_tensor(value) else value

    positional, named = list(map(moved, positional)), {name: moved(value) for name, value in named.items()}
    devices += [each.device for each in chain(positional, named.values()) if torch.is_tensor(each)]
    accelerators = {device for device in devices if device.type != "cpu"}

    def forward() -> None:
        model(*positional, **named)
        for device in accelerators:  # which only queue their work
            getattr(torch, device.type).synchronize(*([] if device.type == "mps" else [device]))

    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            latency = median_milliseconds(forward)
    finally:
        for module, mode in modes.items():
            module.training = mode
    cost = {"parameters": sum(each.numel() for each in model.parameters()), "latency_ms": latency}
    trial._write({**cost, "step": None})
    return cost
