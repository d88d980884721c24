"""Read what a `pyproject.toml`, and the `uv.toml` and `uv.lock` beside it, say about a job's packages."""

import tomllib
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from nasq.job_code.requirements_file import decoded, location_in
from nasq.spec.fields import as_list

Table = dict[str, Any]


def read_toml(content: bytes) -> Table:
    """Parse a TOML file. Raises ValueError, with the line, if it is not one."""
    return tomllib.loads(decoded(content))


def table(document: Table, *keys: str) -> Table:
    """Return a nested table, or an empty one if it is absent or something else."""
    for key in keys:
        found = document.get(key)
        if not isinstance(found, dict):
            return {}
        document = found
    return document


def tables(value: object) -> list[Table]:
    """Return the tables in a value for which uv takes a table or a list of them."""
    return [each for each in as_list(value) if isinstance(each, dict)]


def strings(value: object) -> Iterator[str]:
    """Yield every string in a value, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from strings(list(value.values()))
    elif isinstance(value, list):
        for each in value:
            yield from strings(each)


def package_locations(project: Table) -> Iterator[str]:
    """Yield the paths and URLs from which a project's dependencies come."""
    for text in strings(table(project, "project").get("dependencies")):
        location = location_in(text)
        if location:
            yield location
    names = {canonicalize_name(requirement.name) for requirement in _dependencies(project)}
    for name, sources in table(project, "tool", "uv", "sources").items():
        if canonicalize_name(name) in names:
            for source in tables(sources):
                yield from strings([source.get("path"), source.get("url")])


def uses_workspace(project: Table) -> bool:
    """Return whether a dependency is a member of a uv workspace, which may be anywhere in the code."""
    sources = table(project, "tool", "uv", "sources").values()
    return any("workspace" in source for each in sources for source in tables(each))


def has_default_index(settings: Table) -> bool:
    """Return whether uv's settings, from `[tool.uv]` or a `uv.toml`, replace the default index."""
    if "index-url" in settings or "index-url" in table(settings, "pip"):
        return True
    return any(index.get("default") for index in tables(settings.get("index")))


def missing_from_lock(project: Table, lock: Table) -> str | None:
    """Return a dependency of a project that its lock does not satisfy, if there is one."""
    packages = tables(lock.get("package"))
    own = [each for each in packages if "." in table(each, "source").values()]
    listed = {each.get("name") for one in own for each in tables(table(one, "metadata").get("requires-dist"))}
    settings = table(project, "tool", "uv")
    sources = {canonicalize_name(name): each for name, each in table(settings, "sources").items()}
    for requirement in _dependencies(project):
        name = canonicalize_name(requirement.name)
        locked = [each for each in packages if each.get("name") == name]
        if name not in listed:
            return str(requirement)
        if not locked or requirement.marker or "override-dependencies" in settings:
            continue  # the lock may rightly have another version
        if not any(_satisfies(each, requirement, tables(sources.get(name))) for each in locked):
            return str(requirement)
    return None


def _satisfies(package: Table, requirement: Requirement, sources: list[Table]) -> bool:
    """Return whether a package of a lock has the version, and the git branch, tag or commit, asked for."""
    version = package.get("version")
    if version and not requirement.specifier.contains(str(version), prereleases=True):
        return False
    wanted = {str(each[key]) for each in sources for key in ("branch", "tag", "rev") if key in each}
    if requirement.url and requirement.url.startswith("git+"):
        wanted.update(urlsplit(requirement.url).path.split("@")[1:])
    locked = parse_qsl(urlsplit(str(table(package, "source").get("git", ""))).query)
    return not wanted or any(value in wanted for _, value in locked)


def _dependencies(project: Table) -> Iterator[Requirement]:
    for text in strings(table(project, "project").get("dependencies")):
        try:
            yield Requirement(text)
        except InvalidRequirement:
            continue  # uv accepts more forms, and explains the others
