"""Helpers for trials that use PyTorch. Like all that a trial imports, this module runs on Python 3.8."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from nasq.runtime import checkpoints
from nasq.runtime.timing import median_milliseconds
from nasq.runtime.trial import Trial

__all__ = ["epochs", "report_cost"]

_FINAL = "final.pt"
_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def epochs(trial: Trial, count: int, /, **stateful: Any) -> Iterator[int]:
    """Count a training loop's epochs, save a checkpoint after each, and resume from it after a restart.

    Use it as `for epoch in epochs(trial, 10, model=model, optimizer=optimizer)`, on every rank, and call
    `trial.report` in the loop. Rank 0 saves. With one rank, the random generators are restored too. With
    `train.inherit_checkpoints`, a train trial's modules start from its search trial's weights.

    Args:
        trial: The trial, in whose `checkpoint_dir` the checkpoints are kept.
        count: The number of epochs.
        **stateful: Whatever has `state_dict` and `load_state_dict`, such as a model, an optimizer, a
            scheduler or a gradient scaler.

    Yields:
        The epochs that are still to be trained, from 1 to `count`. The last one always is.

    Raises:
        TypeError: Something in `stateful` has no `state_dict`.
    """
    for name, each in stateful.items():
        if not hasattr(each, "load_state_dict"):
            raise TypeError(f"{name} has no state_dict, so it cannot be saved in a checkpoint")
    parts = {name: _unwrapped(each) for name, each in stateful.items()}
    folder, of_search = checkpoints.next_folders(trial, "torch")
    done, trial._reports = _restore(trial, folder, of_search, parts)
    for epoch in range(min(done + 1, max(count, 1)), count + 1):
        yield epoch
        if trial.rank > 0:
            continue
        state = {name: each.state_dict() for name, each in parts.items()}
        folder.mkdir(exist_ok=True)
        if epoch < count:
            saved = {"parts": state, "epoch": epoch, "reports": trial._reports, "random": _random_state()}
            torch.save(saved, folder / f"{epoch}.pt")
            checkpoints.commit(folder / f"{epoch}.pt")
        elif trial.stage == "search":  # only to inherit: code after the loop may need what the loop has set
            torch.save({"parts": state}, folder / "partial.pt")
            (folder / "partial.pt").replace(folder / _FINAL)


def _unwrapped(part: Any) -> Any:
    """Return the module inside `torch.compile` and data parallelism, which another stage may not use."""
    while isinstance(part, _PARALLEL) or hasattr(part, "_orig_mod"):
        part = part.module if isinstance(part, _PARALLEL) else part._orig_mod
    return part


def _restore(
    trial: Trial, folder: Path, of_search: Path | None, parts: dict[str, Any]
) -> tuple[int, list[Any]]:
    """Load a checkpoint, or else the inherited weights. Return the epochs and the reports that it has."""
    if checkpoint := checkpoints.agreed(checkpoints.latest(folder), trial.world_size):
        saved = torch.load(checkpoint, map_location="cpu", weights_only=False)
        for name, each in parts.items():
            each.load_state_dict(saved["parts"][name])
        if trial.world_size == 1:
            _set_random_state(saved["random"])
        for line in saved["reports"]:  # a lost worker may not have sent them all
            trial._write(line)
        return saved["epoch"], saved["reports"]
    final = (
        of_search / _FINAL if of_search and (of_search / _FINAL).exists() else checkpoints.latest(of_search)
    )
    if inherited := of_search and checkpoints.agreed(final, trial.world_size):
        for name, state in torch.load(inherited, map_location="cpu", weights_only=False)["parts"].items():
            if isinstance(parts.get(name), torch.nn.Module):
                parts[name].load_state_dict(state)
    return 0, []


def _random_state() -> dict[str, Any]:
    numpy = sys.modules.get("numpy")
    return {
        "python": random.getstate(),
        "numpy": numpy and numpy.random.get_state(),
        "cpu": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    }


def _set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    torch.set_rng_state(state["cpu"])
    if state["numpy"]:
        sys.modules["numpy"].random.set_state(state["numpy"])
    if state["cuda"] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])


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
