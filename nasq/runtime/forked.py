"""A function trial in a fork of a template, made as like a cold start as it can be."""

from __future__ import annotations

import atexit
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
from nasq.runtime.late_settings import LateSettings, file_of, libraries_among

_flush_c_streams = ctypes.CDLL(None).fflush


class ForkedChild:
    """Made in the template once it has imported `preloaded`. Before, it had `pristine` and `earlier`."""

    def __init__(
        self, pristine: dict[str, str], earlier: set[str], preloaded: list[str], descriptors: list[int]
    ) -> None:
        self._pristine = pristine
        self._preloaded = {name.partition(".")[0] for name in preloaded}
        self._others = libraries_among(set(sys.modules) - {"__main__", "nasq", *earlier})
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
            self._reset_after_fork()
            if self._preloaded:
                LateSettings(
                    self._preloaded, self._others, command, cwd, {**self._pristine, **variables}
                ).watch()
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

    def _reset_after_fork(self) -> None:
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

    def _wind_up(self, cwd: str) -> None:
        """What the interpreter does at exit, but for taking the preloaded libraries apart, which is slow."""
        if threading := sys.modules.get("threading"):
            threading._shutdown()
        atexit._run_exitfuncs()
        imported = islice(reversed(sys.modules.values()), max(len(sys.modules) - self._modules, 0))
        for module in [
            each for each in imported if file_of(each).startswith(cwd + os.sep)
        ]:  # closes what their globals hold
            vars(module).update({name: None for name in reversed(vars(module)) if _is_data(module, name)})
        _flush(_streams() + self._streams)
        _flush_c_streams(None)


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
