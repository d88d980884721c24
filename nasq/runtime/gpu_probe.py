"""Tell a worker whether a framework can compute on the one visible GPU.

The worker passes this source to `python -c`, so it must run on Python 3.6. The arguments are the framework's
module, and `look` to only ask whether it finds the GPU, which takes none of the GPU's memory. It prints one
line of JSON: the cause of a failure, or null if the framework works or is absent.
"""

import importlib.util
import json
import sys
import traceback
from importlib import import_module
from pathlib import Path


def _no_gpu(has_cuda: bool) -> RuntimeError:
    if has_cuda:
        return RuntimeError("it finds no GPU")
    return RuntimeError("it is built without CUDA")


def tensorflow(compute: bool) -> None:
    tf = import_module("tensorflow")
    if not tf.config.list_physical_devices("GPU"):
        raise _no_gpu(has_cuda=tf.test.is_built_with_cuda())
    if not compute:
        return
    tf.config.set_soft_device_placement(False)
    # Each step uses code of another origin, and any of them may lack this GPU.
    with tf.device("/GPU:0"):
        image = tf.cast(tf.ones((1, 8, 8, 2), "float64"), "float32")
        image = tf.multiply(image, image)  # TensorFlow's generated kernels, like the cast
        tf.nn.conv2d(image, tf.ones((3, 3, 2, 2)), 1, "VALID").numpy()  # cuDNN
        if tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 16):  # whose Keras 3 compiles with XLA
            tf.function(lambda x: tf.exp(x) + x, jit_compile=True, autograph=False)(image).numpy()


def torch(compute: bool) -> None:
    library = import_module("torch")
    if not compute:
        if not library.cuda.is_available():
            raise _no_gpu(has_cuda=bool(library.version.cuda))
        return
    image, kernel = (library.ones(shape, device="cuda") for shape in ((1, 2, 8, 8), (2, 2, 3, 3)))
    library.nn.functional.conv2d(image, kernel).sum().item()


def jax(compute: bool) -> None:
    if compute:  # JAX takes memory as soon as it looks for devices
        import_module("jax").devices("gpu")


def horovod(compute: bool) -> None:
    spec = importlib.util.find_spec("horovod")
    for framework in (tensorflow, torch):
        if spec and spec.origin and any(Path(spec.origin).parent.glob(framework.__name__ + "/mpi_lib*.so")):
            framework(compute)


def chainer(compute: bool) -> None:
    import_module("chainer.backends.cuda").check_cuda_available()


def cntk(compute: bool) -> None:
    import_module("cntk").device.gpu(0)


def caffe(compute: bool) -> None:
    if compute:
        import_module("caffe").set_device(0)  # a build for CPUs ends the process, and says why


def caffe2(compute: bool) -> None:
    if not import_module("caffe2.python.workspace").NumGpuDevices():
        raise RuntimeError("it finds no GPU")


CHECKS = {check.__name__: check for check in (tensorflow, torch, jax, horovod, chainer, cntk, caffe, caffe2)}


def cause_of_failure(module: str, compute: bool) -> "str | None":
    """Test a framework on the GPU. Return why it failed, or None if it works or cannot be tested."""
    if module not in CHECKS or importlib.util.find_spec(module) is None:
        return None
    try:
        CHECKS[module](compute)
    except Exception as error:
        traceback.print_exc()  # in which the worker looks for a lack of memory
        return " ".join(str(error).split())[:300] or type(error).__name__
    return None


if __name__ == "__main__":
    print("\n" + json.dumps(cause_of_failure(sys.argv[1], "look" not in sys.argv[2:])))
