"""Tell a worker which libraries are installed in the Python interpreter that will run its trials.

The worker passes this source to `python -c`, so it must run on Python 3.6. It prints one line of JSON.
"""

import contextlib
import importlib
import importlib.util
import json
import sys
from pathlib import Path


def horovod_has_gloo() -> bool:
    """Return whether Horovod was built with Gloo.

    Asking Horovod would load TensorFlow. So this searches Horovod's shared libraries for the name of an
    environment variable that only a build with Gloo contains.
    """
    spec = importlib.util.find_spec("horovod")
    if not spec or not spec.origin:
        return False
    libraries = Path(spec.origin).parent.glob("*/mpi_lib*.so")
    return any(b"HOROVOD_GLOO_RENDEZVOUS_ADDR" in library.read_bytes() for library in libraries)


def mpi4py_library() -> str:
    """Return the name of the MPI library that mpi4py uses, without initialising MPI."""
    importlib.import_module("mpi4py").rc.initialize = False
    vendor = str(importlib.import_module("mpi4py.MPI").get_vendor()[0])
    return vendor.lower().replace(" ", "")


def answer(modules: "list[str]", how: str, transports: "list[str]") -> "dict[str, object]":
    """Check that `modules` are installed, and also import them if `how` is "import".

    If that fails, return a dict with the key "error". Otherwise the dict describes the communication
    libraries named in `transports`: whether Horovod has Gloo, and which MPI library mpi4py uses.
    """
    for module in modules:
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            return {"error": f"cannot import {module}", "missing": True}
    found: dict[str, object] = {"gloo": "gloo" in transports and horovod_has_gloo()}
    if "mpi" in transports:
        with contextlib.suppress(Exception):  # a program may use MPI without mpi4py
            found["mpi4py"] = mpi4py_library()
    if how != "import":
        return found
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            return {"error": f"cannot import {module}: {' '.join(str(error).split())[:300]}"}
    return found


if __name__ == "__main__":
    print("\n" + json.dumps(answer(**json.loads(sys.argv[1]))))
