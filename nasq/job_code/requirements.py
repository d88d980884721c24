"""Read a job's `requirements` in its code: which files they depend on, and what is wrong with them."""

import hashlib
import json
import posixpath
from dataclasses import dataclass, field

from nasq.errors import InputError
from nasq.job_code.bundle import Bundle
from nasq.spec.job import NasJobSpec


@dataclass
class Requirements:
    """A requirements file or `pyproject.toml` in a job's code, with all that it names."""

    path: str
    digest: str = ""
    """A hash of the files in the code that decide what is installed."""
    uses_outside_files: bool = False
    """Whether a package comes from a worker's path or from a URL, whose content `digest` does not cover."""
    texts: dict[str, str] = field(default_factory=dict)
    """By path, the text that uv must be given in place of a file's own."""
    index_url: str | None = None
    """Its `--index-url`. A path is relative to the code folder."""
    has_default_index: bool = False
    """Whether a project's settings for uv replace the default index."""
    has_extra_index: bool = False
    requires_python: str | None = None
    is_locked: bool = False
    mistakes: list[str] = field(default_factory=list)
    """Why no worker could install it, each with its place."""

    @property
    def is_project(self) -> bool:
        return posixpath.basename(self.path) == "pyproject.toml"


def read_requirements(code: Bundle, path: str) -> Requirements:
    """Read the requirements at `path` in a job's code."""
    from nasq.job_code.requirements_reader import RequirementsReader  # slow to import, and seldom needed

    return RequirementsReader(code, path).read()


def check_requirements(spec: NasJobSpec, code: Bundle) -> None:
    """Raise InputError if the code shows that no worker could install a stage's requirements."""
    for stage, job in spec.stages().items():
        if job.requirements:
            found = read_requirements(code, job.requirements)
            if found.mistakes:
                raise InputError(f"{stage}.job.requirements: {found.mistakes[0]}")
            if job.python and found.requires_python and not _can_meet(job.python, found.requires_python):
                required = f"{found.path} requires Python {found.requires_python}"
                raise InputError(f"{stage}.job.python: is {job.python}, but {required}")


def _can_meet(version: str, required: str) -> bool:
    """Whether some release of a version of Python is among those that a project requires."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet  # seldom needed

    releases = [version]
    if version.count(".") == 1:
        releases = [f"{version}.{patch}" for patch in range(100)]
    try:
        return any(map(SpecifierSet(required).contains, releases))
    except InvalidSpecifier:  # the build explains it
        return True


def name_environments(spec: NasJobSpec, code: Bundle, job_id: str) -> None:
    """Set each stage's `environment_digest`, by which workers tell which environments they have ready.

    It differs between jobs and stages, since the same file or tag may resolve to other versions for each.
    """
    for stage, job in spec.stages().items():
        job.environment_digest = digest = None
        if job.requirements:
            digest = read_requirements(code, job.requirements).digest
        if job.has_own_environment:
            job.environment_digest = short_hash(digest, job.image, job.python, job_id, stage)


def short_hash(*values: object) -> str:
    """Return 16 hexadecimal digits that stand for values which JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
