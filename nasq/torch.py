"""Helpers for trials that use PyTorch. Like all that a trial imports, this module runs on Python 3.8."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from nasq.runtime import checkpoints, torch_state
from nasq.runtime.checkpoints import Checkpoint
from nasq.runtime.timing import check_no_runtime_options, report_size_and_latency
from nasq.runtime.torch_inference import as_arguments, evaluating, first_device
from nasq.runtime.torch_state import ModuleWeights
from nasq.runtime.training import Training
from nasq.runtime.trial import Trial

if TYPE_CHECKING:
    from nasq.runtime.exported import ExportedModel

__all__ = ["epochs", "export", "report_cost"]

_FINAL = "final.pt"
_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def epochs(trial: Trial, count: int, /, **stateful: Any) -> Iterator[int]:
    """Count a training loop's epochs, save a checkpoint after each, and resume from it after a restart.

    Use it as `for epoch in epochs(trial, 10, model=model, optimizer=optimizer)`, on every rank, and call
    `trial.report` in the loop. Rank 0 saves. With one rank, the random generators are restored too. With
    `use: best`, the modules have the weights of the best report when the loop ends. With
    `train.inherit_checkpoints`, a train trial's modules start from its search trial's weights.

    Args:
        trial: The trial, in whose `checkpoint_dir` the checkpoints are kept.
        count: The number of epochs.
        **stateful: Whatever has `state_dict` and `load_state_dict`, such as a model, an optimizer, a
            scheduler or a gradient scaler.

    Yields:
        The epochs that are still to be trained, from 1 to `count`. The last one always is.

    Raises:
        TypeError: Something in `stateful` has no `state_dict`, or is sharded in a way that cannot be saved.
        ValueError: With a sharded model and `use: best`, the ranks have reported different values.
    """
    parts = {name: _unwrapped(each) for name, each in stateful.items()}
    for name, part in parts.items():
        _check_can_save(name, part)
    training = Training(trial, "torch", saves=True, is_first_rank=trial.rank == 0)
    modules = {name: each for name, each in parts.items() if isinstance(each, torch.nn.Module)}
    weights = ModuleWeights(modules, training.is_first_rank)
    done = _restore(training, parts, weights, most=max(count - 1, 0))
    training.begin(weights)
    try:
        for epoch in range(done + 1, count + 1):
            yield epoch
            if epoch < count:
                with training.saving():
                    weights.check_same_best(training, trial.world_size)
                    _save(training, parts, epoch)
    except GeneratorExit:  # by `break`, or by an error, after which this rank must not wait for the others
        training.end()
        raise
    weights.end_on_all_ranks(training, trial.world_size)
    if trial.stage == "search":  # only to inherit: code after the loop may need what the loop has set
        states = {name: each.state_dict() for name, each in modules.items()}
        weights.write(states, training.folder / "partial.pt")
        if training.is_first_rank:
            (training.folder / "partial.pt").replace(training.folder / _FINAL)


def _unwrapped(part: Any) -> Any:
    """Return the module inside `torch.compile` and data parallelism, which another stage may not use."""
    while isinstance(part, _PARALLEL) or hasattr(part, "_orig_mod"):
        if isinstance(part, _PARALLEL):
            part = part.module
        else:
            part = part._orig_mod
    return part


def _check_can_save(name: str, part: Any) -> None:
    if not hasattr(part, "load_state_dict"):
        raise TypeError(f"{name} has no state_dict, so it cannot be saved in a checkpoint")
    if isinstance(part, torch.nn.Module):
        kinds = {type(each).__name__ for each in chain(part.modules(), part.parameters())}
        unsupported = kinds & {"FullyShardedDataParallel", "ShardedTensor"}
        if unsupported:
            raise TypeError(
                f"{name} uses {min(unsupported)}, whose shards nasq cannot save; shard it with fully_shard"
            )


def _save(training: Training, parts: dict[str, Any], epoch: int) -> None:
    states = {}
    for name, part in parts.items():
        if training.is_first_rank or _is_sharded(part):
            states[name] = part.state_dict()
            _check_can_shard_again(name, part, states[name])
    file = training.new_name(epoch, ".pt")
    saved = {"parts": states, "epoch": epoch, "random": _random_state()}
    torch_state.save(saved, training.folder / file, training.is_first_rank)
    training.commit(file, {})


def _is_sharded(part: Any) -> bool:
    if isinstance(part, torch.optim.Optimizer):  # some give their state only on rank 0
        return torch_state.has_shards(part.param_groups)
    return torch_state.has_shards(part.state_dict())


def _layout(part: Any, state: Any) -> Any:
    """Return a state whose tensors are sharded as those of `state` must be for `part`.

    A new optimizer has no state yet. Its tensors will be sharded as their parameters are.
    """
    if not isinstance(part, torch.optim.Optimizer):
        return part.state_dict()
    if not _is_sharded(part):
        return {}
    parameters = [each for group in part.param_groups for each in group["params"]]
    layout: dict[int, dict[str, Any]] = {}
    for index, values in state["state"].items():
        shape = parameters[index].shape
        keys = [key for key in values if key != "step" and getattr(values[key], "shape", None) == shape]
        layout[index] = dict.fromkeys(keys, parameters[index])
    return {"state": layout}


def _check_can_shard_again(name: str, part: Any, state: Any) -> None:
    if not (isinstance(part, torch.optim.Optimizer) and _is_sharded(part)):
        return
    for index, like in _layout(part, state)["state"].items():
        for key, value in state["state"][index].items():
            if torch_state.has_shards(value) and key not in like:
                raise TypeError(
                    f"nasq cannot save {name}, whose sharded {key!r} is not shaped as its parameter"
                )


def _restore(training: Training, parts: dict[str, Any], weights: ModuleWeights, most: int) -> int:
    """Load the checkpoint, or else the inherited weights. Return the epochs that are done, up to `most`."""
    checkpoint = torch_state.agreed(checkpoints.read(training.folder), training.trial.world_size)
    saved = {}
    if checkpoint is not None:
        saved = torch_state.read(training.folder / checkpoint.name)
    if torch_state.has_shards(saved):
        print("nasq: starting without the checkpoint, which has only rank 0's shards", file=sys.stderr)
        checkpoint = None
    training.restore_files(checkpoint)
    if checkpoint is None:
        _inherit(training, weights)
        return 0
    done: int = min(saved["epoch"], most)
    if not training.is_current(checkpoint):
        weights.load(weights.for_this_rank(saved["parts"]))
        for name, state in saved["parts"].items():
            if hasattr(parts.get(name), "last_epoch") and "last_epoch" in state:
                torch_state.advance(parts[name], state["last_epoch"] * done // saved["epoch"])
        return done
    for name, part in parts.items():
        state = saved["parts"][name]
        part.load_state_dict(torch_state.sharded_like(state, _layout(part, state)))
    if training.trial.world_size == 1:
        _set_random_state(saved["random"])
    if not checkpoint.is_recorded:
        checkpoint.reports = saved["reports"]
    training.resume(checkpoint, weights)
    return done


def _inherit(training: Training, weights: ModuleWeights) -> None:
    """In a train trial, load the weights that the search trial's training left."""
    folder = training.search_folder
    if folder is None:
        return
    found = checkpoints.read(folder)
    if (folder / _FINAL).exists():
        found = Checkpoint(_FINAL)
    found = torch_state.agreed(found, training.trial.world_size)
    if found is None:
        return
    states = torch_state.read(folder / (found.best_name or found.name))["parts"]
    if torch_state.has_shards(states):
        raise TypeError("the search trial's checkpoint has only rank 0's shards, so it cannot be inherited")
    weights.load(weights.for_this_rank(states))


def _random_state() -> dict[str, Any]:
    state = {"python": random.getstate(), "numpy": None, "cpu": torch.get_rng_state(), "cuda": None}
    numpy = sys.modules.get("numpy")
    if numpy:
        state["numpy"] = numpy.random.get_state()
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def _set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    torch.set_rng_state(state["cpu"])
    if state["numpy"]:
        sys.modules["numpy"].random.set_state(state["numpy"])
    if state["cuda"] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])


def report_cost(
    trial: Trial,
    model: Any,
    inputs: Any,
    *,
    runtime: str | None = None,
    threads: int = 1,
    timer: Callable[[Path], float] | None = None,
) -> dict[str, float]:
    """Measure a model's size and latency, and report them as the trial's metrics.

    The model runs in evaluation mode and without gradients, on the device that it is on. Its mode is then
    restored. The job's constraints are checked against the values immediately. A measure or search trial
    that violates one is ended at once, so call this before training.

    Args:
        trial: The trial to report to.
        model: A `torch.nn.Module`.
        inputs: The batch to time: a tensor, a tuple of arguments, or a dict of keyword arguments. Its tensors
            are moved to the model's device before the timing.
        runtime: `onnx`, to time a temporary file of that format in onnxruntime, on the CPU. An architecture
            that cannot be exported is rejected.
        threads: The number of threads for `runtime`.
        timer: A function that times that file elsewhere, such as on a device. It takes the file's path, and
            returns milliseconds.

    Returns:
        The reported metrics: `parameters`, the model's number of parameters, and `latency_ms`, the
        median time of a forward pass in milliseconds. With `runtime`, that is the time of the file, and
        `bytes` is its size.

    Raises:
        ValueError: `runtime` is not `onnx`, or is missing beside `threads` or `timer`.
        ModuleNotFoundError: A package that `runtime` needs is missing.
    """
    if runtime is not None:
        from nasq.runtime import exporting, torch_export  # they need NumPy, which PyTorch does not

        exporter = torch_export.TorchExporter(_unwrapped(model), inputs)
        return exporting.report_cost(trial, exporter, runtime, threads, timer)
    check_no_runtime_options(threads, timer)
    positional, named = as_arguments(inputs, first_device(model))
    values = chain(model.parameters(), model.buffers(), positional, named.values())
    accelerators = {each.device for each in values if torch.is_tensor(each) and each.device.type != "cpu"}

    def forward() -> None:
        model(*positional, **named)
        for device in accelerators:  # which only queue their work
            if device.type == "mps":
                torch.mps.synchronize()
            else:
                getattr(torch, device.type).synchronize(device)

    with evaluating(model):
        return report_size_and_latency(trial, sum(each.numel() for each in model.parameters()), forward)


def export(
    trial: Trial, model: Any, format: str, inputs: Any, *, path: str | Path | None = None
) -> ExportedModel:
    """Write a model in evaluation mode as a file for a device, and report the file's size as `bytes`.

    An architecture that cannot be exported, or whose file does not run, is rejected.

    Args:
        trial: The trial to report to.
        model: A `torch.nn.Module`.
        format: `onnx`. PyTorch has no exporter for the other formats.
        inputs: A batch, whose shapes the file will take, as for `report_cost`. Arguments that are no tensors
            become constants.
        path: The file. The default is `model.onnx` in `trial.output_dir`.

    Returns:
        The file in onnxruntime, with `path` and `predict(inputs)`.

    Raises:
        ValueError: `format` is not `onnx`.
        ModuleNotFoundError: A package that the format needs is missing.
    """
    from nasq.runtime import exporting, torch_export

    return exporting.export(trial, torch_export.TorchExporter(_unwrapped(model), inputs), format, None, path)
