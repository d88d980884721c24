"""Tell a worker whether a framework can compute on the one visible GPU.

The worker passes this source to `python -c`, with the framework's module as the argument, so it must run on
Python 3.6. It prints one line of JSON: the cause of a failure, or null if the framework works or is absent.
"""

import importlib.util
import json
import re
import sys
from importlib import import_module
from pathlib import Path

# These errors mean that another program fills or owns the GPU for now. The framework did reach the GPU,
# so they do not count as failures.
BUSY = (
    r"out.of.memory|ResourceExhausted|RESOURCE_EXHAUSTED|ALLOC_FAILED|busy or unavailable|DEVICE_UNAVAILABLE"
)


def tensorflow() -> None:
    tf = import_module("tensorflow")
    if not tf.config.list_physical_devices("GPU"):
        raise RuntimeError("it finds no GPU" if tf.test.is_built_with_cuda() else "it is built without CUDA")
    tf.config.set_soft_device_placement(False)
    with tf.device("/GPU:0"):  # a convolution needs cuDNN, which supports fewer GPUs than CUDA does
        tf.nn.conv2d(tf.ones((1, 8, 8, 2)), tf.ones((3, 3, 2, 2)), 1, "VALID").numpy()


def torch() -> None:
    library = import_module("torch")
    image, kernel = (library.ones(shape, device="cuda") for shape in ((1, 2, 8, 8), (2, 2, 3, 3)))
    library.nn.functional.conv2d(image, kernel).sum().item()


def jax() -> None:
    import_module("jax").devices("gpu")


def horovod() -> None:
    spec = importlib.util.find_spec("horovod")
    for framework in (tensorflow, torch):
        if spec and spec.origin and any(Path(spec.origin).parent.glob(framework.__name__ + "/mpi_lib*.so")):
            framework()


def chainer() -> None:
    import_module("chainer.backends.cuda").check_cuda_available()


def cntk() -> None:
    import_module("cntk").device.gpu(0)


def caffe() -> None:
    import_module("caffe").set_device(0)  # a build for CPUs ends the process, and says why


def caffe2() -> None:
    if not import_module("caffe2.python.workspace").NumGpuDevices():
        raise RuntimeError("it finds no GPU")


CHECKS = {check.__name__: check for check in (tensorflow, torch, jax, horovod, chainer, cntk, caffe, caffe2)}


def cause_of_failure(module: str) -> "str | None":
    """Test a framework on the GPU. Return why it failed, or None if it works or cannot be tested."""
    if module not in CHECKS or importlib.util.find_spec(module) is None:
        return None
    try:
        CHECKS[module]()
    except Exception as error:
        if not re.search(BUSY, f"{type(error).__name__} {error}", re.IGNORECASE):
            return " ".join(str(error).split())[:300] or type(error).__name__
    return None


if __name__ == "__main__":
    print("\n" + json.dumps(cause_of_failure(sys.argv[1])))
