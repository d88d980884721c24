"""The pure rules of GPU memory: amounts, errors, what follows them, foreign use and the advice to pack."""

import pytest

from nasq.policies.foreign_memory import Foreign, estimate
from nasq.policies.out_of_memory import escalate, out_of_memory_error
from nasq.policies.packing import StagePeak, better_packing
from nasq.spec.memory import GB, MB, parse_memory
from nasq.spec.resources import ResourceRequest

TRACEBACK = (
    'epoch 1\nTraceback (most recent call last):\n  File "train.py", line 3, in <module>\n    step()\n'
)
OUT_OF_MEMORY = [
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 GiB. GPU 0 has a total capacity of",
    "[rank1]: torch.AcceleratorError: CUDA error: out of memory\nCompile with `TORCH_USE_CUDA_DSA` to enable",
    "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "torch.distributed.DistBackendError: NCCL error \nLast error:\nCuda failure 2 'out of memory'",
    "errors_impl.ResourceExhaustedError: Graph execution error:\n\nDetected at node"
    " conv\nOOM when allocating tensor with shape[128,64,224,224] and type float",
    "errors_impl.ResourceExhaustedError: failed to allocate memory [Op:AddV2]",
    "errors_impl.InternalError: Failed copying input tensor from CPU:0 to GPU:0 in "
    "order to run _EagerConst: Dst tensor is not initialized.",
    "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8192 bytes.",
    "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8,000 bytes (allocated so far: 0 bytes).",
    "RuntimeError: [enforce fail at context_gpu.cu:415] error == cudaSuccess. 2 vs 0. out of memory",
    "torch.distributed.DistBackendError: NCCL error \nLast error:\nFailed to CUDA calloc 6291456 bytes",
    "torch.distributed.DistBackendError: NCCL error \nLast error:\nFailed to CUDA calloc async 608 bytes",
    "torch.distributed.DistBackendError: NCCL error \nLast error:\nFailed to CUDA malloc 4096 bytes",
    "RuntimeError: Triton Error [CUDA]: out of memory",
    "RuntimeError: CUDA driver error: out of memory",
    "torch.OutOfMemoryError: Allocation on device ",
    "torch.OutOfMemoryError: Allocation on device 0 would exceed allowed memory. (out of memory)",
]


@pytest.mark.parametrize("error", OUT_OF_MEMORY, ids=range(len(OUT_OF_MEMORY)))
def test_each_frameworks_error_is_recognized_but_not_once_the_trial_has_gone_on(error):
    assert out_of_memory_error(TRACEBACK + error, is_crowded=False) in map(str.strip, error.splitlines())
    wrapped = (
        f"{TRACEBACK}{error}\n{TRACEBACK}subprocess.CalledProcessError: returned non-zero exit status 1."
    )
    assert out_of_memory_error(wrapped, is_crowded=False)
    assert not out_of_memory_error(f"{TRACEBACK}{error}\n{TRACEBACK}KeyError: 'lr'", is_crowded=True)


AT_EXIT = [
    "Exception ignored in: <function ResourceTracker.__del__ at 0x7f>\nTraceback (most recent call last):\n"
    '  File "resource_tracker.py", line 80, in __del__\nAttributeError: no attribute _recursion_count',
    "Exception ignored in atexit callback: <function close at 0x7f>\nOSError: [Errno 9] Bad file descriptor",
    'Exception in thread Thread-1 (_pin_memory_loop):\nTraceback (most recent call last):\n  File "a.py"\n'
    "EOFError\n\nDuring handling of the above exception, another exception occurred:\n\n"
    'Traceback (most recent call last):\n  File "b.py"\nConnectionResetError: [Errno 104] reset by peer',
]


@pytest.mark.parametrize("noise", AT_EXIT, ids=["destructor", "exit handler", "thread"])
def test_an_exception_that_did_not_end_the_trial_hides_nothing(noise):
    error = "torch.OutOfMemoryError: CUDA out of memory."
    assert out_of_memory_error(f"{TRACEBACK}{error}\n{noise}\n{noise}\n", is_crowded=False) == error
    assert out_of_memory_error(f"{noise}\n{TRACEBACK}{error}\n", is_crowded=False) == error
    assert not out_of_memory_error(f"{TRACEBACK}{error}\n{noise}\n{TRACEBACK}KeyError: 1", is_crowded=False)


@pytest.mark.parametrize(
    ("output", "alone", "crowded"),
    [
        (
            'RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at "CUDACachingAllocator.cpp":9',
            False,
            True,
        ),
        (
            "errors_impl.ResourceExhaustedError: OOM when allocating tensor with shape[9] and type float on "
            "/job:localhost/replica:0/task:0/device:CPU:0 by allocator mklcpu [Op:Fill]",
            False,
            False,
        ),
        (f"Exception in thread Thread-2:\n{TRACEBACK}RuntimeError: CUDA out of memory.", True, True),
        (
            "F0412 syncedmem.cpp:71] Check failed: error == cudaSuccess (2 vs. 0)  out of memory\n***",
            True,
            True,
        ),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED", False, True),
        (
            "W0000 00:00:17 cuda_executor.cc:52] failed to allocate: CUDA_ERROR_OUT_OF_MEMORY\nAborted",
            False,
            False,
        ),
        ("MemoryError: Unable to allocate 74.5 GiB for an array", False, False),
        (
            "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes",
            False,
            False,
        ),
    ],
)
def test_only_an_error_that_ended_the_trial_and_is_about_the_gpu_counts(output, alone, crowded):
    assert [bool(out_of_memory_error(output, is_crowded=each)) for each in (False, True)] == [alone, crowded]


def test_a_trial_gets_a_gpu_to_itself_and_then_the_largest_and_is_then_infeasible():
    share = ResourceRequest(gpu_memory="6GB")
    whole = escalate(share, most_gpus=1, had=80, largest=76, was_on_largest=False).resources
    assert (whole.gpus, whole.gpu_memory) == (1, 6 * GB)
    assert escalate(whole, most_gpus=1, had=24, largest=76, was_on_largest=False) == (whole, True, False)
    assert escalate(whole, most_gpus=1, had=24, largest=76, was_on_largest=True).charged
    assert escalate(whole, most_gpus=1, had=79, largest=76, was_on_largest=False) is None
    assert escalate(whole, most_gpus=1, had=0, largest=0, was_on_largest=False) is None


@pytest.mark.parametrize(
    ("idle", "used", "booked", "identified", "expected"),
    [(0, 3, 0, 0, 3), (3, 5, 6, 0, 3), (3, 1, 6, 0, 1), (0, 10, 6, 0, 4), (0, 5, 6, 2, 2), (0, 5, 6, 0, 0)],
)
def test_foreign_memory_is_the_most_that_any_evidence_shows(idle, used, booked, identified, expected):
    found = estimate(Foreign(0, idle * GB), used=used * GB, booked=booked * GB, identified=identified * GB)
    assert found.held == expected * GB


def test_packing_is_advised_only_on_enough_peaks_and_if_it_at_least_doubles_the_trials():
    peak = StagePeak(trials=3, memory=4 * GB, capacity=24 * GB)
    assert better_packing(ResourceRequest(gpus=1), peak) == (5, 4)
    assert better_packing(ResourceRequest(gpu_memory="12GB"), peak) == (5, 4)
    assert not better_packing(ResourceRequest(gpu_memory="8GB"), peak)
    assert not better_packing(ResourceRequest(gpus=1), peak._replace(trials=2))


def test_an_amount_of_memory_is_read_as_people_write_it_and_needs_a_unit():
    assert {parse_memory(text) for text in ("6GB", "6 gb", " 6GiB", "6G", "6Gi", "6144MB", "6.0 GB")} == {
        6 * GB
    }
    assert parse_memory(".5GB") == 512 * MB
    for text, cause in [
        (6, "no unit"),
        ("6.5", "no unit"),
        ("1,5GB", "not an amount"),
        ("0GB", "not between"),
    ]:
        with pytest.raises(ValueError, match=cause):
            parse_memory(text)
