"""Make Lightning's `Trainer` and `Fabric` fit the ranks of a `pytorch` trial. This must run on Python 3.6.

Lightning takes its number of ranks from `devices` and `num_nodes`, which a script cannot know: they depend
on where nasq places the replicas. It also starts no ranks of its own once LOCAL_RANK is set, which nasq sets
even for one replica. So both constructors are wrapped as Lightning is imported.
"""

import functools
import os
import sys
from typing import Any

_MARKER = "NASQ_TORCH_RANKS"
_ONE_REPLICA = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", _MARKER: "1"}
_CLASSES = {
    "lightning.pytorch.trainer.trainer": "Trainer",
    "pytorch_lightning.trainer.trainer": "Trainer",
    "lightning.fabric.fabric": "Fabric",
    "lightning_fabric.fabric": "Fabric",
}


class Finder:
    """An entry for `sys.meta_path`, which wraps the constructors once their modules have run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _CLASSES:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_wrap(module: Any) -> None:
                run(module)
                _wrap(getattr(module, _CLASSES[name]))

            spec.loader.exec_module = run_and_wrap
        return spec


def _wrap(kind: Any) -> None:
    original = kind.__init__

    @functools.wraps(original)
    def construct(self: Any, *arguments: Any, **options: Any) -> None:
        if os.environ.get("TORCHELASTIC_RUN_ID") == "nasq":
            original(self, *arguments, **_for_replicas(options))
        elif "TORCHELASTIC_RUN_ID" in os.environ or _ONE_REPLICA.items() - os.environ.items():
            original(self, *arguments, **options)
        else:
            for name in _ONE_REPLICA:
                del os.environ[name]
            try:
                original(self, *arguments, **options)
            finally:
                if len(getattr(getattr(self, "strategy", None), "parallel_devices", None) or ()) < 2:
                    os.environ.update(_ONE_REPLICA)

    kind.__init__ = construct


def _for_replicas(options: "dict[str, Any]") -> "dict[str, Any]":
    """Return a constructor's options, with the `num_nodes` that makes one rank of each replica."""
    devices, distributed = options.get("devices"), sys.modules["torch"].distributed
    if devices == 1 and distributed.is_available() and distributed.is_initialized():
        return options  # as for testing on rank 0 alone, after the training
    count = (
        len(devices)
        if isinstance(devices, (list, tuple))
        else int(str(devices))
        if str(devices).isdecimal()
        else 1
    )
    ranks = int(os.environ["WORLD_SIZE"])
    if count < 1 or ranks % count:
        raise ValueError(f"devices={devices!r} does not fit a trial of {ranks} replicas; leave devices out")
    node, local_rank = divmod(int(os.environ["RANK"]), count)
    os.environ.update(GROUP_RANK=str(node), LOCAL_RANK=str(local_rank), LOCAL_WORLD_SIZE=str(count))
    return {**options, "num_nodes": ranks // count}
