"""Recognize a trial that ran out of GPU memory from its error, and decide what it gets next."""

import re

from nasq.policies.retry import Escalation
from nasq.spec.resources import ResourceRequest

_MESSAGES = re.compile(
    "|".join(
        [
            r"CUDA out of memory|OutOfMemoryError: Allocation on device",  # PyTorch's two allocators
            # PyTorch, NCCL, CNTK and ONNX Runtime
            r"(CUDA|Cuda) (driver error|error|failure)( 2)?:? '?out of memory",
            r"Failed to CUDA (calloc|calloc async|malloc) \d+ bytes",  # NCCL
            r"Triton Error \[CUDA\]: out of memory",
            r"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation",  # the driver and the runtime
            r"(CUBLAS|CUDNN|CUSPARSE|CUSOLVER)_STATUS_ALLOC_FAILED|CUFFT_ALLOC_FAILED",
            r"CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
            r"OOM when allocating|Dst tensor is not initialized",  # TensorFlow
            r"ResourceExhaustedError(?s:.*)([Oo]ut of memory|[Ff]ailed to allocate)",  # its other operations
            r"CUDA runtime implicit initialization on GPU:\d+ failed\. Status: out of memory",
            r"RESOURCE_EXHAUSTED(?s:.*)([Oo]ut of memory|[Ff]ailed to allocate)",  # JAX and XLA
            r"Out of memory allocating [\d,]+ bytes",  # CuPy, and so Chainer
            r"error == cudaSuccess( \(2 vs\. 0\)|\. 2 vs 0)",  # Caffe and Caffe2
        ]
    )
)
_LIBRARY_DID_NOT_START = re.compile(
    r"CUBLAS_STATUS_NOT_INITIALIZED|CUDNN_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR)|unable to find an engine"
    r"|Unable to find a valid cuDNN algorithm|DNN library (initialization failed|is not found)"
    r"|no supported devices found for platform CUDA"
    r"|NVML_SUCCESS == r INTERNAL ASSERT FAILED"  # PyTorch's allocator, on a MIG instance or a Jetson
)
"""What frameworks say when a GPU is too full for their libraries, but also when those are badly installed."""
_MAIN_MEMORY = re.compile(r"OOM when allocating .*device:CPU:\d")
"""TensorFlow has one error for both kinds of memory."""
_TRACEBACK = r"(?:Traceback .*\n)?(?:[ \t].*\n)*.*\n?"
_CHAINED = r"\n(?:During handling of the above|The above exception was).*\n\n"
_SURVIVED = re.compile(rf"^Exception (?:ignored|in thread) .*\n{_TRACEBACK}(?:{_CHAINED}{_TRACEBACK})*", re.M)
"""An exception in a destructor, an exit handler or a thread, which does not end the process."""
_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: )?[\w.]*(?:Error|Exception)\b", re.MULTILINE)
_WRAPPERS = ("CalledProcessError", "ChildFailedError", "ProcessRaisedException", "ProcessExitedException")
"""Exceptions that only say that another process failed."""
_WARNING = re.compile(r"^(?:[IW]\d{4} |\S+ \S+ [IW] |\[W).*", re.MULTILINE)
"""The lines in which TensorFlow, XLA and PyTorch log allocations that they can do without."""
_LAST_LINES = 40


def out_of_memory_error(output: str, *, is_crowded: bool) -> str | None:
    """Return the line of a failed trial's `output` that says that it ran out of GPU memory, or None.

    Only the error that ended the trial counts: the last exception, or without one, the last lines. If its
    GPU `is_crowded`, as by other processes, a CUDA library that did not start counts too.
    """
    error = _last_exception(_SURVIVED.sub("", output)) or _last_exception(output)
    error = _WARNING.sub("", error or "\n".join(output.splitlines()[-_LAST_LINES:]))
    if _MAIN_MEMORY.search(error):
        return None
    found = _MESSAGES.search(error)
    if not found and is_crowded:
        found = _LIBRARY_DID_NOT_START.search(error)
    if not found:
        return None
    line_start = error.rfind("\n", 0, found.end()) + 1
    return error[line_start:].partition("\n")[0].strip()


def _last_exception(output: str) -> str:
    """Return the output from its last exception on, or nothing if it has none."""
    starts = [found.start() for found in _EXCEPTION.finditer(output) if not found[0].endswith(_WRAPPERS)]
    if not starts:
        return ""
    return output[starts[-1] :]


def escalate(
    request: ResourceRequest, *, most_gpus: float, had: int, largest: int, was_on_largest: bool
) -> Escalation | None:
    """Decide what a trial gets after it has run out of memory. None means that it is infeasible.

    `most_gpus` is the largest part of a GPU that each replica can get, which is 1 unless a gang has more
    replicas than there are GPUs. `had` is the least memory that other programs left it on any of its GPUs,
    and `largest` the least that counts as one of the fleet's largest GPUs for it. Either is 0 if it is not
    known. `was_on_largest` says that it had been sent to such a GPU already, which another program must then
    have taken from it.
    """
    if request.shares_gpu:  # it may only have been a neighbour's victim
        if most_gpus > request.gpus:
            return Escalation(request.model_copy(update={"gpus": most_gpus}))
        return None
    if had < largest:
        return Escalation(request, needs_largest_gpu=True, charged=was_on_largest)
    return None
