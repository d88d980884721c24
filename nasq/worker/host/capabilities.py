"""Find what a worker on this machine can offer: tools, their interpreters, and GPUs."""

import os
import shutil
import socket
import sys
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nasq import __version__
from nasq.errors import InputError, did_you_mean
from nasq.launchers.registry import launchers
from nasq.model.members import Gpu, Member
from nasq.scheduling.slots import Slots
from nasq.spec.data import data_name
from nasq.spec.job import NasJobSpec
from nasq.spec.memory import MB, parse_memory
from nasq.spec.resources import label_name
from nasq.spec.tools import ToolType
from nasq.worker.containers.choice import Containers, find_containers
from nasq.worker.gpus.discovery import (
    ask_driver,
    choose_gpus,
    persistence_warnings,
    selection_warnings,
    with_memory,
)
from nasq.worker.gpus.driver import Driver, GpuInfo
from nasq.worker.host.network import this_kernel, this_machine
from nasq.worker.host.probe import ProbeLevel, Tool, Unserved, examine
from nasq.worker.host.resources import core_pool, memory_pool


@dataclass(frozen=True)
class Capabilities:
    """The tools and the GPUs that were found when a worker started."""

    tools: dict[ToolType, Tool]
    unserved: dict[ToolType, Unserved]
    """The tools that nasq supports but this worker does not run, each with the reason."""
    tools_on_trust: bool
    """Whether the user listed the tools with `--tools`, in which case their modules were not checked."""
    driver: Driver
    """What the NVIDIA driver answered at the start."""
    named_gpus: Sequence[str] | None
    """The indexes or UUIDs that `--gpus` lists, if it was given."""
    accelerator: str | None
    """The name that the user gave to all the GPUs."""
    gpu_memory: Sequence[int] = ()
    """The bytes that `--gpu-memory` lists: for all the GPUs, or for each."""
    labels: Sequence[str] = ()
    reserved: bool = False
    base_pythons: Mapping[ToolType, str] = field(default_factory=dict)
    """For each tool for which it builds jobs' environments, the interpreter that they are made from."""
    ignore_foreign_memory: bool = False
    data: Mapping[str, str] = field(default_factory=dict)
    """The absolute path of each name that `--data` declares."""
    containers: Containers | None = None

    @cached_property
    def gpus(self) -> list[Gpu]:
        return self.choose(self.driver.devices)

    @property
    def driver_trouble(self) -> str | None:
        """The NVIDIA driver's error that makes all GPUs unusable, or None.

        The error is ignored if the user listed GPUs with `--gpus` and the machine shows no sign of a real
        GPU.
        """
        if self.named_gpus and not self.driver.loaded:
            return None
        return self.driver.trouble

    @property
    def gpu_warnings(self) -> list[str]:
        warnings = []
        if self.driver.trouble and not self.driver_trouble:  # an error that is ignored
            warnings.append(self.driver.trouble)
        warnings += selection_warnings(self.driver.devices, os.environ, self.named_gpus)
        return warnings + persistence_warnings(self.driver.devices, self.gpus)

    def choose(self, devices: list[GpuInfo]) -> list[Gpu]:
        """Return this worker's GPUs, given the devices that the driver lists."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = choose_gpus(devices, visible, self.named_gpus, self.accelerator, this_kernel())
        gpus = [gpu.model_copy(update={"ignores_foreign": self.ignore_foreign_memory}) for gpu in gpus]
        return with_memory(gpus, self.gpu_memory)

    def declared_data(self, spec: NasJobSpec) -> dict[str, str]:
        """Return the paths of a job's `{from: worker}` data. Raise InputError if one is not declared."""
        names = [name for name, data in spec.data.items() if data.source]
        for name in names:
            if name not in self.data:
                raise InputError(f"data.{name}: is from the worker; say where it is, with --data {name}=PATH")
        return {name: self.data[name] for name in names}

    def why_no_gpus(self) -> str:
        if self.named_gpus is not None:
            return "--gpus names no GPU"
        if _hides_all_gpus() or self.driver.devices:
            return "CUDA_VISIBLE_DEVICES leaves no GPU"
        if self.driver.trouble:
            return self.driver.trouble
        if self.driver.loaded:
            return "the driver lists no GPU"
        return "no NVIDIA driver was found"

    def member(self, id: str, name: str, fleet: str, slots: Slots, lease_seconds: float) -> Member:
        """Return the record with which a worker that has these capabilities registers itself in Redis."""
        return Member(
            id=id,
            name=name,
            host=socket.gethostname(),
            fleet=fleet,
            nasq_version=__version__,
            slots=slots.total,
            cpu_slots=slots.cpu,
            labels=list(self.labels),
            reserved=self.reserved,
            tools=list(self.tools),
            builds_for=list(self.base_pythons),
            containers=self.containers.runtime if self.containers else None,
            data=list(self.data),
            gpus=self.gpus,
            cores=core_pool(),
            memory=memory_pool(),
            lease_seconds=lease_seconds,
            machine=this_machine(),
            kernel=this_kernel(),
            transports={name: tool.transport.kind for name, tool in self.tools.items() if tool.transport},
            alone={name: tool.alone for name, tool in self.tools.items() if tool.alone},
        )

    def options(self) -> list[str]:
        """Return the command-line options that give `nasq worker` these capabilities."""
        sizes = ",".join(f"{size / MB:f}MB" for size in self.gpu_memory)
        options = [
            f"--tools={','.join(self.tools)}",
            "--builds-for-any-tool",
            *(f"--python={name}={python}" for name, python in self.base_pythons.items()),
            f"--gpus={','.join(gpu.device for gpu in self.gpus)}",
        ]
        if self.accelerator and self.gpus:
            options.append(f"--accelerator={self.accelerator}")
        if sizes and self.gpus:
            options.append(f"--gpu-memory={sizes}")
        if self.ignore_foreign_memory:
            options.append("--ignore-foreign-memory")
        if self.containers:
            options += self.containers.options()
        options += [f"--data={name}={path}" for name, path in self.data.items()]
        return options + [f"--label={label}" for label in self.labels]


def find_capabilities(
    tools: Sequence[str] | None = None,
    python: Mapping[str, str] | None = None,
    gpus: Sequence[str] | None = None,
    accelerator: str | None = None,
    probe_level: ProbeLevel = "find",
    needed: Collection[str] | None = None,
    *,
    gpu_memory: Sequence[object] | None = None,
    labels: Sequence[str] = (),
    reserved: bool = False,
    builds_for_any_tool: bool = False,
    ignore_foreign_memory: bool = False,
    data: Mapping[str, str | Path] | None = None,
    containers: str | None = None,
    mounts: Sequence[str] = (),
) -> Capabilities:
    """Find this machine's GPUs, and the tools that it can run.

    Most arguments are the options of `nasq worker`. If `tools` is given, those tools are accepted without a
    check of their modules. Otherwise, every tool that passes a check at `probe_level` is accepted. If
    `needed` is given, the tools that are not in it are skipped, to save time. Jobs' environments are built
    for any tool, or only for `tools` if that is given without `builds_for_any_tool`.
    """
    given = {_tool(name, "python"): _interpreter(path) for name, path in (python or {}).items()}
    wanted = None
    if tools is not None:
        wanted = {_tool(name, "tools") for name in tools}
    if wanted:
        probe_level = "trust"
    sizes, names = list(map(_size, gpu_memory or ())), sorted(set(map(label_name, labels)))
    if reserved and not names:
        raise InputError(
            "reserved: a reserved worker takes only trials that name its labels; add --label NAME"
        )

    def examine_tool(name: ToolType) -> Tool | Unserved:
        if wanted is not None and name not in wanted:
            return Unserved("it is not among --tools")
        if needed is not None and name not in needed:
            return Unserved("the job does not use it")
        return examine(launchers()[name], given.get(name, sys.executable), probe_level)

    driver = Driver(loaded=False)
    with ThreadPoolExecutor() as pool:
        answers = pool.map(examine_tool, launchers())
        if gpus or (gpus is None and not _hides_all_gpus()):
            driver = ask_driver()  # while the tools are examined
        examined = dict(zip(launchers(), answers, strict=True))
    builds_for = [name for name in launchers() if wanted is None or builds_for_any_tool or name in wanted]
    found = Capabilities(
        tools={name: tool for name, tool in examined.items() if isinstance(tool, Tool)},
        unserved={name: cause for name, cause in examined.items() if isinstance(cause, Unserved)},
        tools_on_trust=wanted is not None,
        driver=driver,
        named_gpus=gpus,
        accelerator=accelerator,
        gpu_memory=sizes,
        labels=names,
        reserved=reserved,
        base_pythons={name: given.get(name, sys.executable) for name in builds_for},
        ignore_foreign_memory=ignore_foreign_memory,
        data={name: _data_path(name, path) for name, path in (data or {}).items()},
        containers=find_containers(containers, mounts),
    )
    if sizes and not driver.trouble and (not found.gpus or len(sizes) not in (1, len(found.gpus))):
        noun = "size" if len(sizes) == 1 else "sizes"
        raise InputError(
            f"gpu-memory: has {len(sizes)} {noun}, and the number of GPUs is "
            f"{len(found.gpus)}; give one size for all GPUs or one for each, and list the GPUs with --gpus"
        )
    if not found.gpus and accelerator and not driver.trouble:
        raise InputError("accelerator: no GPU was found to carry this name; list them with --gpus")
    return found


def _hides_all_gpus() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "unset").strip() in ("", "-1")


def _size(given: object) -> int:
    try:
        return parse_memory(given)
    except ValueError as error:
        raise InputError(f"gpu-memory: {error}") from None


def _data_path(name: str, given: str | Path) -> str:
    try:
        data_name(name)
    except ValueError as error:
        raise InputError(f"data: {error}") from None
    path = os.path.realpath(os.path.expanduser(given))  # noqa: PTH111, as Path raises for an unknown user
    if not given or not os.access(path, os.R_OK):
        raise InputError(f"data: {name}: {str(given)!r} does not exist, or cannot be read")
    return path


def _tool(name: str, option: str) -> ToolType:
    if name.lower() not in launchers():
        raise InputError(
            f"{option}: no launcher for {name!r} is installed; {did_you_mean(name, launchers())}"
        )
    return ToolType(name)


def _interpreter(path: str) -> str:
    found = shutil.which(Path(path).expanduser())
    if not found:
        raise InputError(f"python: {path} is not a program")
    return str(Path(found).absolute())  # not resolved: a virtual environment's python is a link
