"""Keep track of whether a worker's GPUs work, and for which tools."""

import math
import time
from dataclasses import dataclass, field, replace

from nasq.ledger.members import Gpu
from nasq.worker.gpus.discovery import ask_driver
from nasq.worker.gpus.driver import Card, Driver
from nasq.worker.gpus.frameworks import FrameworkReport, check_frameworks
from nasq.worker.host.capabilities import Capabilities


@dataclass(frozen=True)
class GpuStatus:
    gpus: list[Gpu]
    trouble: dict[str, str] = field(default_factory=dict)
    """By tool, why the worker takes no GPU trials for it."""
    tool_warnings: dict[str, str] = field(default_factory=dict)
    """By tool, which frameworks beside it would train on the CPU."""
    driver_warning: str | None = None
    driver_trouble: str | None = None
    """If set, it is also the trouble of every tool."""


class GpuHealth:
    """Asks the driver at each `refresh`. Declared GPUs are taken on trust, and are never checked.

    Frameworks are checked when the working GPUs change, and every `retry_seconds` while one fails.
    """

    def __init__(self, capabilities: Capabilities, retry_seconds: float = math.inf) -> None:
        self.status = GpuStatus(capabilities.gpus)
        self.is_needed = bool(capabilities.driver_trouble) or any(gpu.real for gpu in capabilities.gpus)
        self._capabilities = capabilities
        self._retry_seconds = retry_seconds
        self._cards = capabilities.driver.cards
        self._frameworks = FrameworkReport({}, {})
        self._checked: list[Gpu] = []
        self._checked_at = 0.0
        if self.is_needed:
            self.refresh()

    def refresh(self) -> None:
        driver = ask_driver(gpu.id for gpu in self.status.gpus)
        if trouble := driver.trouble:
            self._checked = []
            self.status = GpuStatus(
                self.status.gpus, dict.fromkeys(self._capabilities.tools, trouble), driver_trouble=trouble
            )
            return
        self._cards = _with_lost_cards(driver, self._cards)
        gpus = self._capabilities.choose(self._cards)
        working = [gpu for gpu in gpus if gpu.real and not gpu.trouble]
        overdue = self._frameworks.trouble and time.monotonic() - self._checked_at > self._retry_seconds
        if working != self._checked or overdue:
            self._frameworks = check_frameworks(self._capabilities.tools, working)
            self._checked, self._checked_at = working, time.monotonic()
        self.status = GpuStatus(gpus, *self._frameworks, driver.warning)


def trouble_with(uuids: list[str]) -> str | None:
    """Ask the driver now why a trial could not use these real GPUs. None if it could."""
    driver = ask_driver(uuids)
    working = {card.uuid for card in driver.cards if not card.trouble}
    lost = [uuid for uuid in uuids if uuid not in working]
    return driver.trouble or (f"the driver no longer offers {lost[0]}" if lost else None)


def _with_lost_cards(driver: Driver, earlier: list[Card]) -> list[Card]:
    """Add the earlier cards that the driver no longer lists, so that they show as broken."""
    unreadable = {card.index: card for card in driver.cards if not card.uuid}
    listed = {card.uuid for card in driver.cards}
    lost = [
        replace(
            card, trouble=unreadable.get(card.index, card).trouble or f"GPU {card.index} is no longer listed"
        )
        for card in earlier
        if card.uuid and card.uuid not in listed
    ]
    named_again = {card.index for card in lost}
    cards = [card for card in driver.cards if card.uuid or card.index not in named_again]
    return sorted(cards + lost, key=lambda card: card.index)
