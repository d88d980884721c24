"""Find the Python from which a job's environment is made."""

from contextlib import suppress
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from nasq.errors import last_line
from nasq.job_code.requirements import Requirements
from nasq.worker.environments.site import Site
from nasq.worker.environments.uv import BuildError, run_uv
from nasq.worker.host.subprocesses import run_briefly

_SECONDS = 120


def choose_python(default: str | None, version: str | None, requirements: Requirements, site: Site) -> str:
    """Return an interpreter of the job's `python` version that meets its `requires-python`.

    That is `default` if it will do, or else another at the site, or else one that uv downloads.

    Raises:
        BuildError: There is none.
    """
    wanted = wanted_versions(version, requirements)
    if default and not wanted:
        return default
    if default:
        found = run_python(default, site, "-c", "import sys; print(*sys.version_info[:3], sep='.')")
        if wanted.contains(found):
            return default
        problem = f"{default} is {found}"
    else:
        wanted, problem = wanted or SpecifierSet(">=3.8"), "the image has none"
    place = "in the image" if site.image else "on the worker's PATH"
    find = ["python", "find", "--system", "--no-project", str(wanted)]
    with suppress(BuildError):
        return last_line(run_uv(find, Path("/"), site))
    try:
        run_uv(["python", "install", "--no-bin", str(wanted)], Path("/"), site)
    except BuildError as error:
        raise BuildError(
            f"it needs Python {wanted}, and {problem}; put such a Python {place}, "
            f"since none could be downloaded: {error}"
        ) from None
    return last_line(run_uv(find, Path("/"), site))


def wanted_versions(version: str | None, requirements: Requirements) -> SpecifierSet:
    """Return the versions of Python that a job allows. `uv pip` would ignore its `requires-python`."""
    required = requirements.requires_python or ""
    try:
        wanted = SpecifierSet(required)
    except InvalidSpecifier:
        raise BuildError(
            f"requires-python in {requirements.path} is {required!r}; write it as in '>=3.11'"
        ) from None
    if not version:
        return wanted
    return wanted & f"=={version}.*"


def run_python(python: str, site: Site, *arguments: str) -> str:
    """Run an interpreter briefly, and return the last line that it prints. Raise BuildError if it fails."""
    command = [python, "-I", *arguments]
    kept = site.keep(command, Path("/"))
    if kept:
        done = run_briefly(kept.command, _SECONDS, kept.env)
        kept.raise_if_failed()
    else:
        done = run_briefly(command, _SECONDS, site.env)
    if done is None:
        raise BuildError(f"{python} does not run")
    if done.returncode:
        raise BuildError(f"{python} does not run: {last_line(done.stderr)}")
    return last_line(done.stdout)
