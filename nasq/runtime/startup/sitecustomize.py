"""Prepare the interpreter of a distributed or a `pytorch` trial. This must run on Python 3.6.

Python imports this module at start-up, because the worker puts its folder on PYTHONPATH. It makes an uncaught
exception end a rank at once. In a normal exit, MPI and similar libraries wait for the other ranks, which are
themselves waiting for the failed rank.
"""

import contextlib
import os
import sys
from typing import Any


def _import_shadowed_sitecustomize() -> None:
    """Import the environment's own `sitecustomize`, if it has one, since this module hides it."""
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
        _original_excepthook(*error)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(1)


if __name__ == "sitecustomize":
    _import_shadowed_sitecustomize()
    _original_excepthook = sys.excepthook
    if os.environ.get("NASQ_WORLD_SIZE", "1") != "1":
        sys.excepthook = _print_and_exit
    if "NASQ_TORCH_RANKS" in os.environ:
        sys.meta_path.insert(0, __import__("nasq_lightning").Finder())
