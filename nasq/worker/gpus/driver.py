"""Ask the NVIDIA driver for its GPUs: `python -m nasq.worker.gpus.driver ARGUMENTS` prints one line of JSON.

The argument is a JSON list of the arguments of `query`.

This module runs as a program, and not in the worker, for three reasons. A process keeps the driver's
libraries that it has loaded, so only a new one sees what a trial would after an upgrade. A broken driver can
hang its caller. And a process that has started CUDA must not fork.
"""

import ctypes
import json
import os
import sys
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pynvml

_ADVICE = {
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "load its kernel module, or install the driver for this kernel",
    pynvml.NVML_ERROR_GPU_IS_LOST: "reboot this machine",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "reboot this machine to finish the driver's upgrade",
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "install the driver's libnvidia-ml.so.1",
    pynvml.NVML_ERROR_NO_PERMISSION: "give this user access to /dev/nvidia*",
}
_USUAL_ADVICE = "see whether nvidia-smi works, and restart a container that has lost its GPUs"
_CUDA_PREFIXES = ("GPU-", "MIG-")


@dataclass(frozen=True)
class GpuInfo:
    """A GPU or a MIG instance, as NVML lists it."""

    index: int
    """The GPU's position on the PCI bus, as in nvidia-smi."""
    uuid: str
    """Empty if the driver cannot read the GPU."""
    model: str
    memory: int | None = None
    """The total memory, in bytes."""
    parent: str = ""
    """For a MIG instance, its GPU's UUID."""
    trouble: str | None = None
    """Why no trial can use the device, if so."""
    reserved: int = 0
    """The bytes that the driver keeps for itself."""
    used: int | None = None
    """The bytes that processes hold."""
    processes: list[tuple[int, int]] = field(default_factory=list)
    """Each process's id and bytes. In a container, the ids may be the host's."""
    one_process: bool = False
    """Whether only one process at a time can use it."""
    is_persistent: bool = True
    """Whether the driver keeps it initialized while no process uses it."""

    @property
    def device(self) -> str:
        """Its name in CUDA_VISIBLE_DEVICES. CUDA refuses a UUID without a prefix, such as a Jetson's."""
        if self.uuid.startswith(_CUDA_PREFIXES):
            return self.uuid
        return str(self.index)


@dataclass(frozen=True)
class Driver:
    """What the NVIDIA driver reported: its GPUs, or the error (`trouble`) that makes them unusable.

    For a machine without a driver, `devices` is empty and `trouble` is None.
    """

    devices: list[GpuInfo] = field(default_factory=list)
    trouble: str | None = None
    """Why no GPU can be used."""
    loaded: bool = True
    """False if there is no sign that this machine has a GPU, as when the kernel module is not loaded."""
    warning: str | None = None


def query(uuids: list[str], indexes: list[int]) -> Driver:
    """List the devices, and test that CUDA starts on those with the given UUIDs.

    If those are all found at `indexes`, no other GPU is opened, since that can take seconds for each.
    """
    try:
        pynvml.nvmlInit()
        devices = [info for index in indexes for info in _devices_at(index)]
        if not indexes or set(uuids) - {info.uuid for info in devices}:
            devices = list_devices()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and not Path("/dev/nvidiactl").exists():
            return Driver(loaded=False)
        loaded = error.value not in (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
        return Driver(trouble=f"the NVIDIA driver does not work {_explained(error)}", loaded=loaded)
    working = [info.device for info in devices if info.uuid in uuids and not info.trouble]
    if working:
        return _with_cuda(Driver(devices), working)
    return Driver(devices)


def list_devices() -> list[GpuInfo]:
    """Read every GPU or MIG instance, in this process. NVML must have been initialized."""
    return [info for index in range(pynvml.nvmlDeviceGetCount()) for info in _devices_at(index)]


def _devices_at(index: int) -> list[GpuInfo]:
    """Return the GPU at an index, or its instances if it is in MIG mode."""
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        info = _read_info(index, handle)
        if not _optional(lambda: pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE):
            return [_with_modes(info, handle)]
        instances = []
        for number in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            instance = _optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, number)
            if instance:
                instances.append(replace(_read_info(index, instance), parent=info.uuid))
    except pynvml.NVMLError as error:
        return [GpuInfo(index, "", "", trouble=f"GPU {index} cannot be read {_explained(error)}")]
    return instances or [replace(info, trouble=f"GPU {index} is in MIG mode and has no instance; create one")]


def _read_info(index: int, handle: Any) -> GpuInfo:
    uuid, model = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    info = GpuInfo(index, uuid, model, processes=processes_on(handle))
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    if not memory:
        return info
    # The first version of this call counts the driver's own memory as used. Old drivers have no second.
    newer = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    reserved = 0
    if newer:
        reserved = newer.reserved
    used = max(memory.total - memory.free - reserved, 0)
    return replace(info, memory=memory.total, reserved=reserved, used=used)


def _with_modes(info: GpuInfo, handle: Any) -> GpuInfo:
    """Add what follows from a GPU's compute mode, its persistence mode, and who manages its memory."""
    compute_mode = _optional(pynvml.nvmlDeviceGetComputeMode, handle)
    if compute_mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        advice = f"`nvidia-smi -i {info.index} -c DEFAULT` changes that"
        return replace(info, trouble=f"GPU {info.index} is in the compute mode PROHIBITED; {advice}")
    if _optional(pynvml.nvmlDeviceGetNumaNodeId, handle) is not None and info.used is not None:
        # As on a GH200. The operating system keeps pages there, and gives them up when a process needs them.
        info = replace(info, used=sum(size for _, size in info.processes))
    return replace(
        info,
        one_process=compute_mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS and not _mps_runs(),
        is_persistent=_optional(pynvml.nvmlDeviceGetPersistenceMode, handle) != pynvml.NVML_FEATURE_DISABLED,
    )


def _mps_runs() -> bool:
    """Whether CUDA would find the Multi-Process Service, through which processes share an exclusive GPU."""
    return os.access(Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control"), os.F_OK)


def used_memory(handle: Any) -> int:
    """Return the bytes that are in use on a GPU, or 0 if the driver does not tell, as with shared memory."""
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    if not memory:
        return 0
    return int(memory.used)


def processes_on(handle: Any) -> list[tuple[int, int]]:
    """Return the id and the bytes of each process that computes on a GPU, as far as the driver tells."""
    found = _optional(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
    return [(process.pid, process.usedGpuMemory) for process in found if process.usedGpuMemory]


def _optional(call: Any, *arguments: Any) -> Any:
    """Make an NVML call, or return None if this GPU or driver does not support or allow it.

    For example, a container may not read the memory of a GPU in MIG mode.
    """
    try:
        return call(*arguments)
    except (
        pynvml.NVMLError_ArgumentVersionMismatch,
        pynvml.NVMLError_FunctionNotFound,
        pynvml.NVMLError_NoPermission,
        pynvml.NVMLError_NotFound,
        pynvml.NVMLError_NotSupported,
    ):
        return None


def _explained(error: Any) -> str:
    """Return an NVML error's text, with advice."""
    try:
        text = str(error)
    except pynvml.NVMLError:  # pynvml asks the library for the texts of newer errors
        text = f"error {error.value}"
    return f"(NVML: {text}); {_ADVICE.get(error.value, _USUAL_ADVICE)}"


def _with_cuda(driver: Driver, devices: list[str]) -> Driver:
    """Try to initialize CUDA on `devices`. Return `driver` with any error or warning added.

    NVML can work where CUDA does not, as after a suspend or without NVSwitch's fabric manager.
    """
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:  # only a warning, since a job's own LD_LIBRARY_PATH may lead to it
        advice = "in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility"
        return replace(driver, warning=f"the driver's libcuda.so.1 cannot be loaded; {advice}")
    status = cuda.cuInit(0)
    if status:
        name = ctypes.c_char_p()
        cuda.cuGetErrorName(status, ctypes.byref(name))
        cause = (name.value or b"").decode() or f"error {status}"
        return replace(driver, trouble=f"CUDA does not start ({cause}); reboot, or reload nvidia_uvm")
    return driver


if __name__ == "__main__":
    print("\n" + json.dumps(asdict(query(*json.loads(sys.argv[1])))))
