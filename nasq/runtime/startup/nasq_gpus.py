"""Keep a trial's Python processes on the GPUs that are booked for it. This must run on Python 3.6.

Scripts often set CUDA_VISIBLE_DEVICES themselves, as to "0". CUDA takes that for the machine's first GPU,
which may be another trial's or a colleague's. So such a value is made to choose among the trial's own GPUs,
which are in NASQ_GPUS.
"""

import os
import sys

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_JAX_LIMIT, _NEWER_JAX_LIMIT = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
"""nasq sets the first, and JAX refuses to start with both."""


def among_booked(wanted: str, booked: str) -> str:
    """Return the value of CUDA_VISIBLE_DEVICES that has as many `booked` GPUs as are `wanted`, if it can."""
    own = [name for name in booked.split(",") if name]
    names = []
    for name in map(str.strip, wanted.split(",")):
        if not (name.isdecimal() or name.startswith(("GPU-", "MIG-"))):
            break  # as CUDA does
        names.append(name)
    if set(names) <= set(own):
        return ",".join(names)
    if not own:
        print(f"nasq: {_VISIBLE}={wanted} is ignored, since the stage's job has no `gpus`", file=sys.stderr)
    chosen: "list[str]" = []  # noqa: UP037
    for name in names[: len(own)]:
        start = 0
        if name.isdecimal():
            start = int(name) % len(own)
        unused = [each for each in own[start:] + own[:start] if each not in chosen]
        chosen.append(unused[0])
    return ",".join(chosen)


def install() -> None:
    """Correct the variables that this process was started with, and from now on any change to them."""
    kind = type(os.environ)
    set_variable, delete_variable = kind.__setitem__, kind.__delitem__

    def set_within_booking(environ: "os._Environ[str]", name: str, value: str) -> None:
        if name == _VISIBLE and "NASQ_GPUS" in environ and isinstance(value, str):
            value = among_booked(value, environ["NASQ_GPUS"])
        elif name == _NEWER_JAX_LIMIT:
            environ.pop(_JAX_LIMIT, None)
        set_variable(environ, name, value)

    def delete_within_booking(environ: "os._Environ[str]", name: str) -> None:
        delete_variable(environ, name)
        if name == _VISIBLE and "NASQ_GPUS" in environ:
            os.putenv(name, environ["NASQ_GPUS"])  # which CUDA sees, and `os.environ` does not

    kind.__setitem__ = set_within_booking  # type: ignore[method-assign]
    kind.__delitem__ = delete_within_booking  # type: ignore[method-assign]
    if "NASQ_GPUS" in os.environ:
        os.environ[_VISIBLE] = os.environ.get(_VISIBLE, os.environ["NASQ_GPUS"])
    if _NEWER_JAX_LIMIT in os.environ:
        os.environ.pop(_JAX_LIMIT, None)
