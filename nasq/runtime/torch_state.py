"""Save and load PyTorch's state on one rank or many, for the three helpers that use PyTorch.

A sharded tensor, which is a `DTensor`, is saved whole by rank 0 and sharded again when it is loaded.
"""

from __future__ import annotations

import copy
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from nasq.runtime.checkpoints import Checkpoint
from nasq.runtime.training import Training


class ModuleWeights:
    """The `Weights` of some modules, by name."""

    def __init__(self, modules: Mapping[str, Any], is_first_rank: bool) -> None:
        self.modules = modules
        self.is_sharded = any(has_shards(each.state_dict()) for each in modules.values())
        self._is_first_rank = is_first_rank

    def copy(self, path: Path) -> Any:
        return {name: copy_of(each.state_dict()) for name, each in self.modules.items()}

    def write(self, weights: Any, path: Path) -> None:
        save({"parts": weights}, path, self._is_first_rank)

    def read(self, path: Path) -> Any:
        return self.for_this_rank(read(path)["parts"])

    def load(self, weights: Any) -> None:
        for name, state in weights.items():
            self.modules[name].load_state_dict(state)

    def for_this_rank(self, states: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the saved states that belong to the modules, sharded as the modules are."""
        names = [name for name in self.modules if name in states]
        return {name: sharded_like(states[name], self.modules[name].state_dict()) for name in names}

    def check_same_best(self, training: Training, ranks: int) -> None:
        """Raise if the ranks hold shards of different steps as the best. Every rank must call this."""
        if self.is_sharded and training.uses_best and len(set(gather(training.best_step, ranks))) > 1:
            raise ValueError(
                "with a sharded model and `use: best`, every rank must report the same value of "
                f"{training.reports.metric!r}; average it over the ranks, and call trial.report on each"
            )

    def end_on_all_ranks(self, training: Training, ranks: int) -> None:
        """End a training, and give every rank the weights that rank 0 has chosen."""
        self.check_same_best(training, ranks)
        training.end()
        if training.uses_best and len(set(gather(training.best_step, ranks))) > 1:
            for module in self.modules.values():
                broadcast_weights(module)


def read(path: Path) -> Any:
    """Load a file that the trial has written itself."""
    return torch.load(path, map_location="cpu", weights_only=False)


def save(state: Any, path: Path, is_first_rank: bool) -> None:
    """Have rank 0 write a state. If the state has shards, every rank must call this."""

    def whole(tensor: Any) -> Any:
        if not _is_shard(tensor):
            return tensor
        gathered = tensor.full_tensor()
        if not is_first_rank:
            return None
        return gathered.cpu()

    state = _map_tensors(whole, state)
    if is_first_rank:
        path.parent.mkdir(exist_ok=True)
        torch.save(state, path)


def copy_of(state: Any) -> Any:
    """Return a state that further training does not change. It is on the CPU, except for shards."""

    def copied(tensor: Any) -> Any:
        if _is_shard(tensor):
            return tensor.detach().clone()
        return tensor.detach().to("cpu", copy=True)

    return _map_tensors(copied, state, copy.deepcopy)


def has_shards(state: Any) -> bool:
    """Return whether a state holds a `DTensor`."""
    if isinstance(state, Mapping):
        return any(map(has_shards, state.values()))
    if isinstance(state, (list, tuple)):
        return any(map(has_shards, state))
    return _is_shard(state)


def sharded_like(saved: Any, live: Any) -> Any:
    """Return a saved state, with each tensor sharded as the one at the same place in `live` is."""
    if _is_shard(live) and torch.is_tensor(saved):
        from torch.distributed.tensor import distribute_tensor

        return distribute_tensor(saved, live.device_mesh, live.placements)
    if isinstance(saved, dict) and isinstance(live, Mapping):
        saved = copy.copy(saved)
        for key in [key for key in saved if key in live]:
            saved[key] = sharded_like(saved[key], live[key])
    elif isinstance(saved, list) and isinstance(live, list) and len(saved) == len(live):
        saved = list(map(sharded_like, saved, live))
    return saved


def advance(scheduler: Any, steps: int) -> None:
    """Move a new schedule of the learning rate on by `steps`. One that follows a metric begins anew."""
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the optimizer has not stepped yet
        for _ in range(steps):
            scheduler.step()


def agreed(checkpoint: Checkpoint | None, ranks: int) -> Checkpoint | None:
    """Return `checkpoint` if each of the `ranks` has found the same one, and otherwise None on all of them.

    They differ if the workers do not share an artifact store. Every rank must call this.
    """
    identity = None
    if checkpoint is not None:
        identity = checkpoint.name, checkpoint.version
    if len(set(gather(identity, ranks))) == 1:
        return checkpoint
    print(
        "nasq: starting without a checkpoint, since not every rank has it; share NASQ_ARTIFACTS",
        file=sys.stderr,
    )
    return None


def gather(value: Any, ranks: int) -> list[Any]:
    """Return the `value` of each rank, or only this one's if the ranks have no process group."""
    if ranks == 1 or not (distributed.is_available() and distributed.is_initialized()):
        return [value]
    values = [None] * distributed.get_world_size()
    with _cpu_group() as group:
        distributed.all_gather_object(values, value, group)
    return values


def broadcast_weights(module: Any) -> None:
    """Give a module that is not sharded the weights that it has on rank 0."""
    with _cpu_group() as group:
        for tensor in filter(torch.is_tensor, module.state_dict().values()):
            on_cpu = tensor.cpu().contiguous()
            distributed.broadcast(on_cpu, 0, group)
            tensor.copy_(on_cpu)


@contextmanager
def _cpu_group() -> Iterator[Any]:
    """Make a group of all ranks that needs no GPU, whichever backend the training uses."""
    group = distributed.new_group(backend="gloo")
    yield group
    distributed.destroy_process_group(group)


def _is_shard(value: Any) -> bool:
    return type(value).__name__ == "DTensor"  # its module is slow to import, and has moved between releases


def _map_tensors(function: Callable[[Any], Any], state: Any, other: Any = lambda value: value) -> Any:
    """Apply `function` to each tensor in a state, and `other` to each remaining value."""
    if torch.is_tensor(state):
        return function(state)
    if isinstance(state, dict):
        mapped = copy.copy(state)  # a module's state has an attribute with its layers' versions
        for key, value in state.items():
            mapped[key] = _map_tensors(function, value, other)
        return mapped
    if type(state) in (list, tuple):
        return type(state)(_map_tensors(function, each, other) for each in state)
    return other(state)
