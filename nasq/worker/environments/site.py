"""Where an environment is built: on the host, or in a job's image."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from nasq.worker.containers.choice import Mount
from nasq.worker.containers.container import Container, Kept
from nasq.worker.containers.variables import portable

VARIABLE = re.compile(r"\$\{(\w+)\}")
"""How a requirements file names one of the worker's variables."""
_FOR_UV = re.compile(r"UV_(?!PYTHON$|PYTHON_INSTALL_DIR$|CACHE_DIR$)\w+|SSL_(CERT_FILE|CLIENT_CERT)|NETRC")
_CONFIG_INSIDE = "/.nasq/config"


class InImage(NamedTuple):
    container: Container
    scratch: Path
    mounts: list[Mount]


@dataclass(frozen=True)
class Site:
    """The variables with which uv and Python run for a build, and the container in which they do, if any."""

    env: Mapping[str, str]
    image: InImage | None = None

    def with_env(self, env: Mapping[str, str]) -> Self:
        return replace(self, env=env)

    def keep(self, command: list[str], cwd: Path) -> Kept | None:
        """Return how to run a command in the container, or None if there is none."""
        if not self.image:
            return None
        return self.image.container.keep(command, self.env, cwd, self.image.scratch, self.image.mounts)


def site_in(
    container: Container, worker_env: Mapping[str, str], texts: Iterable[str], scratch: Path, folder: Path
) -> Site:
    """Return a site in an image, which has the worker's uv and its settings, and may write to `folder`.

    `texts` are the job's requirements files.
    """
    from uv import find_uv_bin

    named = {name for text in texts for name in VARIABLE.findall(text)}
    env = {name: value for name, value in worker_env.items() if _FOR_UV.fullmatch(name) or name in named}
    home = Path(worker_env.get("HOME", "/"))
    if (home / ".netrc").exists():
        env.setdefault("NETRC", str(home / ".netrc"))
    paths = [find_uv_bin(), "/etc/uv", *(path for value in env.values() for path in value.split(","))]
    mounts = [Mount.at_same_path(path, is_read_only=True) for path in paths if _is_on_the_host(path)]
    config = Path(worker_env.get("XDG_CONFIG_HOME") or home / ".config", "uv")
    if config.is_dir():
        env["XDG_CONFIG_HOME"] = _CONFIG_INSIDE
        mounts.append(Mount(str(config), f"{_CONFIG_INSIDE}/uv", is_read_only=True))
    return Site(
        portable(worker_env) | env, InImage(container, scratch, [*mounts, Mount.at_same_path(folder)])
    )


def _is_on_the_host(value: str) -> bool:
    return value.startswith("/") and value != "/" and Path(value).exists()
