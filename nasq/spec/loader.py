"""Read a YAML or JSON file into plain values, within size limits, and record the line of every field."""

import json
import re
import shlex
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from nasq.errors import InputError
from nasq.spec.errors import Lines, hide_urls
from nasq.spec.fields import AsWritten, dotted

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000
"""The maximum number of values in a file, counted with YAML aliases expanded. A key counts as a value."""
MAX_CHARACTERS = 10_000_000
"""The maximum number of characters in a file's text values, counted with YAML aliases expanded."""
MAX_DEPTH = 64
SQLITE_HEADER = b"SQLite format 3\0"
OPTUNA_JOURNAL_START = b'{"op_code"'

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

_YAML = "tag:yaml.org,2002:"
_ESCAPED_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
"""The characters that JSON allows unescaped in a string, but that YAML requires to be escaped."""
_JSON_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(?:(\s++):)?')
"""A JSON string, and any whitespace between it and a colon. YAML allows no line break there."""
_NUMBER_ADVICE = "write numbers like 1500 or 0.5"


class _Int(AsWritten, int):
    """An integer that keeps its written form."""


class _Float(AsWritten, float):
    """A float that keeps its written form."""


def read_document(path: Path, expected: str) -> tuple[dict[str, Any], Lines]:
    """Return the mapping in a YAML or JSON file, and the line number of each of its fields.

    Any fault in the file raises an InputError. `expected` is the message for a file that is not a mapping.
    """
    try:
        return _parse(_read_text(path), str(path), path.suffix.lower() == ".json", expected)
    except InputError as error:
        raise InputError(hide_urls(str(error))) from None


def read_mapping(text: str, name: str) -> dict[str, Any]:
    """Return the mapping in the text of the YAML or JSON file `name`, or raise an InputError."""
    return _parse(text, name, name.lower().endswith(".json"), "expected a mapping")[0]


def empty_list_in(text: str, name: str, key: str) -> str:
    """Return the text of the file `name` with `[]` for a top-level key's value, and all else as it is.

    Raises an InputError if that would change the meaning of the rest, as when the value has an anchor.
    """
    wanted: dict[str, Any] = read_mapping(text, name) | {key: []}
    if name.lower().endswith(".json"):
        for found in re.finditer(rf'"{re.escape(key)}"\s*:\s*', text):
            with suppress(ValueError):
                end = json.JSONDecoder().raw_decode(text, found.end())[1]
                changed = f"{text[: found.end()]}[]{text[end:]}"
                if read_mapping(changed, name) == wanted:
                    return changed
    else:
        with warnings.catch_warnings(action="ignore"):
            entries = YAML(typ="safe", pure=True).compose(text).value
        for found, value in entries:
            if found.value == key:
                last_node = value
                if isinstance(value, SequenceNode) and not value.flow_style:
                    last_node = value.value[-1]
                end = len(text[: last_node.end_mark.index].rstrip())
                changed = f"{text[: found.end_mark.index]}: []{text[end:]}"
                if read_mapping(changed, name) == wanted:
                    return changed
    raise InputError(f"{name}: {key} cannot be taken out")


def read_embedded(text: str, refuse: Callable[[str], NoReturn]) -> dict[str, Any]:
    """Parse a JSON object that is stored as a string inside a file. Errors are passed to `refuse`."""
    try:
        return _parse(text, "its text", True, "expected a JSON object")[0]
    except InputError as error:
        refuse(str(error))


def _with_colon_first(string: re.Match[str]) -> str:
    """Move a colon that follows a match of `_JSON_STRING` in front of the whitespace before it."""
    if string[2]:
        return f"{string[1]}:{string[2]}"
    return string[0]


def _parse(text: str, path: str, is_json: bool, expected: str) -> tuple[dict[str, Any], Lines]:
    yaml = YAML(typ="safe", pure=True)
    try:
        if is_json:
            json.loads(text)  # reports JSON syntax errors; the YAML parser finds lines and repeated keys
            text = _ESCAPED_IN_YAML.sub(lambda found: json.dumps(found[0])[1:-1], text.replace("\t", " "))
            text = _JSON_STRING.sub(_with_colon_first, text)
        with warnings.catch_warnings(action="ignore"):
            root = yaml.compose(text)
    except json.JSONDecodeError as error:
        comma = re.search(r"\d+,\d+$", text[max(error.pos - 40, 0) : error.pos + 1])
        if comma:
            cause = f"a number has a comma; {_NUMBER_ADVICE}"
        else:
            cause = f"not valid JSON: {error.msg}"
        raise InputError(f"{path}:{error.lineno}: {cause}") from None
    except MarkedYAMLError as error:
        cause = " ".join(filter(None, [error.context and f"{error.context}:", error.problem]))
        raise InputError(f"{path}:{error.problem_mark.line + 1}: not valid YAML: {cause}") from None
    except (YAMLError, ValueError, AssertionError) as error:
        raise InputError(f"{path}: cannot be parsed: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None
    if not isinstance(root, MappingNode):
        raise InputError(f"{path}: {expected}")
    converter = _NodeConverter(path, yaml, is_json)
    return converter.value(root, ()), converter.lines


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if raw.startswith(SQLITE_HEADER):
            advice = f"for an Optuna study: nasq import {shlex.quote(str(path))} --study NAME"
            raise InputError(f"{path}: is a SQLite database, not a job file; {advice}")
        if raw.startswith(OPTUNA_JOURNAL_START):
            raise InputError(
                f"{path}: is Optuna's journal, not a job file; use `nasq import` with --study NAME"
            )
        if len(raw) > MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than {MAX_FILE_BYTES:,} bytes, the limit for a job file")
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(
            f"{path}: not UTF-8 or UTF-16 text; if it is a YAML or JSON file, save it as UTF-8"
        ) from None


def _are_adjacent(one: Node, other: Node) -> bool:
    """Return whether two nodes are scalars with only a comma between them."""
    are_scalars = isinstance(one, ScalarNode) and isinstance(other, ScalarNode)
    return are_scalars and other.start_mark.index == one.end_mark.index + 1


class _NodeConverter:
    """Converts YAML nodes to plain values. It enforces the size limits and rejects repeated keys."""

    def __init__(self, file: str, yaml: YAML, is_json: bool) -> None:
        self._is_json = is_json
        self.lines: Lines = {}
        self._file = file
        self._yaml = yaml
        self._values = self._characters = 0

    def value(self, node: Node, path: tuple[str | int, ...], depth: int = 0) -> Any:
        """Convert a node and its children, and record their line numbers in `lines`."""
        self._values += 1
        if depth > MAX_DEPTH:
            self._refuse(node, (), _TOO_DEEP)
        if self._values > MAX_VALUES:
            self._refuse(node, (), f"expands to more than {MAX_VALUES:,} values")
        if self._characters > MAX_CHARACTERS:
            self._refuse(node, (), f"expands to more than {MAX_CHARACTERS:,} characters")
        if not self._is_json:
            self._check_commas(node, path)
        self.lines.setdefault(path, node.start_mark.line + 1)
        if not str(node.tag).startswith(_YAML):
            self._refuse(node, path, f"the tag {node.tag} is not supported")
        if isinstance(node, MappingNode):
            return self._mapping(node, path, depth)
        if isinstance(node, SequenceNode):
            return [self.value(item, (*path, i), depth + 1) for i, item in enumerate(node.value)]
        return self._scalar(node, path)

    def _check_commas(self, node: Node, path: tuple[str | int, ...]) -> None:
        """Reject a number that is written with a decimal comma, such as `0,5`.

        YAML would silently read it as text, or as two items if it is inside brackets.
        """
        if isinstance(node, ScalarNode):
            if path[:1] == ("space",) and not node.style and re.fullmatch(r"[-+]?\d+,\d+", node.value):
                self._refuse(
                    node, path, f"{node.value} has a comma; {_NUMBER_ADVICE}, and such text in quotes"
                )
            return
        if isinstance(node, MappingNode):  # in `{low: 0,5}`, 5 is a key with no value
            neighbours = [(one[1], other[0]) for one, other in pairwise(node.value) if other[1].value == ""]
        else:  # in `[1,2,3]`, no comma has a space after it, so all of them are separators
            neighbours = [(a, b) for a, b in pairwise(node.value) if a.end_mark.line == b.start_mark.line]
            if all(
                _are_adjacent(one, other) and not re.match(r"0\d", other.value) for one, other in neighbours
            ):
                return
        for one, other in neighbours:
            if (
                _are_adjacent(one, other)
                and not (one.style or other.style)
                and re.fullmatch(r"[-+]?\d+ \d+([eE][-+]?\d+)?", f"{one.value} {other.value}")
            ):
                advice = f"{_NUMBER_ADVICE}, and put a space after a comma that separates two numbers"
                self._refuse(one, path, f"{one.value},{other.value} has a comma; {advice}")

    def _mapping(self, node: Node, path: tuple[str | int, ...], depth: int) -> dict[str, Any]:
        """Convert a mapping. Its own keys override those that it merges with `<<`."""
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key.value, str):
                self._refuse(key, path, "a key must be plain text")
            if key.tag == _YAML + "merge":
                bases = item.value if isinstance(item, SequenceNode) else [item]
                for base in bases:
                    if not isinstance(base, MappingNode):
                        self._refuse(key, path, "<< takes a mapping, or a list of mappings")
                    inherited = self.value(base, path, depth + 1)
                    merged.update({name: v for name, v in inherited.items() if name not in merged})
                continue
            self._values += 1
            name = self._text(key, path)
            if name in own:
                self._refuse(key, (*path, name), "this key is given twice")
            self.lines[*path, name] = key.start_mark.line + 1
            own[name] = self.value(item, (*path, name), depth + 1)
        return merged | own

    def _scalar(self, node: Node, path: tuple[str | int, ...]) -> Any:
        kind = str(node.tag).removeprefix(_YAML)
        if kind in ("str", "timestamp", "value", "merge"):
            return self._text(node, path)
        if kind not in ("int", "float", "bool", "null"):
            self._refuse(node, path, f"the tag !!{kind} is not supported")
        try:
            value = self._yaml.constructor.construct_object(node)
        except (ValueError, LookupError):
            self._refuse(node, path, f"{node.value!r:.80} cannot be read as {kind}")
        number = {"int": _Int, "float": _Float}.get(kind)
        if number:
            return number(value).written(node.value)
        return value

    def _text(self, node: Node, path: tuple[str | int, ...]) -> str:
        self._characters += len(node.value)
        try:  # JSON writes a character beyond U+FFFF as two escapes, which the YAML parser does not join
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            self._refuse(node, path, "has a \\u escape that is not a valid Unicode character")

    def _refuse(self, node: Node, path: tuple[str | int, ...], cause: str) -> NoReturn:
        place = f"{self._file}:{node.start_mark.line + 1}"
        raise InputError(": ".join(filter(None, [place, dotted(path), cause])))
