"""Keep track of whether a worker's GPUs work, and which tools can use them."""

import math
import time
from dataclasses import dataclass, field, replace

from nasq.model.members import Gpu
from nasq.worker.gpus.discovery import ask_driver
from nasq.worker.gpus.driver import Driver, GpuInfo
from nasq.worker.gpus.frameworks import FrameworkReport, check_frameworks
from nasq.worker.host.capabilities import Capabilities


@dataclass(frozen=True)
class GpuStatus:
    """A worker's GPUs and their faults, as of the last check."""

    gpus: list[Gpu]
    trouble: dict[str, str] = field(default_factory=dict)
    """By tool, why the worker takes no GPU trials for it."""
    tool_warnings: dict[str, str] = field(default_factory=dict)
    """By tool, which other frameworks in its interpreter would train on the CPU."""
    driver_warning: str | None = None
    driver_trouble: str | None = None
    """Why the driver does not work, if so. The same text is then in `trouble` for every tool."""


class GpuHealth:
    """Keeps a worker's `GpuStatus` current, by asking the NVIDIA driver at each `refresh`.

    ML frameworks are tested on the GPUs when the set of working GPUs changes, and every `retry_seconds` while
    one fails. GPUs that `--gpus` names but the driver does not list are never checked.
    """

    def __init__(self, capabilities: Capabilities, retry_seconds: float = math.inf) -> None:
        self.status = GpuStatus(capabilities.gpus)
        self.needs_refresh = bool(capabilities.driver_trouble) or any(gpu.real for gpu in capabilities.gpus)
        self._capabilities = capabilities
        self._retry_seconds = retry_seconds
        self._devices = capabilities.driver.devices
        self._frameworks = FrameworkReport({}, {})
        self._checked: list[Gpu] = []
        self._checked_at = 0.0
        if self.needs_refresh:
            self.refresh()

    def refresh(self) -> list[GpuInfo]:
        """Update `status`, and return what the driver has said of each device."""
        driver = ask_driver(self.status.gpus)
        trouble = driver.trouble
        if trouble:
            self._checked = []
            self.status = GpuStatus(
                self.status.gpus, dict.fromkeys(self._capabilities.tools, trouble), driver_trouble=trouble
            )
            return []
        self._devices = _with_lost_devices(driver, self._devices)
        gpus = self._capabilities.choose(self._devices)
        working = [gpu for gpu in gpus if gpu.real and not gpu.trouble]
        is_unsettled = self._frameworks.trouble or not self._frameworks.is_complete
        overdue = is_unsettled and time.monotonic() - self._checked_at > self._retry_seconds
        if working != self._checked or overdue:
            self._frameworks = check_frameworks(self._capabilities.tools, working)
            self._checked, self._checked_at = working, time.monotonic()
        self.status = GpuStatus(gpus, self._frameworks.trouble, self._frameworks.warnings, driver.warning)
        return driver.devices


def trouble_with(uuids: list[str], driver: Driver) -> str | None:
    """Return why the GPUs with these UUIDs do not work, by the driver's answer, or None if they do."""
    if driver.trouble:
        return driver.trouble
    working = {info.uuid for info in driver.devices if not info.trouble}
    for uuid in uuids:
        if uuid not in working:
            return f"the driver no longer offers {uuid}"
    return None


def _with_lost_devices(driver: Driver, earlier: list[GpuInfo]) -> list[GpuInfo]:
    """Return the GPUs that the driver lists now, plus those in `earlier` that have disappeared.

    The GPUs that have disappeared are marked as broken.
    """
    unreadable = {info.index: info for info in driver.devices if not info.uuid}
    listed = {info.uuid for info in driver.devices}
    lost = []
    for info in earlier:
        if info.uuid and info.uuid not in listed:
            trouble = unreadable.get(info.index, info).trouble or f"GPU {info.index} is no longer listed"
            lost.append(replace(info, trouble=trouble))
    lost_indexes = {info.index for info in lost}
    devices = [info for info in driver.devices if info.uuid or info.index not in lost_indexes]
    return sorted(devices + lost, key=lambda info: info.index)
