"""Run a trial's Python function or script in a forked process, so that it behaves as in a new interpreter.

The parent is the fork server, which has imported the job's libraries in advance.
"""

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
from importlib.util import find_spec
from itertools import islice
from typing import Any, NoReturn

from nasq.runtime.function import call
from nasq.runtime.late_settings import LateSettings, file_of, libraries_among
from nasq.runtime.script import new_main_module, python_arguments, run_script
from nasq.runtime.signals import SignalWatch

_COLD_START = find_spec("nasq.runtime.__main__")
_flush_c_streams = ctypes.CDLL(None).fflush


class ForkedChild:
    """Runs a trial in a forked process, after resetting the state that the process inherited.

    The fork server creates this object once, after it has preloaded the job's libraries. Each child then
    calls `run`.

    Args:
        original_env: The environment variables before preloading.
        original_modules: The names in `sys.modules` before preloading.
        preloaded: The names of the preloaded modules.
        descriptors: The file descriptors that are open after preloading.
    """

    def __init__(
        self,
        original_env: dict[str, str],
        original_modules: set[str],
        preloaded: list[str],
        descriptors: list[int],
    ) -> None:
        self._original_env = original_env
        self._preloaded = {name.partition(".")[0] for name in preloaded}
        self._dependencies = libraries_among(set(sys.modules) - {"__main__", "nasq", *original_modules})
        self._module_count = len(sys.modules)
        self._streams = _streams()
        _flush(self._streams)  # otherwise every trial would write the buffered data again
        self._offsets = {}
        for file in set(descriptors) - {0, 1, 2}:
            with suppress(OSError):
                self._offsets[file] = os.lseek(file, 0, os.SEEK_CUR)

    def run(self, command: list[str], cwd: str, variables: dict[str, str]) -> NoReturn:
        """Run the trial in the forked child, and exit.

        `command` is the command that would run the trial in a new interpreter. `variables` are added to the
        environment.
        """
        status = 1
        try:
            os.chdir(cwd)
            os.environ.update(variables)
            self._reset_after_fork()
            if self._preloaded:
                LateSettings(
                    self._preloaded, self._dependencies, command, cwd, {**self._original_env, **variables}
                ).install()
            try:
                status = _run_command(command)
            except SystemExit:  # `call` re-raises only an exit with status 0
                status = 0
            except BaseException:
                traceback.print_exc()
            self._run_exit_steps(cwd)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status & 255)

    def _reset_after_fork(self) -> None:
        """Rewind inherited files, reseed global random generators and drop inherited exit handlers."""
        for file, offset in self._offsets.items():  # the previous trial may have moved these offsets
            os.lseek(file, offset, os.SEEK_SET)
        for module in ("numpy.random", "torch"):  # the `random` module reseeds itself after a fork
            if module in sys.modules:
                sys.modules[module].seed()
        # Drop the fork server's exit handlers, which could remove what later trials need.
        # Those of the standard library are registered again below.
        atexit._clear()
        finalize: Any = weakref.finalize
        for inherited in finalize._registry.values():
            inherited.atexit = False
        finalize._registered_with_atexit = False
        for module, handler in (("logging", "shutdown"), ("multiprocessing.util", "_exit_function")):
            if module in sys.modules:
                atexit.register(getattr(sys.modules[module], handler))

    def _run_exit_steps(self, cwd: str) -> None:
        """Do what the interpreter does at exit, except the slow teardown of the preloaded libraries."""
        threading = sys.modules.get("threading")
        if threading:
            threading._shutdown()
        atexit._run_exitfuncs()
        new_module_count = max(len(sys.modules) - self._module_count, 0)
        imported = islice(reversed(sys.modules.values()), new_module_count)
        # Clearing the globals of the job's own modules closes the files that they hold.
        own = [
            each for each in (sys.modules["__main__"], *imported) if file_of(each).startswith(cwd + os.sep)
        ]
        for module in own:
            vars(module).update({name: None for name in reversed(vars(module)) if _is_data(module, name)})
        _flush(_streams() + self._streams)
        _flush_c_streams(None)


def _run_command(command: list[str]) -> int:
    arguments = python_arguments(command) or []
    if arguments[:2] != ["-m", "nasq.runtime"]:
        signals = SignalWatch()
        status = run_script(arguments)
        signals.confirm_if_unsignalled()
        return status
    new_main_module().__spec__ = _COLD_START  # which Lightning runs to start ranks of its own
    return call(arguments[2])


def _is_data(module: object, name: str) -> bool:
    """Return whether a global may be cleared. Destructors may still need modules, classes and functions."""
    return not name.startswith("__") and not isinstance(vars(module)[name], (type(sys), type, type(_is_data)))


def _streams() -> list[io.IOBase]:
    """Find the file objects that the garbage collector tracks.

    In a forked trial these are only the trial's own, because the parent process has hidden its objects with
    `gc.freeze`.
    """
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if io.IOBase.__base__ in kind.__mro__}
    return [each for each in objects if type(each) in kinds]


def _flush(streams: list[io.IOBase]) -> None:
    for stream in streams * 2:  # twice, since flushing one stream may write into another
        with suppress(Exception):
            stream.flush()
