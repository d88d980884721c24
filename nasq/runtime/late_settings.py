"""A variable that is set just before an import is meant for that import, which a template has done."""

from __future__ import annotations

import builtins
import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any

_ONE_IMPORT = {"tensorflow", "keras"}
"""Each imports the other."""
_STANDARD_LIBRARY = str(Path(os.__file__).parent)


def libraries_among(modules: set[str]) -> set[str]:
    files = {name: file_of(sys.modules[name]) for name in modules if "." not in name}
    return {
        name
        for name, file in files.items()
        if file and ("-packages" in file or not file.startswith(_STANDARD_LIBRARY))
    }


def file_of(module: object) -> str:
    return str(getattr(module, "__dict__", {}).get("__file__") or "")


class LateSettings:
    """Watches a fork until it has imported the `named` libraries, and starts it again cold if need be.

    `others` came in with those. `command` and `env` are the cold start's.
    """

    def __init__(
        self, named: set[str], others: set[str], command: list[str], cwd: str, env: dict[str, str]
    ) -> None:
        self._named, self._others = set(named), set(others)
        self._command, self._cwd, self._env = command, cwd, env
        self._changed: str | None = None
        self._pid = os.getpid()
        self._environ: Any = type(os.environ)
        self._usual_set, self._usual_import = self._environ.__setitem__, builtins.__import__

    def watch(self) -> None:
        def noting_set(environ: Any, name: str, value: str) -> None:
            if (
                not self._changed
                and self._env.get(name) != value
                and (file := self._own_file(sys._getframe()))
            ):
                self._changed = f"{file} sets {name}"
            self._usual_set(environ, name, value)

        def noting_import(name: str, *more: Any, **named: Any) -> Any:
            if (library := name.partition(".")[0]) in self._named or library in self._others:
                self._before_import(library)
            if not self._named and builtins.__import__ is noting_import:
                builtins.__import__, self._environ.__setitem__ = self._usual_import, self._usual_set
            return self._usual_import(name, *more, **named)

        builtins.__import__, self._environ.__setitem__ = noting_import, noting_set

    def _own_file(self, frame: FrameType | None) -> str | None:
        """The job's file that is behind this call, unless a library makes it as it is imported."""
        while frame:
            if frame.f_code.co_filename.startswith(self._cwd + os.sep):
                return frame.f_code.co_filename[len(self._cwd) + 1 :]
            frame = None if frame.f_code.co_name == "<module>" else frame.f_back
        return None

    def _before_import(self, library: str) -> None:
        if self._changed and os.getpid() == self._pid:
            cause = f"{self._changed} before it imports {library}; set that in the job's env instead"
            if Path(self._env["NASQ_METRICS_FILE"]).stat().st_size:  # too far along to start again
                print(f"nasq: {library} was imported ahead, but {cause}", flush=True)
            else:
                print(f"nasq: cold start, since {cause}", flush=True)
                os.chdir(self._cwd)
                os.execve(self._command[0], self._command, self._env)
        if library in self._named:
            self._others.clear()  # a cold start might have them by now
        self._others.discard(library)
        self._named -= _ONE_IMPORT if library in _ONE_IMPORT else {library}
