"""Identify a job's `requirements` by their content, so that jobs with the same ones share an environment."""

import hashlib
import json
import posixpath
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress

from nasq.artifacts.bundle import Bundle
from nasq.errors import InputError, did_you_mean

_WORD = re.compile(r"""(?:-[rce]=?|file:(?://)?)?(?:\$\{PROJECT_ROOT\}/)?([^\s='"\[\],;@]+)""")
"""A word that may be a path, without what pip allows in front of one."""


def requirements_digest(code: Bundle, path: str) -> str:
    """Return a hash of a requirements file or `pyproject.toml`, and of the files in the code that it names.

    Raises:
        InputError: The code has no such file, or it is conda's.
    """
    names = set(code.names())
    if path not in names:
        causes = [
            why
            for each, why in code.left_out.items()
            if each == path or path.startswith(each.rstrip("/") + "/")
        ]
        if causes:
            raise InputError(f"{path} is not sent with the job's code, since {causes[0].partition(';')[0]}")
        known = sorted(name for name in names if re.search(r"req.*\.(txt|in)$|pyproject\.toml$", name))
        raise InputError(
            f"the code folder has no file {path}" + (f"; {did_you_mean(path, known)}" if known else "")
        )
    if path.endswith((".yml", ".yaml")):
        raise InputError(f"uv cannot read conda's {path}; give a requirements.txt or a pyproject.toml")
    used = sorted(_with_named_files(code, path, names, set()))
    hashes = [hashlib.sha256(content).hexdigest() for content in code.read(used)]
    return hashlib.sha256(json.dumps([path, used, hashes]).encode()).hexdigest()[:16]


def _with_named_files(code: Bundle, path: str, names: set[str], seen: set[str]) -> set[str]:
    """Add a file to `seen`, with the files that it names and those in the local packages that it names."""
    seen.add(path)
    for word in _words(path, *code.read([path])):
        for named in {
            posixpath.normpath(posixpath.join(base, word)) for base in ("", posixpath.dirname(path))
        }:
            if named in names - seen:
                _with_named_files(code, named, names, seen) if named.endswith((".txt", ".in")) else seen.add(
                    named
                )
            elif word.startswith(".") or "/" in word:
                seen.update(name for name in names if named == "." or name.startswith(f"{named}/"))
    return seen


def _words(path: str, content: bytes) -> Iterator[str]:
    """Yield those words of a file that may name other files of the environment."""
    text = content.decode(errors="ignore").replace("\0", "")  # which leaves the ASCII of UTF-16 too
    if posixpath.basename(path) != "pyproject.toml":
        yield from _WORD.findall(re.sub(r"(^|\s)#[^\r\n]*", "", text.lstrip("\ufeff")))
        return
    yield from ("uv.lock", "uv.toml")
    with suppress(tomllib.TOMLDecodeError, AttributeError):  # uv will say what is wrong
        document = tomllib.loads(text.lstrip("\ufeff"))
        project, uv = document.get("project", {}), document.get("tool", {}).get("uv", {})
        if "dependencies" in project.get("dynamic", ()) or "workspace" in uv:
            yield "."
        words = _WORD.findall(json.dumps([project.get("dependencies"), uv], ensure_ascii=False, default=str))
        sources = [each.get("path") for each in uv.get("sources", {}).values() if isinstance(each, dict)]
        yield from [*words, *(f"./{each}" for each in sources if each)]
