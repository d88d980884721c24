"""Run a Python script or module in this process, as the interpreter would run it.

`python -m nasq.runtime.script SCRIPT ...` or `... -m MODULE ...` does so for `nasq rerun --pdb`.
"""

from __future__ import annotations

import builtins
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from nasq.runtime.function import debug_if_wanted, exit_status

_replaced_main_modules: list[ModuleType] = []
"""A reference that keeps them alive, since their functions are still running."""


def python_arguments(command: list[str]) -> list[str] | None:
    """Return the script or the `-m MODULE` of a Python command with its arguments, or None if it has neither.

    The option `-u` is dropped, since trials run unbuffered anyway. Any other option gives None.
    """
    if command[1:2] == ["-u"]:
        arguments = command[2:]
    else:
        arguments = command[1:]
    is_module = len(arguments) > 1 and arguments[0] == "-m"
    is_script = bool(arguments) and arguments[0].endswith(".py") and not arguments[0].startswith("-")
    if is_module or is_script:
        return arguments
    return None


def new_main_module() -> ModuleType:
    """Replace the module `__main__` with an empty one, and return that."""
    _replaced_main_modules.append(sys.modules["__main__"])
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    return main


def run_script(arguments: list[str]) -> int:
    """Run `python ARGUMENTS`, given as by `python_arguments`, and return the exit status."""
    main = new_main_module()
    try:
        if arguments[0] == "-m":
            sys.argv = ["-m", *arguments[2:]]
            runpy._run_module_as_main(arguments[1])  # type: ignore[attr-defined]  # what `python -m` calls
        else:
            path = Path(arguments[0]).absolute()
            sys.argv, sys.path[0] = list(arguments), str(path.resolve().parent)
            loader = SourceFileLoader("__main__", str(path))
            vars(main).update(__file__=str(path), __loader__=loader, __cached__=None)
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(main))
    except SystemExit as end:
        return exit_status(end)
    except BaseException as error:
        own_frames: Any = error.__traceback__
        sys.excepthook(type(error), error.with_traceback(own_frames.tb_next), own_frames.tb_next)
        debug_if_wanted()
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(run_script(sys.argv[1:]))
