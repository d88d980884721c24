"""Tells a worker what a tool's interpreter has. It is passed to `python -c`, and must run on Python 3.6."""

import contextlib
import importlib
import importlib.util
import json
import sys
from pathlib import Path


def horovod_has_gloo() -> bool:
    """Asking Horovod would load TensorFlow. Only a build with Gloo holds the name of this variable."""
    spec = importlib.util.find_spec("horovod")
    libraries = Path(spec.origin).parent.glob("*/mpi_lib*.so") if spec and spec.origin else ()
    return any(b"HOROVOD_GLOO_RENDEZVOUS_ADDR" in library.read_bytes() for library in libraries)


def mpi4py_library() -> str:
    importlib.import_module("mpi4py").rc.initialize = False
    vendor = str(importlib.import_module("mpi4py.MPI").get_vendor()[0])
    return vendor.lower().replace(" ", "")


def answer(modules: "list[str]", how: str, transports: "list[str]") -> "dict[str, object]":
    for module in modules:
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            return {"error": f"cannot import {module}", "missing": True}
    found: dict[str, object] = {"gloo": "gloo" in transports and horovod_has_gloo()}
    if "mpi" in transports:
        with contextlib.suppress(Exception):  # a program may use MPI without it
            found["mpi4py"] = mpi4py_library()
    for module in modules if how == "import" else ():
        try:
            importlib.import_module(module)
        except Exception as error:
            return {"error": f"cannot import {module}: {' '.join(str(error).split())[:300]}"}
    return found


if __name__ == "__main__":
    print("\n" + json.dumps(answer(**json.loads(sys.argv[1]))))
