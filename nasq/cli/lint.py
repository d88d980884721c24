"""Warn of likely mistakes in a valid job. They are not errors: workers may have what this machine lacks."""

import re
from collections.abc import Iterator
from importlib.util import find_spec

import click

from nasq.errors import nearest
from nasq.launchers.registry import launchers
from nasq.spec.job import NasJobSpec


def warn_of_likely_mistakes(spec: NasJobSpec) -> None:
    for mistake in _likely_mistakes(spec):
        click.echo(f"Warning: {mistake}", err=True)


def _likely_mistakes(spec: NasJobSpec) -> Iterator[str]:
    for stage, job in spec.stages().items():
        if job.tool not in launchers():
            hint = nearest(job.tool, launchers())
            yield f"{stage}.job.tool: no launcher for {job.tool} is installed here; {hint}"
        if job.function and (cause := _why_not_found(spec, job.function)):
            yield f"{stage}.job.function: {cause}"


def _why_not_found(spec: NasJobSpec, function: str) -> str | None:
    """Explain why `function`, given as `MODULE:NAME`, seems to be missing, or return None.

    The code is read and not imported, because its libraries may be installed only on the workers.
    """
    module, _, name = function.partition(":")
    top, name = module.partition(".")[0], name.partition(".")[0]
    file = spec.code / f"{module.replace('.', '/')}.py"
    if file.is_file():
        text = file.read_text(errors="replace")
        if not re.search(rf"\b{name}\b|import \*|def __getattr__", text):
            return f"{file.name} has no {name!r}; {nearest(name, re.findall(r'(?m)^def +([^ (]+)', text))}"
    elif not (spec.code / top).is_dir() and not find_spec(top):
        return f"the code folder has no {top}.py, so the workers must have {top} installed"
    return None
