"""Tell a worker which libraries a tool's interpreter has.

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

    Asking Horovod would load TensorFlow, so this looks for a variable's name that only such a build contains.
    """
    spec = importlib.util.find_spec("horovod")
    libraries = Path(spec.origin).parent.glob("*/mpi_lib*.so") if spec and spec.origin else ()
    return any(b"HOROVOD_GLOO_RENDEZVOUS_ADDR" in library.read_bytes() for library in libraries)


def mpi4py_library() -> str:
    """Return the name of the MPI library that mpi4py uses, without initialising MPI."""
    importlib.import_module("mpi4py").rc.initialize = False
    vendor = str(importlib.import_module("mpi4py.MPI").get_vendor()[0])
    return vendor.lower().replace(" ", "")


def answer(modules: "list[str]", how: str, transports: "list[str]") -> "dict[str, object]":
    """Check that `modules` exist, and import them if `how` is "import".

    Return an error, or what the interpreter has for the `transports` of a gang.
    """
    for module in modules:
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            return {"error": f"cannot import {module}", "missing": True}
    found: dict[str, object] = {"gloo": "gloo" in transports and horovod_has_gloo()}
    if "mpi" in transports:
        with contextlib.suppress(Exception):  # a program may use MPI without mpi4py
            found["mpi4py"] = mpi4py_library()
    for module in modules if how == "import" else ():
        try:
            importlib.import_module(module)
        except Exception as error:
            return {"error": f"cannot import {module}: {' '.join(str(error).split())[:300]}"}
    return found


if __name__ == "__main__":
    print("\n" + json.dumps(answer(**json.loads(sys.argv[1]))))
