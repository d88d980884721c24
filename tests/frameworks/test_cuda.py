"""The GPU recipe's CUDA libraries. These tests need no GPU and no driver."""

import os
import subprocess

from tests.harness import tool_python

# TensorFlow makes this call before it registers any GPU, and on an error goes on with the CPU alone.
LOAD = """
import ctypes, pathlib, tensorflow
framework = ctypes.CDLL(str(pathlib.Path(tensorflow.__file__).with_name("libtensorflow_framework.so.2")))
status = ctypes.c_uint64()  # an absl::Status, in which 1 means OK
framework._ZN3tsl8internal9DsoLoader26MaybeTryDlopenGPULibrariesEv(ctypes.byref(status))
print(status.value == 1, *{line.split()[-1] for line in open("/proc/self/maps") if "/nvidia/" in line})
"""


def run(code):
    env = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    return subprocess.check_output([tool_python("tensorflow-gpu"), "-c", code], env=env, text=True).split()


def test_tensorflow_loads_every_cuda_library_from_its_own_environment():
    succeeded, *files = run(LOAD)
    loaded = {file.rpartition("/lib")[2].partition(".")[0] for file in files}
    assert loaded >= {"cudart", "cublas", "cublasLt", "cufft", "cusolver", "cusparse", "cudnn"}
    assert succeeded == "True"


def test_cudnn_is_one_that_still_runs_on_a_v100():
    [version] = run("from importlib.metadata import version; print(version('nvidia-cudnn-cu12'))")
    assert (9, 3) <= tuple(map(int, version.split(".")[:2])) < (9, 11)
