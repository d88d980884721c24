"""Run uv, and turn its errors into one line."""

import re
import tempfile
from pathlib import Path

from nasq.errors import NasqError
from nasq.guard.process import GuardedProcess
from nasq.worker.environments.site import Site

_MAX_MESSAGE = 1500
_PROGRESS = re.compile(
    r"\s*(Using (C?Python|PyPy)|Resolved \d|Downloading |Downloaded |Building |Built |Prepared \d)"
)


class BuildError(NasqError):
    """An environment could not be built. The message is uv's, or says why its framework does not work."""


def run_uv(arguments: list[str], cwd: Path, site: Site) -> str:
    """Run uv so that it ends if this process does, and return its output. Raise BuildError if it fails."""
    from uv import find_uv_bin

    command, env = [find_uv_bin(), "--color=never", "--no-progress", *arguments], dict(site.env)
    kept = site.keep(command, cwd)
    if kept:
        command, env = kept.command, kept.env
    with tempfile.TemporaryFile() as output:
        ended = GuardedProcess(command, cwd=cwd, env=env, output=output.fileno(), grace=1).wait()
        output.seek(0)
        said = output.read().decode(errors="replace")
    if kept:
        kept.raise_if_failed()
    if ended.status != 0:
        cause = _message(said) or ended.not_started or f"ended with status {ended.status}"
        raise BuildError(f"uv: {cause}")
    return said


def _message(output: str) -> str:
    """Return uv's error as one line. Of a long one, such as a compiler's, keep the start and the end."""
    lines = [line for line in output.splitlines() if not _PROGRESS.match(line)]
    text = " ".join(re.sub("[\u00d7\u2500-\u257f\u25b6]", " ", " ".join(lines)).split())
    if len(text) <= _MAX_MESSAGE:
        return text
    return f"{text[: _MAX_MESSAGE // 3]} ... {text[-2 * _MAX_MESSAGE // 3 :]}"
