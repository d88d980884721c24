"""Make PyTorch's libraries fit the ranks of a `pytorch` trial. This must run on Python 3.6.

Lightning takes its number of ranks from `devices` and `num_nodes`, which a script cannot know: they depend
on where nasq places the replicas. It also starts no ranks of its own once LOCAL_RANK is set, which nasq sets
even for one replica. Accelerate, and so Hugging Face's Trainer, takes that variable for a distributed run.
So their constructors are wrapped as they are imported.
"""

import atexit
import functools
import os
import sys
import time
from typing import Any

_MARKER = "NASQ_TORCH_RANKS"
_ONE_REPLICA = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", _MARKER: "1"}
_GLOO_SECONDS = 0.25
_CLASSES = {
    "lightning.pytorch.trainer.trainer": "Trainer",
    "pytorch_lightning.trainer.trainer": "Trainer",
    "lightning.fabric.fabric": "Fabric",
    "lightning_fabric.fabric": "Fabric",
    "accelerate.state": "PartialState",
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    atexit.register(_let_gloo_finish)  # the first to be registered, and so the last to run


def _let_gloo_finish() -> None:
    """Leave the interpreter lock to Gloo's threads, which need it to release their last tensors.

    One that still waits for the lock when the interpreter shuts down aborts a trial that has succeeded.
    """
    if _has_process_group():
        time.sleep(_GLOO_SECONDS)


def _has_process_group() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


class _Finder:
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
                if name == "accelerate.state":
                    wrap = _wrap_accelerate
                else:
                    wrap = _wrap_lightning
                wrap(getattr(module, _CLASSES[name]))

            spec.loader.exec_module = run_and_wrap
        return spec


def _is_only_rank() -> bool:
    """Whether the rank variables are those that nasq gives one replica, and not a launcher's of the trial."""
    return "TORCHELASTIC_RUN_ID" not in os.environ and not _ONE_REPLICA.items() - os.environ.items()


def _wrap_accelerate(kind: Any) -> None:
    original = kind.__init__

    @functools.wraps(original)
    def construct(self: Any, *arguments: Any, **options: Any) -> None:
        if getattr(kind, "_shared_state", None) or not _is_only_rank() or _wants_process_group(options):
            original(self, *arguments, **options)  # only the first instance reads the variables
            return
        del os.environ["LOCAL_RANK"]
        try:
            original(self, *arguments, **options)
        finally:
            os.environ.update(_ONE_REPLICA)

    kind.__init__ = construct


def _wants_process_group(options: "dict[str, Any]") -> bool:
    """Whether a trial has made a process group, or has asked Accelerate for something that needs one."""
    if _has_process_group():
        return True
    switches = ("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP")
    return bool(options.get("backend")) or any(
        os.environ.get(name, "").lower() == "true" for name in switches
    )


def _wrap_lightning(kind: Any) -> None:
    original = kind.__init__

    @functools.wraps(original)
    def construct(self: Any, *arguments: Any, **options: Any) -> None:
        if os.environ.get("TORCHELASTIC_RUN_ID") == "nasq":
            original(self, *arguments, **_for_replicas(options))
        elif not _is_only_rank():
            original(self, *arguments, **options)
        else:
            for name in _ONE_REPLICA:
                del os.environ[name]
            try:
                original(self, *arguments, **options)
            finally:
                strategy = getattr(self, "strategy", None)
                devices = getattr(strategy, "parallel_devices", None) or ()
                if len(devices) < 2:
                    os.environ.update(_ONE_REPLICA)

    kind.__init__ = construct


def _for_replicas(options: "dict[str, Any]") -> "dict[str, Any]":
    """Return a constructor's options, with the `num_nodes` that makes one rank of each replica."""
    devices = options.get("devices")
    if devices == 1 and _has_process_group():
        return options  # as for testing on rank 0 alone, after the training
    ranks, gpus = int(os.environ["WORLD_SIZE"]), os.environ.get("CUDA_VISIBLE_DEVICES", "").count(",") + 1
    count = 1
    if isinstance(devices, (list, tuple)):
        count = len(devices)
    elif str(devices).isdecimal():
        count = int(str(devices))
    elif gpus > 1 and options.get("accelerator") != "cpu":
        raise ValueError(
            "Lightning needs a replica for each GPU; "
            f"write `replicas: {ranks * gpus}` and `gpus: 1` in the stage's job"
        )
    if count < 1 or ranks % count:
        raise ValueError(f"devices={devices!r} does not fit a trial of {ranks} replicas; leave devices out")
    node, local_rank = divmod(int(os.environ["RANK"]), count)
    os.environ.update(GROUP_RANK=str(node), LOCAL_RANK=str(local_rank), LOCAL_WORLD_SIZE=str(count))
    return {**options, "num_nodes": ranks // count}
