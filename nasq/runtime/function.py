"""Import and call the user's training function, for a job that names a function and not a command."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Mapping
from functools import reduce
from importlib import import_module
from typing import Any

from nasq.runtime.trial import ERROR, Rejected, as_numbers, current_trial


def call(target: str, metric: str) -> int:
    """Call the function `target`, given as `MODULE:NAME`, with the current trial. Return the exit status.

    The function may return final metrics: a mapping, or one number, which is the value of `metric`.
    A measure trial's number would be mistaken for that metric, so it is refused.
    """
    trial = current_trial()
    module, _, name = target.partition(":")
    sys.argv = [target]  # for code that parses arguments as it is imported
    try:
        function: Any = reduce(getattr, name.split("."), import_module(module))
        result = function(trial)
        if trial.stage == "measure" and not isinstance(result, (Mapping, type(None))):
            raise TypeError(
                f"a measure function must return a dict, such as {{'latency_ms': {result!r:.40}}}"
            )
        if result is not None:
            metrics = dict(result) if isinstance(result, Mapping) else {metric: result}
            trial._write({**as_numbers(metrics), "step": None})
    except Exception as error:
        traceback.print_exc()
        trial._write({ERROR: _error_summary(error)})
        return _fail(1)
    except SystemExit as end:
        if not end.code and not isinstance(end, Rejected):
            raise
        if isinstance(end.code, int):
            return _fail(end.code)
        print(end.code, file=sys.stderr)
        return _fail(1)
    return 0


def _fail(status: int) -> int:
    """Return `status`, or exit with it at once if this process is one of several ranks of a trial.

    A failed rank must skip the exit handlers, in which a library such as MPI would wait for the other ranks.
    """
    if current_trial().world_size > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status


def _error_summary(error: Exception) -> str:
    """Describe an exception, with the last line of the user's own code in its traceback."""
    text = "".join(traceback.format_exception_only(type(error), error)).strip()
    folder = sys.path[0] + "/"
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
    if not own:
        return text
    return f"{text[:1000]} (at {own[-1].filename[len(folder) :]}:{own[-1].lineno}, in {own[-1].name})"
