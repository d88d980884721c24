"""Follow a job's requirements through the files and folders of its code that they name."""

import hashlib
import posixpath
import re
from urllib.parse import unquote

from nasq.errors import did_you_mean
from nasq.job_code.bundle import Bundle
from nasq.job_code.job_files import is_job_file_or_log
from nasq.job_code.project_file import (
    Table,
    has_default_index,
    missing_from_lock,
    package_locations,
    read_toml,
    strings,
    table,
    tables,
    uses_workspace,
)
from nasq.job_code.requirements import Requirements, short_hash
from nasq.job_code.requirements_file import Line, decoded, location_in, read_lines

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_LEAVES_ITS_FOLDER = re.compile(rb"""\.\.[/\\"']|parent\.parent|parents\[|pardir|workspace|PROJECT_ROOT""")
"""What a package's build file has if it may use files outside the package's folder."""
_URL = re.compile(r"[a-z][a-z0-9+]+://")
_WINDOWS_ROOT = re.compile(r"/?[A-Za-z]:/|//")


class RequirementsReader:
    """Reads the requirements at one path in a job's code."""

    def __init__(self, code: Bundle, path: str) -> None:
        self._code = code
        self._names = set(code.names())
        self._used: set[str] = set()
        self._found = Requirements(path)

    def read(self) -> Requirements:
        found, path = self._found, self._found.path
        if path not in self._names:
            found.mistakes.append(self._why_missing(path))
        elif path.endswith((".yml", ".yaml")):
            found.mistakes.append(
                f"uv cannot read conda's {path}; give a requirements.txt or a pyproject.toml"
            )
        elif found.is_project:
            self._read_project(path)
        else:
            found.is_locked = bool(re.fullmatch(r"pylock\..*toml", posixpath.basename(path)))
            self._read_file(path)
            self._read_settings("")
        used = sorted(self._used)
        hashes = {
            name: hashlib.sha256(content).hexdigest()
            for name, content in zip(used, self._code.read(used), strict=True)
            if name in found.texts or not is_job_file_or_log(name, content)  # as beside `-e .`
        }
        found.digest = short_hash(path, hashes)
        return found

    def _read_file(self, path: str) -> None:
        self._used.add(path)
        if path.endswith((".toml", ".py", ".cfg")):  # uv reads these too, in their own formats
            self._used.update(self._names)
            return
        self._found.texts[path] = ""  # so that a file which names itself is read once
        folder, texts = posixpath.dirname(path), {}
        for line in read_lines(self._content(path)):
            place = f"{path}, line {line.number}"
            texts[line.number] = line.text
            if "--extra-index-url" in line.text:
                self._found.has_extra_index = True
            if "\ufffd" in line.text or "\0" in line.text:
                self._found.mistakes.append(f"{place}: this is not UTF-8; save the file in that encoding")
            elif line.kind == "package":
                self._add_package(line.location, "", place, is_conditional=";" in line.text)
            elif line.kind == "file":
                self._add_file(line.location, folder, place)
            elif line.kind:
                texts[line.number] = self._add_index(line, folder, place)
        numbers = range(1, max(texts, default=0) + 1)  # uv's errors quote them
        self._found.texts[path] = "".join(texts.get(number, "") + "\n" for number in numbers)

    def _add_file(self, location: str, folder: str, place: str) -> None:
        path = self._inside(location, folder, place)
        if not path:
            self._found.uses_outside_files = True
        elif path not in self._names:
            self._found.mistakes.append(f"{place}: {self._why_missing(path)}")
        elif path not in self._found.texts:
            self._read_file(path)

    def _add_index(self, line: Line, folder: str, place: str) -> str:
        """Add an index or a folder of wheels, and return its line for uv.

        pip looks for a folder beside the file, and then in its working folder. Each release of uv looks in
        only one of those.
        """
        found = self._found
        path = self._inside(line.location, folder, place)
        if path and not self._files_at(path):
            path = self._inside(line.location, "", None) or path
        if line.kind == "index":
            found.index_url = f"./{path}" if path else line.location
        if not path:
            found.uses_outside_files |= not line.location.startswith(("http", "${"))
            return line.text
        if not self._files_at(path):
            found.mistakes.append(f"{place}: {self._why_missing(path)}")
        index_folder = path
        if path.endswith(".html"):
            index_folder = posixpath.dirname(path)
        self._used.update(self._files_at(index_folder))
        return f"{line.option} ${{PROJECT_ROOT}}/{path}"

    def _read_project(self, path: str) -> None:
        found, folder = self._found, posixpath.dirname(path)
        project, lock_path = self._toml(path), posixpath.join(folder, "uv.lock")
        self._used.add(path)
        found.texts[path] = decoded(self._content(path))
        found.requires_python = next(strings(table(project, "project").get("requires-python")), None)
        is_dynamic = "dependencies" in strings(table(project, "project").get("dynamic"))
        if is_dynamic or "project" not in project or uses_workspace(project):
            self._used.update(self._names)
        for location in package_locations(project):
            self._add_package(location, folder, path, is_conditional=False)
        self._read_settings(folder)
        if lock_path in self._names:
            found.is_locked = True
            self._used.add(lock_path)
            lock = self._toml(lock_path)
            for package in tables(lock.get("package")):
                self._add_existing([each for each in strings(package.get("source")) if each != "."], folder)
            missing = missing_from_lock(project, lock)
            if missing:
                found.mistakes.append(f"{lock_path} is out of date for {missing}; run `uv lock`")

    def _read_settings(self, folder: str) -> None:
        """Read the settings that uv finds in its working folder."""
        own, project = (posixpath.join(folder, name) for name in ("uv.toml", "pyproject.toml"))
        settings: Table = {}
        if project in self._names:
            settings = table(self._toml(project, is_needed=False), "tool", "uv")
        if settings:
            self._used.add(project)
        if own in self._names:
            self._used.add(own)
            settings = settings | self._toml(own)
        self._found.has_default_index = self._found.is_project and has_default_index(settings)
        words = strings([value for name, value in settings.items() if name != "build-backend"])
        self._add_existing([location_in(word) or word for word in words], folder)

    def _add_package(self, location: str, folder: str, place: str, *, is_conditional: bool) -> None:
        """Add a package that is named by its path or URL. A conditional one may be for other machines."""
        if location.startswith("git+"):
            return
        path = self._inside(location, folder, None if is_conditional else place)
        if not path:
            self._found.uses_outside_files = True
        elif self._files_at(path):
            self._add_with_build_inputs(path)
        elif not is_conditional:
            self._found.mistakes.append(f"{place}: {self._why_missing(path)}")

    def _add_existing(self, words: list[str], folder: str) -> None:
        """Add the files and folders that any of these words name."""
        for word in filter(None, words):
            path = self._inside(word, folder, None)
            if path:
                self._add_with_build_inputs(path)

    def _add_with_build_inputs(self, path: str) -> None:
        self._used.update(self._files_at(path))
        build_files = self._names & {posixpath.join(path, name) for name in _BUILD_FILES}
        if any(_LEAVES_ITS_FOLDER.search(content) for content in self._code.read(build_files)):
            self._used.update(self._names)

    def _inside(self, location: str, folder: str, place: str | None) -> str | None:
        """Return the path in the code that a location names, or None if it is a URL or a worker's path.

        With a `place`, a path that no worker can have is a mistake.
        """
        path = location.replace("\\", "/")
        if path.startswith("file:"):
            path = unquote(re.sub(r"^file:(//(localhost)?)?|#.*", "", path))
        path = re.sub(r"^/?\$\{PROJECT_ROOT\}", ".", path)
        in_code = posixpath.normpath(posixpath.join(folder, path))
        if _WINDOWS_ROOT.match(path) or in_code.split("/")[0] == "..":
            if place:
                self._found.mistakes.append(
                    f"{place}: {path} is outside the job's code folder, which is all that workers get"
                )
            return None
        if _URL.match(path) or path.startswith("/") or "${" in path:
            return None
        return in_code

    def _files_at(self, path: str) -> set[str]:
        if path in (".", ""):
            return self._names
        return {name for name in self._names if name == path or name.startswith(f"{path}/")}

    def _content(self, path: str) -> bytes:
        return next(self._code.read([path]))

    def _toml(self, path: str, *, is_needed: bool = True) -> Table:
        try:
            return read_toml(self._content(path))
        except ValueError as error:
            if is_needed:
                self._found.mistakes.append(f"{path} is not valid TOML 1.0: {error}")
            return {}

    def _why_missing(self, path: str) -> str:
        for left_out, why in self._code.left_out.items():
            if f"{path}/".startswith(left_out.rstrip("/") + "/") or left_out.startswith(f"{path}/"):
                return f"{path} is not sent with the job's code, since {why.partition(';')[0]}"
        depth = path.count("/") + 1
        known = {"/".join(name.split("/")[:depth]) for name in self._names}
        hint = did_you_mean(path, known)
        cause = f"the code folder has no {path}"
        if hint.endswith("?"):
            cause += f"; {hint}"
        return cause
