"""A stand-in for the NVIDIA driver, which the real pynvml loads. `nvidia.c` has its format."""

import shutil
import subprocess

import pytest

from tests.harness import ROOT

T4 = "0 G 15360 GPU-aaaa Tesla T4"
H200 = "0 G 143771 GPU-bbbb NVIDIA H200"
LOST = "15 G 0 none none"
NOT_LOADED, MISMATCH, CUDA_UNKNOWN = 9, 18, 999


class Driver:
    def __init__(self, folder, library):
        self.folder, self._state = folder, folder / "driver.txt"
        (folder / "libnvidia-ml.so.1").symlink_to(library)
        self._library = library
        self.env = {
            "LD_LIBRARY_PATH": str(folder),
            "TEST_DRIVER": str(self._state),
            "CUDA_VISIBLE_DEVICES": None,
        }

    def has(self, *devices, nvml=0, cuda=None):
        """Without `cuda`, there is no libcuda.so.1, which real frameworks would take for the driver's."""
        if cuda is not None and not (self.folder / "libcuda.so.1").exists():
            (self.folder / "libcuda.so.1").symlink_to(self._library)
        (draft := self.folder / "draft").write_text("\n".join([f"{nvml} {cuda or 0}", *devices, ""]))
        draft.replace(self._state)
        return self.env


def compile_library(path):
    compiler = shutil.which("cc") or pytest.skip("the driver's stand-in needs a C compiler")
    subprocess.run([compiler, "-shared", "-fPIC", "-o", path, ROOT / "tests/support/nvidia.c"], check=True)
    return path
