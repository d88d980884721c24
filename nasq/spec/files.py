"""Reading a YAML or JSON file into plain values, with the line of every field."""

import json
import warnings
from pathlib import Path
from typing import Any, NoReturn, Self

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from nasq.errors import InputError
from nasq.spec.fields import dotted
from nasq.spec.problems import Lines

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 200_000
"""Counted with aliases expanded."""
MAX_DEPTH = 64

_YAML = "tag:yaml.org,2002:"


class _AsWritten:
    """A number that prints as it stood in the file, so that `3.10` in a command stays `3.10`."""

    text: str

    def written(self, text: str) -> Self:
        self.text = text
        return self

    def __str__(self) -> str:
        return self.text


class _Int(_AsWritten, int):
    pass


class _Float(_AsWritten, float):
    pass


def read_document(path: Path) -> tuple[dict[str, Any], Lines]:
    text = _read_text(path)
    yaml = YAML(typ="safe", pure=True)
    try:
        if path.suffix.lower() == ".json":
            json.loads(text)  # for JSON's own errors; the YAML parser then finds lines and repeated keys
            text = text.replace("\t", " ")
        with warnings.catch_warnings(action="ignore"):
            root = yaml.compose(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except MarkedYAMLError as error:
        cause = " ".join(filter(None, [error.context and f"{error.context}:", error.problem]))
        raise InputError(f"{path}:{error.problem_mark.line + 1}: not valid YAML: {cause}") from None
    except (YAMLError, ValueError, AssertionError) as error:
        raise InputError(f"{path}: cannot be parsed: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{path}: nested more than {MAX_DEPTH} levels deep") from None
    if not isinstance(root, MappingNode):
        raise InputError(f"{path}: expected a job, with the keys metric, space and search")
    walk = _Walk(path, yaml)
    return walk.value(root, ()), walk.lines


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than {MAX_FILE_BYTES:,} bytes, the limit for a job file")
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 or UTF-16 text; save it as UTF-8") from None


class _Walk:
    """Turns parsed nodes into values, within the limits and without losing a repeated key."""

    def __init__(self, file: Path, yaml: YAML) -> None:
        self.lines: Lines = {}
        self._file = file
        self._yaml = yaml
        self._values = 0

    def value(self, node: Node, path: tuple[str | int, ...], depth: int = 0) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            self._refuse(node, (), f"expands to more than {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            self._refuse(node, (), f"nested more than {MAX_DEPTH} levels deep")
        self.lines.setdefault(path, node.start_mark.line + 1)
        if not str(node.tag).startswith(_YAML):
            self._refuse(node, path, f"the tag {node.tag} is not supported")
        if isinstance(node, MappingNode):
            return self._mapping(node, path, depth)
        if isinstance(node, SequenceNode):
            return [self.value(item, (*path, i), depth + 1) for i, item in enumerate(node.value)]
        return self._scalar(node, path)

    def _mapping(self, node: Node, path: tuple[str | int, ...], depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key.value, str):
                self._refuse(key, path, "a key must be plain text")
            if key.tag == _YAML + "merge":
                for base in item.value if isinstance(item, SequenceNode) else [item]:
                    if not isinstance(base, MappingNode):
                        self._refuse(key, path, "<< takes a mapping, or a list of mappings")
                    inherited = self.value(base, path, depth + 1)
                    merged.update({name: v for name, v in inherited.items() if name not in merged})
                continue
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
        return number(value).written(node.value) if number else value

    def _text(self, node: Node, path: tuple[str | int, ...]) -> str:
        try:  # JSON writes a character beyond U+FFFF as two escapes, which the YAML parser leaves apart
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            self._refuse(node, path, "holds an escape that is no character")

    def _refuse(self, node: Node, path: tuple[str | int, ...], cause: str) -> NoReturn:
        place = f"{self._file}:{node.start_mark.line + 1}"
        raise InputError(": ".join(filter(None, [place, dotted(path), cause])))
