"""Add a job's requirements to the packages that its image has, as `pip install` would in a Dockerfile.

uv takes no notice of packages outside an environment. So while it works, the environment has a stub for each
of the image's packages. uv keeps those that meet the requirements, and installs only the rest.
"""

import json
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from nasq._util.files import remove_tree
from nasq.policies.packages import Pins
from nasq.worker.environments.installer import Installer, Resolution
from nasq.worker.environments.interpreter import run_python

_LIST_PACKAGES = """
import importlib.metadata, json, site
print(json.dumps({
    "folders": site.getsitepackages(),
    "packages": [
        [each.metadata["Name"], each.version, each.requires, each.metadata.get_all("Provides-Extra")]
        for each in importlib.metadata.distributions()
    ],
}))
"""
_STUB_MARK = "nasq-stub"
_ADDED = re.compile(r"^ \+ (.*)", re.MULTILINE)


class ImageInstaller(Installer):
    """An `Installer` whose environments also have the packages of their base Python."""

    def install(self, folder: Path, resolution: Resolution) -> None:
        super().install(folder, resolution)
        packages = _site_packages(folder)
        for mark in list(packages.glob(f"*/{_STUB_MARK}")):
            remove_tree(mark.parent)
        lines = [f"import site; site.addsitedir({each!r})\n" for each in self._of_image["folders"]]
        (packages / "_nasq_image.pth").write_text("".join(lines), "utf-8")

    def _create(self, folder: Path) -> None:
        super()._create(folder)
        if self._requirements.is_locked:  # which says exactly what to install
            return
        seen = set()
        for name, version, requires, extras in self._of_image["packages"]:
            key = re.sub(r"[-_.]+", "_", name or "").lower()
            with suppress(InvalidVersion, TypeError):  # some of a system's packages have no valid one
                stub = _site_packages(folder) / f"{key}-{Version(version)}.dist-info"
                if key and key not in seen:
                    seen.add(key)
                    fields = {"Name": [name], "Version": [version], "Requires-Dist": requires or []}
                    _write_stub(stub, fields | {"Provides-Extra": extras or []})

    def _compile(self, preferred: Pins, required: Pins, git_requirements: list[str]) -> str:
        """Return the list of the packages that uv would add to the image's."""
        folder = self._scratch / "resolving"
        if not folder.exists():
            self._create(folder)
        command = [
            "pip",
            "install",
            "--dry-run",
            f"--python={folder}/bin/python",
            "--requirements",
            self._file,
        ]
        return "\n".join(_ADDED.findall(self._resolve_with(command, required, git_requirements)))

    @cached_property
    def _of_image(self) -> dict[str, Any]:
        return dict(json.loads(run_python(self._base_python, self._site, "-c", _LIST_PACKAGES)))


def _site_packages(environment: Path) -> Path:
    return next(environment.glob("lib/*/site-packages"))


def _write_stub(stub: Path, fields: dict[str, list[str]]) -> None:
    stub.mkdir()
    lines = [f"{field}: {value}\n" for field, values in fields.items() for value in values]
    (stub / "METADATA").write_text("".join(["Metadata-Version: 2.1\n", *lines]), "utf-8")
    (stub / _STUB_MARK).touch()
    record = [f"{stub.name}/{file},,\n" for file in ("METADATA", "RECORD", _STUB_MARK)]
    (stub / "RECORD").write_text("".join(record))
