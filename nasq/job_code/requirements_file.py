"""Read the lines of a pip requirements file, as any system's editor or shell writes them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Kind = Literal["file", "package", "links", "index"]
"""Another requirements file; a package; a further place to look for packages; or the default index."""

_KINDS: dict[str, Kind] = {
    "-r": "file",
    "--requirement": "file",
    "-c": "file",
    "--constraint": "file",
    "-e": "package",
    "--editable": "package",
    "-f": "links",
    "--find-links": "links",
    "-i": "index",
    "--index-url": "index",
    "--extra-index-url": "links",
}
_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_NAME_BEFORE_LOCATION = re.compile(r"[\w.-]+\s*(\[[^\]]*\])?\s*@\s*")
_AFTER_LOCATION = re.compile(r"(\[[^\]/]*\])?(\s*;.*|\s+--.*)?$")
"""The extras, the marker and the options that may follow a path or a URL."""
_LOOKS_LIKE_LOCATION = re.compile(r"^[.$]|^file:|/|\.(whl|zip|tar\.\w+|tgz)$")
_QUOTED_PATH = re.compile(r"""^((?:-e|--editable)[\s=]*)?(["'])(.*?)\2""")
_PATH_SEPARATOR = re.compile(r"\\(?![ \t])")
"""A backslash, unless it escapes a space."""


@dataclass(frozen=True)
class Line:
    """One entry of a requirements file, which may have been continued over several lines."""

    number: int
    text: str
    """The entry as uv reads it: without its comment, and with forward slashes in its path."""
    option: str
    """Such as `-r`. It is empty for a plain requirement."""
    location: str
    """The path or URL that the entry names, if it has a `kind`."""

    @property
    def kind(self) -> Kind | None:
        if self.option:
            return _KINDS.get(self.option)
        if not self.location:
            return None
        return "package"


def decoded(content: bytes) -> str:
    """Return a file's text. Windows PowerShell writes UTF-16. Bytes of a legacy code page become U+FFFD."""
    return content.decode(json.detect_encoding(content), errors="replace")


def read_lines(content: bytes) -> list[Line]:
    """Return the entries of a requirements file."""
    return [_line(number, text) for number, text in _entries(decoded(content))]


def location_in(requirement: str) -> str:
    """Return the path or URL from which a requirement comes, or "" if it comes from an index."""
    name = _NAME_BEFORE_LOCATION.match(requirement)
    if name:
        return _AFTER_LOCATION.sub("", requirement[name.end() :], count=1)
    location = _AFTER_LOCATION.sub("", requirement, count=1)
    if not _LOOKS_LIKE_LOCATION.search(location):
        return ""
    return location


def _entries(text: str) -> Iterator[tuple[int, str]]:
    """Yield each entry without its comment, and the number of its first line."""
    first, entry = 0, ""
    for number, line in enumerate([*re.split(r"\r\n|\r|\n", text), ""], 1):
        first = first or number
        line = _COMMENT.sub("", line).rstrip()
        ends_a_windows_folder = re.search(r"\\\S*\S\\$", line)  # as PowerShell completes it: .\lib\
        if line.endswith("\\") and not ends_a_windows_folder:
            entry += line[:-1]
            continue
        entry = (entry + line).strip()
        if entry:
            yield first, entry
        first, entry = 0, ""


def _line(number: int, text: str) -> Line:
    text = _QUOTED_PATH.sub(r"\1\3", _PATH_SEPARATOR.sub("/", text))
    found = _OPTION.fullmatch(text)
    if not found:
        return Line(number, text, "", location_in(text))
    option, value = found.groups()
    if _KINDS.get(option) == "package":
        return Line(number, text, option, location_in(value) or _AFTER_LOCATION.sub("", value, count=1))
    return Line(number, text, option, re.sub(r"\s+--.*", "", value).strip("\"'").replace("\\ ", " "))
