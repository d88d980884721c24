"""Choosing among the GPUs that a driver lists, and among those that have room."""

import sys

import pytest

from nasq import InputError
from nasq.model.members import WHOLE_GPU, Gpu, Member
from nasq.scheduling.allocation import allocate, free_allocations
from nasq.scheduling.bookings import Bookings
from nasq.spec.tools import ToolType
from nasq.spec.trial import ResourceRequest
from nasq.worker.gpus.discovery import choose_gpus, selection_warnings
from nasq.worker.gpus.driver import GpuInfo
from nasq.worker.gpus.frameworks import check_frameworks
from nasq.worker.host.probe import Tool

DEVICES = [GpuInfo(0, "GPU-aaaa", "Tesla T4"), GpuInfo(1, "GPU-bbbb", "NVIDIA H100 80GB HBM3")]
T4, H100 = "nvidia-tesla-t4", "nvidia-h100-80gb-hbm3"


@pytest.mark.parametrize(
    ("visible", "named", "accelerator", "expected"),
    [
        (None, None, None, [("GPU-aaaa", "GPU-aaaa", T4), ("GPU-bbbb", "GPU-bbbb", H100)]),
        ("1", None, None, [("GPU-bbbb", "GPU-bbbb", H100)]),
        ("GPU-aa", None, "My_T4", [("GPU-aaaa", "GPU-aaaa", "my-t4")]),
        ("", None, None, []),
        (None, [], None, []),
        ("", ["1", "7"], None, [("GPU-bbbb", "GPU-bbbb", H100), ("box:7", "7", None)]),
    ],
)
def test_a_card_has_one_identity_however_it_is_found(visible, named, accelerator, expected):
    gpus = choose_gpus(DEVICES, visible, named, accelerator, "box")
    assert [(gpu.id, gpu.device, gpu.accelerator) for gpu in gpus] == expected


FOUR = [GpuInfo(index, f"GPU-{index // 2}{index}", "Tesla T4") for index in range(4)]


@pytest.mark.parametrize(
    ("visible", "expected", "warning"),
    [
        ("2,0,", "02", None),
        ("-1", "", None),
        ("0,2,-1,1", "02", "ends at '-1'"),
        ("1,7,2", "1", "ends at '7'"),
        ("3,GPU-0,1", "3", "ends at 'GPU-0', which names no single GPU"),
        ("0,GPU-00", "", "names GPU-00 twice"),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(visible, expected, warning):
    assert "".join(gpu.id[-1] for gpu in choose_gpus(FOUR, visible, None, None, "box")) == expected
    warnings = selection_warnings(FOUR, {"CUDA_VISIBLE_DEVICES": visible}, None)
    assert [warning in each for each in warnings] == ([True] if warning else [])


def test_an_index_among_different_models_is_warned_of_unless_the_order_is_set():
    env = {"CUDA_VISIBLE_DEVICES": "1"}
    assert "fastest first" in selection_warnings(DEVICES, env, None)[0]
    assert not selection_warnings(DEVICES, env | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, None)


REAL_MODELS = {  # the driver's names, with their memory in MiB
    "Tesla P100-PCIE-16GB": 16384,
    "Tesla V100-SXM2-16GB": 16384,
    "Tesla T4": 15360,
    "NVIDIA A10": 23028,
    "NVIDIA A100-SXM4-40GB": 40960,
    "NVIDIA A100-SXM4-80GB": 81920,
    "NVIDIA L4": 23034,
    "NVIDIA L40S": 46068,
    "NVIDIA H100 80GB HBM3": 81559,
    "NVIDIA H100 NVL": 95830,
    "NVIDIA H200": 143771,
    "NVIDIA B200": 183359,
    "NVIDIA GB200": 189471,
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": 97887,
}


@pytest.mark.parametrize(
    ("accelerator", "expected"),
    [
        ("NVIDIA_TESLA_P100", ["Tesla P100-PCIE-16GB"]),
        ("NVIDIA_TESLA_V100", ["Tesla V100-SXM2-16GB"]),
        ("NVIDIA_TESLA_A100", ["NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB"]),
        ("NVIDIA_A100_80GB", ["NVIDIA A100-SXM4-80GB"]),
        ("NVIDIA_L4", ["NVIDIA L4"]),
        ("NVIDIA_H100_80GB", ["NVIDIA H100 80GB HBM3"]),
        ("NVIDIA_H100_MEGA_80GB", ["NVIDIA H100 80GB HBM3"]),
        ("NVIDIA_H200_141GB", ["NVIDIA H200"]),
        ("NVIDIA_B200", ["NVIDIA B200"]),
        ("NVIDIA_RTX_PRO_6000", ["NVIDIA RTX PRO 6000 Blackwell Server Edition"]),
        ("h100", ["NVIDIA H100 80GB HBM3", "NVIDIA H100 NVL"]),
        ("a10", ["NVIDIA A10"]),
        ("24gb", ["NVIDIA A10", "NVIDIA L4"]),
        ("t4-16gb", ["Tesla T4"]),
        ("h200-80gb", []),
    ],
)
def test_an_accelerators_name_matches_the_real_cards_that_it_means(accelerator, expected):
    devices = [GpuInfo(n, f"GPU-{n}", name, size << 20) for n, (name, size) in enumerate(REAL_MODELS.items())]
    wanted = ResourceRequest(gpus=1, accelerator=accelerator).accelerators
    gpus = choose_gpus(devices, None, None, None, "box")
    assert [
        device.model for device, gpu in zip(devices, gpus, strict=True) if gpu.is_model(wanted)
    ] == expected


def test_a_card_cannot_be_named_twice():
    with pytest.raises(InputError, match="named twice"):
        choose_gpus(DEVICES, None, ["0", "GPU-aaaa"], None, "box")


def test_shares_are_packed_so_that_whole_cards_stay_free():
    gpus = [Gpu(id=name, device=name, accelerator=T4) for name in "abc"]
    worker = Member(id="w", name="w", host="h", fleet="", slots=1, tools=["custom"], gpus=gpus)

    booked = Bookings()
    booked.shares["b"] = 666 * WHOLE_GPU // 1000

    def picked(**need):
        allocations = free_allocations(ResourceRequest(**need), [worker], booked)
        return "".join(gpu.id for gpu in allocations[0].gpus) if allocations else None

    assert [picked(gpus=count) for count in (1 / 3, 0.5, 2, 3)] == ["b", "a", "ac", None]
    assert picked(gpus=1, accelerator=H100) is None


@pytest.mark.parametrize(("names", "expected"), [("ab", []), ("a", ["a", "a"])])
def test_replicas_wait_for_gpus_of_their_own_unless_there_are_too_few(names, expected):
    workers = [
        Member(
            id=name, name=name, host="h", fleet="", slots=2, tools=["custom"], gpus=[Gpu(id=name, device="0")]
        )
        for name in names
    ]
    booked = Bookings()
    booked.shares["b"] = WHOLE_GPU
    allocations = allocate(ResourceRequest(gpus=0.5, replicas=2), workers, booked) or []
    assert [each.gpus[0].id for each in allocations] == expected


@pytest.mark.parametrize(
    ("logged", "warned"), [("CUDA_ERROR_OUT_OF_MEMORY", False), ("CUDA_ERROR_UNKNOWN", True)]
)
def test_a_full_gpu_does_not_count_as_a_broken_jax(tmp_path, logged, warned):
    (tmp_path / "jax.py").write_text(
        "import sys\n"
        f"print('unable to create StreamExecutor for CUDA:0: {logged}', file=sys.stderr)\n"
        "raise RuntimeError('INTERNAL: no supported devices found for platform CUDA')\n"
    )
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {sys.executable} -S "$@"\n'
    )
    python.chmod(0o755)
    report = check_frameworks({ToolType.CUSTOM: Tool(str(python))}, [Gpu(id="GPU-aaaa", device="0")])
    assert ["no supported devices" in each for each in report.warnings.values()] == [True] * warned
