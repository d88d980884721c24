"""Resolve a job's requirements with uv, and install the result in a virtual environment."""

import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nasq.job_code.bundle import Bundle, unpack
from nasq.job_code.requirements import Requirements
from nasq.policies.packages import AgreedPins, Pins, versions
from nasq.worker.environments.interpreter import run_python
from nasq.worker.environments.site import VARIABLE, Site
from nasq.worker.environments.uv import BuildError, run_uv

log = logging.getLogger(__name__)

_LINK_CUSOLVER = (Path(__file__).parents[2] / "runtime" / "link_cusolver.py").read_text()
_FROM_INDEX = re.compile(r"^([\w.-]+)(?:\[.*?\])?==([\w.!+-]+)", re.MULTILINE)
_FROM_GIT = re.compile(r"^(([\w.-]+)(?:\[.*?\])? @ git\+\S+@)([0-9a-f]{40})(#\S*)?", re.MULTILINE)
"""A line of uv's result: all before the commit, with the package's name; the commit; and a subfolder."""


@dataclass(frozen=True)
class Resolution:
    """The packages that one machine installs."""

    pins: Pins = field(default_factory=dict)
    git_requirements: list[str] = field(default_factory=list, repr=False)
    """A requirement with the commit for each package from git. These may hold passwords."""


class Installer:
    """Runs uv on a copy of a job's code, which it makes in `scratch`."""

    def __init__(
        self,
        scratch: Path,
        code: Bundle,
        requirements: Requirements,
        base_python: str,
        site: Site,
    ) -> None:
        self._scratch, self._requirements, self._base_python = scratch, requirements, base_python
        self._site = site.with_env(_with_the_jobs_indexes(site.env, requirements))
        root = scratch / "code"
        unpack(code.data, root)
        for path, text in requirements.texts.items():
            (root / path).write_bytes(text.encode())
        file = root / requirements.path
        if requirements.is_project:
            self._cwd = file.parent
        else:
            self._cwd = root
        self._file = f"./{file.relative_to(self._cwd)}"

    def resolve(self, agreed: AgreedPins) -> Resolution:
        """Choose the packages for this machine. A lock has chosen them already."""
        if self._requirements.is_locked:
            return Resolution()
        at_agreed_commits = []
        if agreed.commits:  # only the job's files have the repositories' URLs
            for start, name, _, subfolder in _FROM_GIT.findall(self._compile(agreed.preferred, {}, [])):
                if name in agreed.commits:
                    at_agreed_commits.append(start + agreed.commits[name] + subfolder)
        try:
            result = self._compile(agreed.preferred, agreed.required, at_agreed_commits)
        except BuildError as error:
            if agreed.required and "No solution" in str(error):
                raise BuildError(
                    f"{error} (with the versions that the stage's other machines have; in "
                    f"{self._requirements.path}, ask for versions that suit all of them)"
                ) from None
            raise
        from_git = list(_FROM_GIT.finditer(result))
        pins = dict(_FROM_INDEX.findall(result)) | {found[2]: f"@{found[3]}" for found in from_git}
        return Resolution(pins, [found[0] for found in from_git])

    def install(self, folder: Path, resolution: Resolution) -> None:
        """Create an environment in `folder`."""
        log.info("Installing %s in %s", self._requirements.path, folder)
        python = str(folder / "bin" / "python")
        self._create(folder)
        options = ["--python", python, "--no-editable", "--compile-bytecode"]
        if self._requirements.uses_outside_files:
            options.append("--reinstall")  # uv's cache does not notice that a folder's code has changed
        if self._requirements.is_locked and self._requirements.is_project:
            self._install_lock(folder, options)
        else:
            site = self._held_to(versions(resolution.pins), resolution.git_requirements)
            run_uv(["pip", "install", *options, "--requirements", self._file], self._cwd, site)
        run_python(python, self._site, "-c", _LINK_CUSOLVER)

    def _create(self, folder: Path) -> None:
        run_uv(["venv", "--no-project", "--python", self._base_python, str(folder)], self._cwd, self._site)

    def _install_lock(self, folder: Path, options: list[str]) -> None:
        """Install a `uv.lock`. If its addresses do not answer, get the same files from the worker's index."""
        lock = ["--frozen", "--no-default-groups"]
        site = self._site.with_env({**self._site.env, "UV_PROJECT_ENVIRONMENT": str(folder)})
        try:
            run_uv(["sync", *lock, "--no-install-project", *options], self._cwd, site)
        except BuildError as error:
            listed = str(self._scratch / "locked.txt")
            export = ["export", *lock, "--no-emit-project", "--python", self._base_python, "-o", listed]
            install = ["pip", "install", *options, "--no-deps", "--requirements", listed]
            is_unreachable = re.search("Failed to (download|fetch)", str(error))
            if not (is_unreachable and self._succeeds(export, site) and self._succeeds(install, site)):
                raise

    def _compile(self, preferred: Pins, required: Pins, git_requirements: list[str]) -> str:
        """Return uv's list of packages."""
        result = self._write("resolved.txt", _as_requirements(preferred))  # uv keeps these where it can
        command = ["pip", "compile", self._file, "--python", self._base_python, "--output-file", str(result)]
        command += ["--quiet", "--no-header", "--no-annotate", "--no-strip-extras", "--no-universal"]
        self._resolve_with(command, required, git_requirements)
        return result.read_text("utf-8")

    def _resolve_with(self, command: list[str], required: Pins, git_requirements: list[str]) -> str:
        """Run uv, and return its output. While an index is down, what uv has cached of it will do."""
        site = self._held_to(required, git_requirements)
        try:
            return run_uv([*command, "--refresh"], self._cwd, site)  # or a very new release is missed
        except BuildError as error:
            if "cannot be used with `--refresh`" in str(error):  # the worker has set uv to be offline
                return run_uv(command, self._cwd, site)
            if "Failed to fetch" in str(error):
                with suppress(BuildError):
                    output = run_uv([*command, "--offline"], self._cwd, site)
                    log.warning("Warning: the packages are chosen from uv's cache. %s", error)
                    return output
            raise

    def _succeeds(self, arguments: list[str], site: Site) -> bool:
        try:
            run_uv(arguments, self._cwd, site)
        except BuildError:
            return False
        return True

    def _held_to(self, pinned: Pins, git_requirements: list[str]) -> Site:
        """Return a site whose variables hold uv to these pins. Its options would replace the worker's own."""
        env = dict(self._site.env)
        for name, lines in (("UV_CONSTRAINT", _as_requirements(pinned)), ("UV_OVERRIDE", git_requirements)):
            if lines:
                file = self._write(f"{name}.txt", lines)
                env[name] = f"{env.get(name, '')} {file.as_uri()}".strip()  # a path would split at spaces
        return self._site.with_env(env)

    def _write(self, name: str, lines: Iterable[str]) -> Path:
        file = self._scratch / name
        file.write_text("\n".join(lines), "utf-8")
        return file


def _as_requirements(pinned: Pins) -> list[str]:
    return [f"{name}=={version}" for name, version in pinned.items()]


def _with_the_jobs_indexes(worker_env: Mapping[str, str], requirements: Requirements) -> dict[str, str]:
    """Return uv's variables, changed so that the indexes which a job names mean what they do to pip."""
    env = dict(worker_env)
    if requirements.index_url or requirements.has_default_index:
        env.pop("UV_DEFAULT_INDEX", None)
        env.pop("UV_INDEX_URL", None)
    if requirements.index_url:  # only the variable comes before a worker's uv.toml
        env["UV_DEFAULT_INDEX"] = VARIABLE.sub(lambda name: env.get(name[1], name[0]), requirements.index_url)
    if requirements.has_extra_index:  # otherwise a worker's private index keeps its names to itself
        env.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    return env
