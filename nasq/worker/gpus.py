"""This machine's GPUs."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pynvml

from nasq.errors import InputError
from nasq.ledger.members import Gpu
from nasq.spec.tools import accelerator_name
from nasq.worker.network import this_kernel


@dataclass(frozen=True)
class Card:
    """A GPU as NVML lists it, in the order of the PCI bus."""

    index: int
    uuid: str
    model: str

    def is_named(self, device: str) -> bool:
        return device == str(self.index) or (device.startswith("GPU-") and self.uuid.startswith(device))


def find_gpus(named: Sequence[str] | None, accelerator: str | None) -> list[Gpu]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return choose_gpus(_installed_cards(), visible, named, accelerator, this_kernel())


def choose_gpus(
    cards: list[Card], visible: str | None, named: Sequence[str] | None, accelerator: str | None, host: str
) -> list[Gpu]:
    """The `named` devices, taken on trust; or else the cards that `visible` leaves to this worker."""
    tag = accelerator_name(accelerator) if accelerator else None
    if named is None:
        allowed = [device.strip() for device in (visible or "").split(",")]
        return [
            Gpu(id=card.uuid, device=card.uuid, accelerator=tag or _model(card))
            for card in cards
            if visible is None or any(map(card.is_named, allowed))
        ]
    gpus: dict[str, Gpu] = {}
    for device in named:
        if not re.fullmatch(r"0|[1-9]\d*|(GPU|MIG)-[\w/-]+", device):
            raise InputError(f"gpus: {device!r} is neither a GPU's index nor its UUID; list them as in 0,1")
        card = next((card for card in cards if card.is_named(device)), None)
        identity = card.uuid if card else f"{host}:{device}"
        if identity in gpus:
            raise InputError(f"gpus: {device} is named twice")
        gpus[identity] = Gpu(id=identity, device=device, accelerator=tag or (_model(card) if card else None))
    return list(gpus.values())


def _model(card: Card) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", card.model.lower()).strip("-")
    return accelerator_name(f"nvidia-{name.removeprefix('nvidia-')}"[:64])


def _installed_cards() -> list[Card]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:  # no driver
        return []
    cards = []
    try:
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                cards.append(Card(index, pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)))
            except pynvml.NVMLError:  # fallen off the bus, or closed to this container
                continue
    finally:
        pynvml.nvmlShutdown()
    return cards
