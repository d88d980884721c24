"""Restart a forked trial in a new interpreter if it sets an environment variable too late to take effect.

Training code often sets a variable and then imports the library that reads it. In a forked trial the variable
would have no effect, because the fork server has already imported the library. Running in a new interpreter
is called a cold start.
"""

from __future__ import annotations

import builtins
import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any

_IMPORTED_TOGETHER = {"tensorflow", "keras"}
"""Importing either of these libraries imports the other."""
_STANDARD_LIBRARY = str(Path(os.__file__).parent)


def libraries_among(modules: set[str]) -> set[str]:
    """Return the top-level names among `modules` that are not from the standard library."""
    files = {name: file_of(sys.modules[name]) for name in modules if "." not in name}
    return {
        name
        for name, file in files.items()
        if file and ("-packages" in file or not file.startswith(_STANDARD_LIBRARY))
    }


def file_of(module: object) -> str:
    """Return a module's `__file__` or an empty string, without triggering a lazy module's import."""
    return str(getattr(module, "__dict__", {}).get("__file__") or "")


class LateSettings:
    """Hooks that notice when a forked trial sets an environment variable, then imports a preloaded library.

    The variable would have no effect, so the hooks restart the trial in a new interpreter: a cold start.

    Args:
        preloaded: The libraries that the fork server was asked to preload.
        dependencies: The libraries that were imported along with them.
        command: The command of a cold start.
        cwd: The job's code folder.
        env: The environment variables of a cold start.
    """

    def __init__(
        self, preloaded: set[str], dependencies: set[str], command: list[str], cwd: str, env: dict[str, str]
    ) -> None:
        self._preloaded, self._dependencies = set(preloaded), set(dependencies)
        self._command, self._cwd, self._env = command, cwd, env
        self._changed: str | None = None
        self._pid = os.getpid()
        self._environ: Any = type(os.environ)
        self._original_set, self._original_import = self._environ.__setitem__, builtins.__import__

    def install(self) -> None:
        """Hook `os.environ` and `import` until the trial has imported every preloaded library."""

        def hooked_set(environ: Any, name: str, value: str) -> None:
            is_read_later = name == "CUDA_VISIBLE_DEVICES"  # by CUDA, as it starts
            if not self._changed and not is_read_later and self._env.get(name) != value:
                file = self._calling_job_file(sys._getframe())
                if file:
                    self._changed = f"{file} sets {name}"
            self._original_set(environ, name, value)

        def hooked_import(name: str, *args: Any, **kwargs: Any) -> Any:
            library = name.partition(".")[0]
            if library in self._preloaded or library in self._dependencies:
                self._before_import(library)
            if not self._preloaded and builtins.__import__ is hooked_import:
                builtins.__import__, self._environ.__setitem__ = self._original_import, self._original_set
            return self._original_import(name, *args, **kwargs)

        builtins.__import__, self._environ.__setitem__ = hooked_import, hooked_set

    def _calling_job_file(self, frame: FrameType | None) -> str | None:
        """Return the nearest file of the user's code in the call stack, relative to the job's code folder.

        Return None if there is none, or if a library made the call while it was being imported.
        """
        while frame:
            if frame.f_code.co_filename.startswith(self._cwd + os.sep):
                return frame.f_code.co_filename[len(self._cwd) + 1 :]
            if frame.f_code.co_name == "<module>":
                return None
            frame = frame.f_back
        return None

    def _before_import(self, library: str) -> None:
        """Handle the trial's import of a library that was already imported before the fork.

        If the trial has changed an environment variable, restart it in a new interpreter, so that the library
        sees the change. If the trial has already reported metrics, it is too late for that, so only warn.
        """
        if self._changed and os.getpid() == self._pid:
            cause = f"{self._changed} before it imports {library}; set that in the job's env instead"
            if Path(self._env["NASQ_METRICS_FILE"]).stat().st_size:  # too late to restart
                print(f"nasq: {library} was preloaded, but {cause}", flush=True)
            else:
                print(f"nasq: cold start, since {cause}", flush=True)
                os.chdir(self._cwd)
                os.execve(self._command[0], self._command, self._env)
        if library in self._preloaded:
            self._dependencies.clear()  # after a cold start, this import might have loaded them too
        self._dependencies.discard(library)
        if library in _IMPORTED_TOGETHER:
            self._preloaded -= _IMPORTED_TOGETHER
        else:
            self._preloaded.discard(library)
