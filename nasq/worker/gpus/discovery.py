"""Which of this machine's GPUs a worker uses."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from nasq.errors import InputError, last_line
from nasq.ledger.members import Gpu
from nasq.spec.tools import accelerator_name
from nasq.worker.gpus.driver import Card, Driver
from nasq.worker.host.subprocesses import run_briefly

_DRIVER_SECONDS = 60


def ask_driver(uuids: Iterable[str] = ()) -> Driver:
    """Return what a new process gets from the NVIDIA driver. CUDA is tried on the cards that are named."""
    done = run_briefly([sys.executable, "-P", "-m", "nasq.worker.gpus.driver", *uuids], _DRIVER_SECONDS)
    if done is None:
        return Driver(trouble=f"the NVIDIA driver did not answer in {_DRIVER_SECONDS} s; reboot this machine")
    if done.returncode:
        cause = last_line(done.stderr) or f"status {done.returncode}"
        return Driver(trouble=f"the NVIDIA driver cannot be asked for its GPUs: {cause}")
    answer = json.loads(last_line(done.stdout))
    return Driver(**answer | {"cards": [Card(**card) for card in answer["cards"]]})


def choose_gpus(
    cards: list[Card], visible: str | None, named: Sequence[str] | None, accelerator: str | None, host: str
) -> list[Gpu]:
    """Return the `named` devices, or else the cards that `visible`, a CUDA_VISIBLE_DEVICES, allows.

    A named device that the driver does not list is a declared GPU, and is taken on trust.
    """
    tag = accelerator_name(accelerator) if accelerator else None

    def real(card: Card, device: str) -> Gpu:
        return Gpu(
            id=card.uuid or f"{host}:{card.index}",
            device=device or str(card.index),
            accelerator=tag or _model(card),
            memory=card.memory,
            real=True,
            trouble=card.trouble,
        )

    if named is None:
        return [real(card, card.uuid) for card in _allowed(cards, visible)[0]]
    gpus: dict[str, Gpu] = {}
    for device in named:
        if not re.fullmatch(r"0|[1-9]\d*|(GPU|MIG)-[\w/-]+", device):
            raise InputError(f"gpus: {device!r} is neither a GPU's index nor its UUID; list them as in 0,1")
        found = [real(card, card.uuid if card.parent else device) for card in _named(cards, device)]
        for gpu in found or [Gpu(id=f"{host}:{device}", device=device, accelerator=tag)]:
            if gpu.id in gpus:
                raise InputError(f"gpus: {device} is named twice")
            gpus[gpu.id] = gpu
    return list(gpus.values())


def selection_warnings(cards: list[Card], env: Mapping[str, str], named: Sequence[str] | None) -> list[str]:
    """Say where `--gpus` or the CUDA_* variables in `env` select other GPUs than the user may expect."""
    if not cards:
        return []
    visible, warnings = env.get("CUDA_VISIBLE_DEVICES"), []
    allowed, problem = _allowed(cards, visible)
    for device in named or ():
        if not (found := _named(cards, device)):
            warnings.append(f"--gpus names {device}, which the driver does not list; it is taken on trust")
        elif any(card not in allowed for card in found):
            warnings.append(f"--gpus names {device}, which CUDA_VISIBLE_DEVICES={visible} leaves out")
    if named is None and problem:
        warnings.append(f"CUDA_VISIBLE_DEVICES={visible} {problem}")
    mixed = len({card.model for card in cards if card.model and not card.parent}) > 1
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


def _allowed(cards: list[Card], visible: str | None) -> tuple[list[Card], str | None]:
    """Read CUDA_VISIBLE_DEVICES as CUDA does. Also returns what is wrong with it, if anything."""
    if visible is None or visible.strip() in ("", "-1"):
        return (cards if visible is None else []), None
    chosen: list[Card] = []
    problem = None
    for device in (device.strip() for device in visible.removesuffix(",").split(",")):
        if not (found := _named(cards, device)):
            problem = f"ends at {device!r}, which names no single GPU; CUDA ignores the rest too"
            break
        if any(card in chosen for card in found):
            return [], f"names {device} twice, for which CUDA shows no GPU at all"
        chosen += found
    return [card for card in cards if card in chosen], problem


def _named(cards: list[Card], device: str) -> list[Card]:
    """Return the card with this index or unique start of a UUID. A GPU in MIG mode gives its instances."""
    if device.isascii() and device.isdecimal():
        return [card for card in cards if card.index == int(device)]
    uuids = {uuid for card in cards for uuid in (card.uuid, card.parent) if uuid.startswith(device)}
    unique = len(uuids) == 1 and device.startswith(("GPU-", "MIG-"))
    return [card for card in cards if unique and uuids & {card.uuid, card.parent}]


def _model(card: Card) -> str | None:
    name = re.sub(r"[^a-z0-9]+", "-", card.model.lower()).strip("-")
    return accelerator_name(f"nvidia-{name.removeprefix('nvidia-')}"[:64]) if name else None
