"""Choosing among the cards that a driver lists, and among those that have room."""

from collections import Counter

import pytest

from nasq import InputError
from nasq.ledger.members import Gpu, Member
from nasq.placement.seats import Use, free_seats
from nasq.spec.trial import Need
from nasq.worker.gpus import Card, choose_gpus

CARDS = [Card(0, "GPU-aaaa", "Tesla T4"), Card(1, "GPU-bbbb", "NVIDIA H100 80GB HBM3")]
T4, H100 = "nvidia-tesla-t4", "nvidia-h100-80gb-hbm3"


@pytest.mark.parametrize(
    ("visible", "named", "accelerator", "expected"),
    [
        (None, None, None, [("GPU-aaaa", "GPU-aaaa", T4), ("GPU-bbbb", "GPU-bbbb", H100)]),
        ("1", None, None, [("GPU-bbbb", "GPU-bbbb", H100)]),
        ("GPU-aa", None, "My_T4", [("GPU-aaaa", "GPU-aaaa", "my-t4")]),
        ("", None, None, []),
        (None, [], None, []),
        ("", ["1", "7"], None, [("GPU-bbbb", "1", H100), ("box:7", "7", None)]),
    ],
)
def test_a_card_has_one_identity_however_it_is_found(visible, named, accelerator, expected):
    gpus = choose_gpus(CARDS, visible, named, accelerator, "box")
    assert [(gpu.id, gpu.device, gpu.accelerator) for gpu in gpus] == expected


def test_a_card_cannot_be_named_twice():
    with pytest.raises(InputError, match="named twice"):
        choose_gpus(CARDS, None, ["0", "GPU-aaaa"], None, "box")


def test_shares_are_packed_so_that_whole_cards_stay_free():
    gpus = [Gpu(id=name, device=name, accelerator=T4) for name in "abc"]
    worker = Member(id="w", name="w", host="h", fleet="", slots=1, tools=["custom"], gpus=gpus)

    def picked(**need):
        seats = free_seats(Need(**need), [worker], Use(loads=Counter(b=666)))
        return "".join(gpu.id for gpu in seats[0].gpus) if seats else None

    assert [picked(gpus=count) for count in (1 / 3, 0.5, 2, 3)] == ["b", "a", "ac", None]
    assert picked(gpus=1, accelerator=H100) is None
