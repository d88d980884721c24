"""Import and call the user's training function, for a job that names a function and not a command."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from importlib import import_module
from typing import Any

from nasq.runtime.signals import SignalWatch
from nasq.runtime.trial import ERROR, Rejected, Trial, current_trial
from nasq.runtime.values import as_number


def call(target: str) -> int:
    """Call the function `target`, given as `MODULE:NAME`, with the current trial. Return the exit status."""
    trial = current_trial()
    module, _, name = target.partition(":")
    sys.argv = [target]  # for code that parses arguments as it is imported
    os.environ["NASQ_FUNCTION"] = target
    signals = SignalWatch()
    try:
        function: Any = reduce(getattr, name.split("."), import_module(module))
        if "NASQ_OPTUNA" in os.environ:
            from nasq.runtime.optuna_trial import call_objective

            call_objective(function, trial)
        else:
            _report_result(trial, function(trial))
    except Exception as error:
        traceback.print_exc()
        with suppress(OSError):  # on a full disk, the traceback above must stay the end of the log
            trial._write({ERROR: _error_summary(error)})
        debug_if_wanted()
        return _fail(1)
    except SystemExit as end:
        if not end.code:
            signals.confirm_if_unsignalled()
            if not isinstance(end, Rejected):
                raise
        return _fail(exit_status(end))
    signals.confirm_if_unsignalled()
    return 0


def exit_status(end: SystemExit) -> int:
    """Return the status with which Python would exit, and print the message that it would print."""
    if end.code is None or isinstance(end.code, int):
        return end.code or 0
    print(end.code, file=sys.stderr)
    return 1


def debug_if_wanted() -> None:
    """Under `nasq rerun --pdb`, open the debugger on the exception that is being handled."""
    if "NASQ_PDB" in os.environ:
        import pdb

        pdb.post_mortem()


def _report_result(trial: Trial, result: Any) -> None:
    """Record what a function has returned: metrics by name, or the value of the job's metric."""
    if isinstance(result, (list, tuple)) and len(result) == 1 and not hasattr(result, "_asdict"):
        [result] = result  # as from Lightning's `validate`
    metrics = _by_name(result)
    if metrics is not None:
        trial._report_final(metrics)
    elif result is not None and trial.stage == "measure":  # a number would pass for the job's metric
        raise TypeError(f"a measure function must return a dict, such as {{'latency_ms': {result!r:.40}}}")
    elif result is not None and (_could_be_score(result) or not trial._has_reported_metric):
        trial._report_final({trial._metric: result})


def _by_name(result: Any) -> Mapping[str, Any] | None:
    """Return the fields of a dict, a named tuple, a data class or a pandas series, or None for all else."""
    if isinstance(result, Mapping):
        return result
    if hasattr(result, "__dataclass_fields__"):
        return {name: getattr(result, name) for name in result.__dataclass_fields__}
    if hasattr(result, "_asdict"):
        return dict(result._asdict())
    if type(result).__name__ == "Series" and len(result) > 1:
        return dict(result)
    return None


def _could_be_score(result: Any) -> bool:
    """Whether a result may be meant as the trial's value, unlike a model or Keras's `History`."""
    return as_number(result) is not None or isinstance(result, (str, list, tuple)) or hasattr(result, "shape")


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
