"""A function trial in a fork of a template, made as like a cold start as it can be."""

from __future__ import annotations

import atexit
import builtins
import ctypes
import gc
import io
import os
import sys
import traceback
import weakref
from contextlib import suppress
from itertools import islice
from typing import Any, NoReturn

from nasq.runtime.function import call

_flush_c_streams = ctypes.CDLL(None).fflush
_ONE_IMPORT = ("tensorflow", "keras")
"""Each imports the other."""


class Heritage:
    """Made in the template once it has imported `preloaded`. `pristine` is its environment before that."""

    def __init__(self, pristine: dict[str, str], preloaded: list[str], descriptors: list[int]) -> None:
        self._pristine = pristine
        self._preloaded = {name.partition(".")[0] for name in preloaded}
        self._modules = len(sys.modules)
        self._streams = _streams()
        _flush(self._streams)  # or each trial would write what they hold
        self._offsets = {}
        for file in set(descriptors) - {0, 1, 2}:
            with suppress(OSError):
                self._offsets[file] = os.lseek(file, 0, os.SEEK_CUR)

    def run(self, command: list[str], cwd: str, variables: dict[str, str]) -> NoReturn:
        """In the child. `command` is the cold start's, and ends with the function and the metric."""
        status = 1
        try:
            os.chdir(cwd)
            os.environ.update(variables)
            self._come_of_age()
            if self._preloaded:
                self._heed_late_settings(command, cwd, {**self._pristine, **variables})
            try:
                status = call(*command[-2:])
            except SystemExit:  # `call` lets only a success through
                status = 0
            except BaseException:
                traceback.print_exc()
            self._wind_up(cwd)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status & 255)

    def _come_of_age(self) -> None:
        for file, offset in self._offsets.items():  # the last trial shared them
            os.lseek(file, offset, os.SEEK_SET)
        for module in ("numpy.random", "torch"):  # `random` sees to itself
            if module in sys.modules:
                sys.modules[module].seed()
        # The template's exit handlers could remove what later trials need. The standard library's stay.
        atexit._clear()
        finalize: Any = weakref.finalize
        for inherited in finalize._registry.values():
            inherited.atexit = False
        finalize._registered_with_atexit = False
        for module, handler in (("logging", "shutdown"), ("multiprocessing.util", "_exit_function")):
            if module in sys.modules:
                atexit.register(getattr(sys.modules[module], handler))

    def _heed_late_settings(self, command: list[str], cwd: str, env: dict[str, str]) -> None:
        """Code that sets a variable and then imports a preloaded library means it for that import."""
        environ, usual_import = type(os.environ), builtins.__import__
        usual_set, changed = environ.__setitem__, []

        def noting_set(target: Any, name: str, value: str) -> None:
            caller = sys._getframe(1)
            while caller.f_back and caller.f_globals.get("__name__") in ("os", "collections.abc"):
                caller = caller.f_back
            file = caller.f_code.co_filename
            if file.startswith(cwd + os.sep) and env.get(name) != value:
                changed.append(f"{file[len(cwd) + 1 :]} sets {name}")
            usual_set(target, name, value)

        def noting_import(name: str, *more: Any, **named: Any) -> Any:
            if (library := name.partition(".")[0]) in waiting:
                if changed:
                    cause = f"{changed[0]} before it imports {library}"
                    print(f"nasq: cold start, since {cause}; set that in the job's env instead", flush=True)
                    os.chdir(cwd)
                    os.execve(command[0], command, env)
                waiting.difference_update(_ONE_IMPORT if library in _ONE_IMPORT else [library])
            if not waiting and builtins.__import__ is noting_import:
                builtins.__import__, environ.__setitem__ = usual_import, usual_set  # type: ignore[method-assign]
            return usual_import(name, *more, **named)

        waiting = set(self._preloaded)
        builtins.__import__, environ.__setitem__ = noting_import, noting_set  # type: ignore[method-assign]

    def _wind_up(self, cwd: str) -> None:
        """What the interpreter does at exit, but for taking the preloaded libraries apart, which is slow."""
        if threading := sys.modules.get("threading"):
            threading._shutdown()
        atexit._run_exitfuncs()
        imported = islice(reversed(sys.modules.values()), max(len(sys.modules) - self._modules, 0))
        for module in [each for each in imported if _is_from(each, cwd)]:  # closes what their globals hold
            vars(module).update({name: None for name in reversed(vars(module)) if _is_data(module, name)})
        _flush(_streams() + self._streams)
        _flush_c_streams(None)


def _is_from(module: object, folder: str) -> bool:
    return str(getattr(module, "__dict__", {}).get("__file__")).startswith(folder + os.sep)


def _is_data(module: object, name: str) -> bool:
    """Destructors may still need the modules, classes and functions."""
    return not name.startswith("__") and not isinstance(vars(module)[name], (type(sys), type, type(_is_data)))


def _streams() -> list[io.IOBase]:
    """In a trial, those that it made: the template's objects are frozen, and not listed."""
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if io.IOBase.__base__ in kind.__mro__}
    return [each for each in objects if type(each) in kinds]


def _flush(streams: list[io.IOBase]) -> None:
    for stream in streams * 2:  # one may write into another
        with suppress(Exception):
            stream.flush()
