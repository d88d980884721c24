"""Makes an uncaught exception end a rank of a gang at once. It must run on Python 3.6.

Python imports this as it starts, since the worker puts its folder on PYTHONPATH. At a normal exit, MPI
and others wait for the rest of the ranks, which are themselves waiting for this one.
"""

import contextlib
import os
import sys
from typing import Any


def _load_the_one_that_this_hides() -> None:
    this = sys.modules.pop(__name__)
    here = os.path.dirname(__file__)  # noqa: PTH120  pathlib would slow every start
    sys.path[:] = [folder for folder in sys.path if folder != here]
    try:
        with contextlib.suppress(ImportError):
            __import__(__name__)
    finally:
        sys.modules.setdefault(__name__, this)
        sys.path.append(here)


def _print_and_exit(*error: Any) -> None:
    try:
        _print(*error)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(1)


if __name__ == "sitecustomize":
    _load_the_one_that_this_hides()
    _print, sys.excepthook = sys.excepthook, _print_and_exit
