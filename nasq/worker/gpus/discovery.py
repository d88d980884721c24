"""Choose which of this machine's GPUs a worker uses."""

import json
import re
import sys
from collections.abc import Mapping, Sequence

from nasq.errors import InputError, last_line
from nasq.model.members import Gpu
from nasq.spec.tools import accelerator_name
from nasq.worker.gpus.driver import Driver, GpuInfo
from nasq.worker.host.subprocesses import run_briefly

_DRIVER_SECONDS = 60


def ask_driver(gpus: Sequence[Gpu] = (), *, only_these: bool = False) -> Driver:
    """Query the NVIDIA driver from a new process, and test CUDA on `gpus`.

    With `only_these`, the answer may lack the machine's other GPUs.
    """
    indexes = {gpu.index for gpu in gpus if only_these and gpu.index is not None}
    arguments = json.dumps([[gpu.id for gpu in gpus], sorted(indexes)])
    done = run_briefly([sys.executable, "-P", "-m", "nasq.worker.gpus.driver", arguments], _DRIVER_SECONDS)
    if done is None:
        return Driver(trouble=f"the NVIDIA driver did not answer in {_DRIVER_SECONDS} s; reboot this machine")
    if done.returncode:
        cause = last_line(done.stderr) or f"status {done.returncode}"
        return Driver(trouble=f"the NVIDIA driver cannot be asked for its GPUs: {cause}")
    answer = json.loads(last_line(done.stdout))
    return Driver(**answer | {"devices": [GpuInfo(**info) for info in answer["devices"]]})


def choose_gpus(
    devices: list[GpuInfo],
    visible: str | None,
    named: Sequence[str] | None,
    accelerator: str | None,
    host: str,
) -> list[Gpu]:
    """Return the GPUs that this worker uses, given the `devices` that the NVIDIA driver lists.

    `named` is the value of `--gpus`. If it is None, `visible`, the value of CUDA_VISIBLE_DEVICES, decides. A
    GPU in `named` that the driver does not list is accepted as a "declared" GPU, and is never checked.
    """
    tag = None
    if accelerator:
        tag = accelerator_name(accelerator)

    def real(info: GpuInfo) -> Gpu:
        return Gpu(
            id=info.uuid or f"{host}:{info.index}",
            device=info.device,
            index=info.index,
            parent=info.parent,
            accelerator=tag or _model(info),
            memory=info.memory,
            reserved=info.reserved,
            real=True,
            trouble=info.trouble,
            one_process=info.one_process,
        )

    if named is None:
        allowed, _ = _allowed(devices, visible)
        return [real(info) for info in allowed]
    gpus: dict[str, Gpu] = {}
    for selector in named:
        if not re.fullmatch(r"0|[1-9]\d*|(GPU|MIG)-[\w/-]+", selector):
            raise InputError(f"gpus: {selector!r} is neither a GPU's index nor its UUID; list them as in 0,1")
        found = [real(info) for info in _named(devices, selector)]
        for gpu in found or [Gpu(id=f"{host}:{selector}", device=selector, accelerator=tag)]:
            if gpu.id in gpus:
                raise InputError(f"gpus: {selector} is named twice")
            gpus[gpu.id] = gpu
    return list(gpus.values())


def with_memory(gpus: list[Gpu], sizes: Sequence[int]) -> list[Gpu]:
    """Apply `--gpu-memory`: one size in bytes for all GPUs, or one for each.

    A size caps what trials may book of a GPU whose memory the driver reports, and declares any other's.
    """
    if not sizes:
        return gpus
    if len(sizes) == 1:
        sizes = list(sizes) * len(gpus)
    sized = []
    for gpu, size in zip(gpus, sizes, strict=False):
        if gpu.memory:
            sized.append(gpu.model_copy(update={"memory_cap": size}))
        else:
            sized.append(gpu.model_copy(update={"memory": size, "shares_main_memory": gpu.real}))
    return sized + gpus[len(sized) :]


def selection_warnings(
    devices: list[GpuInfo], env: Mapping[str, str], named: Sequence[str] | None
) -> list[str]:
    """Warn where `--gpus` or the CUDA_* variables in `env` select other GPUs than the user may expect."""
    if not devices:
        return []
    visible, warnings = env.get("CUDA_VISIBLE_DEVICES"), []
    allowed, problem = _allowed(devices, visible)
    for selector in named or ():
        found = _named(devices, selector)
        if not found:
            warnings.append(f"--gpus names {selector}, which the driver does not list; it is taken on trust")
        elif any(info not in allowed for info in found):
            warnings.append(f"--gpus names {selector}, which CUDA_VISIBLE_DEVICES={visible} leaves out")
    if named is None and problem:
        warnings.append(f"CUDA_VISIBLE_DEVICES={visible} {problem}")
    mixed = len({info.model for info in devices if info.model and not info.parent}) > 1
    if (
        named is None
        and mixed
        and re.match(r"\s*\d", visible or "")
        and env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    ):
        warnings.append(
            f"CUDA_VISIBLE_DEVICES={visible} is read in nvidia-smi's order, but other programs count GPUs of "
            "different models fastest first; set CUDA_DEVICE_ORDER=PCI_BUS_ID for them, or use UUIDs"
        )
    return warnings


def persistence_warnings(devices: list[GpuInfo], gpus: list[Gpu]) -> list[str]:
    """Warn if the driver must initialize any of a worker's `gpus` again for each trial."""
    ids = {gpu.id for gpu in gpus}
    indexes = [str(info.index) for info in devices if info.uuid in ids and not info.is_persistent]
    if not indexes:
        return []
    return [
        f"persistence mode is off for GPU {', '.join(indexes)}, which can add seconds to each trial; "
        "start nvidia-persistenced, or run `nvidia-smi -pm 1`"
    ]


def _allowed(devices: list[GpuInfo], visible: str | None) -> tuple[list[GpuInfo], str | None]:
    """Parse `visible`, the value of CUDA_VISIBLE_DEVICES, as CUDA does.

    Return the devices that it allows, and an error message if the value is invalid (otherwise None).
    """
    if visible is None:
        return devices, None
    if visible.strip() in ("", "-1"):
        return [], None
    chosen: list[GpuInfo] = []
    problem = None
    for selector in (selector.strip() for selector in visible.removesuffix(",").split(",")):
        found = _named(devices, selector)
        if not found:
            problem = f"ends at {selector!r}, which names no single GPU; CUDA ignores the rest too"
            break
        if any(info in chosen for info in found):
            return [], f"names {selector} twice, for which CUDA shows no GPU at all"
        chosen += found
    return [info for info in devices if info in chosen], problem


def _named(devices: list[GpuInfo], selector: str) -> list[GpuInfo]:
    """Return the devices that match `selector`, which is an index or a unique UUID prefix.

    If it names a GPU that is partitioned with MIG, return all of that GPU's instances.
    """
    if selector.isascii() and selector.isdecimal():
        return [info for info in devices if info.index == int(selector)]
    uuids = {uuid for info in devices for uuid in (info.uuid, info.parent) if uuid.startswith(selector)}
    if len(uuids) != 1 or not selector.startswith(("GPU-", "MIG-")):
        return []
    return [info for info in devices if uuids & {info.uuid, info.parent}]


def _model(info: GpuInfo) -> str | None:
    """Return the name by which jobs request this GPU model, in lower case with hyphens: `nvidia-...`."""
    name = re.sub(r"[^a-z0-9]+", "-", info.model.lower()).strip("-")
    if not name:
        return None
    return accelerator_name(f"nvidia-{name.removeprefix('nvidia-')}"[:64])
