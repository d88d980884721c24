"""Read the fields of another service's job file, and report every field that the import does not use."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from nasq.errors import InputError, did_you_mean
from nasq.spec.distributions import FieldPath
from nasq.spec.errors import Lines, format_error
from nasq.spec.fields import dotted

IMAGE_NOTE = "needs workers with --containers; to use the workers' own libraries, delete `image`"
ARTIFACT_STORE_NOTE = "outputs go to the artifact store, and `nasq download` fetches them"


@dataclass
class SourceFile:
    """The state of reading one file, which all of its `Field` objects share."""

    name: str
    lines: Lines = field(default_factory=dict)
    read: set[FieldPath] = field(default_factory=set)
    """The paths of the fields that have been read."""
    notes: list[str] = field(default_factory=list)
    """Messages for the user about fields that were left out or that work differently."""


def _normalized_key(key: str) -> str:
    return key.replace("_", "").lower()


class Field:
    """A value in a job file, with its path for error messages.

    Keys match in both camelCase and snake_case, and null is the same as absent. Methods that return the value
    also mark it as read.
    """

    def __init__(self, source: SourceFile, value: Any, path: FieldPath = ()) -> None:
        self._source, self._value, self._path = source, value, path

    def __bool__(self) -> bool:
        """Return False if the value is absent or a default: zero, empty or an unspecified enum."""
        if isinstance(self._value, dict | list):
            return any(self._parts())
        if isinstance(self._value, str):
            return self._value not in ("", "0") and not self._value.endswith("_UNSPECIFIED")
        return bool(self._value)

    def __getitem__(self, name: str) -> "Field":
        if not isinstance(self._value, dict | None):
            self.refuse("expected a mapping of keys to values")
        parts = (self._value or {}).items()
        found = [
            Field(self._source, part, (*self._path, key))
            for key, part in parts
            if _normalized_key(key) == _normalized_key(name)
        ]
        given = [each for each in found if each._value is not None]
        if len(given) > 1:
            given[1].refuse("is given twice, under two names")
        if given:
            return given[0]
        return Field(self._source, None, (*self._path, name))

    def __iter__(self) -> Iterator["Field"]:
        if not isinstance(self._value, list | None):
            self.refuse("expected a list")
        return self._parts()

    @property
    def is_given(self) -> bool:
        return self._value is not None

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._value, dict)

    def required(self) -> "Field":
        """Return this field, or raise an InputError if it is absent or empty text."""
        if self._value in (None, ""):
            self.refuse("is missing")
        return self

    def text(self) -> str:
        """Return the value as text, which is empty if the field is absent."""
        value = self.raw()
        if isinstance(value, dict | list):
            self.refuse("expected text")
        if value is None:
            return ""
        if isinstance(value, bool):
            return str(value).lower()
        return str(value)

    def integer(self, minimum: int = 0) -> int:
        """Return the value as an integer of at least `minimum`. The file may write it as a string.

        Protobuf's JSON format does that for 64-bit integers.
        """
        number = self.number()
        if number < minimum or not number.is_integer():
            self.required().refuse(f"expected a whole number from {minimum}, not {self._value!r:.80}")
        return int(number)

    def number(self) -> float:
        """Return the value as a float, which is 0 if the field is absent."""
        try:
            return float(self.text() or 0)
        except ValueError:
            if "," in self.text():
                self.refuse(f"{self._value!r:.80} has a comma; write numbers like 1500 or 0.5")
            self.refuse(f"{self._value!r:.80} is not a number")

    def flag(self, default: bool = False) -> bool:
        text = self.text().lower()
        if text not in ("", "true", "false"):
            self.refuse(f"expected true or false, not {self._value!r:.80}")
        if text:
            return text == "true"
        return default

    def enum(self, names: Mapping[int, str]) -> str:
        """Return the name of an enum value, which the file may give by name or by number."""
        text = self.text().upper() or "0"
        by_text = {str(number): name for number, name in names.items()}
        by_text |= {name: name for name in names.values()}
        if text not in by_text:
            self.refuse(f"unknown value {self._value!r:.80}; {did_you_mean(text, names.values())}")
        return by_text[text]

    def raw(self) -> Any:
        """Return the value unconverted. This marks the field as read, with everything inside it."""
        self._source.read.add(self._path)
        return self._value

    def drop(self, why: str) -> None:
        """Add a note for the user that the import ignores this field, unless it holds only default values."""
        if self:
            self.raw()
            self.note(f"left out; {why}")

    def note(self, text: str) -> None:
        """Add a note for the user about this field."""
        self._source.notes.append(f"{dotted(self._path)}: {text}")

    def drop_unread(self) -> None:
        """Add a note for the user about each part of this field that the import never read, and so ignores.

        The notes omit the values, which may be secrets.
        """
        partly_read = {path[:length] for path in self._source.read for length in range(len(path))}

        def visit(part: Field) -> None:
            if part._path in partly_read and part._path not in self._source.read:
                for each in part._parts():
                    visit(each)
            elif part._path not in self._source.read:
                part.drop("nasq has nothing like it")

        visit(self)

    def refuse(self, cause: str) -> NoReturn:
        """Raise an InputError that names this field's file, line and path."""
        raise InputError(format_error(self._source.name, self._source.lines, self._path, cause))

    def embedded(self, value: Any) -> "Field":
        """Wrap `value`, a document that was stored as a string in this field, in a `Field` of its own.

        The new field keeps its own record of which parts have been read. So the caller must call
        `drop_unread` on it, to tell the user about the parts that were ignored.
        """
        return Field(replace(self._source, read=set()), value, self._path)

    def _parts(self) -> Iterator["Field"]:
        parts: Iterable[tuple[str | int, Any]] = ()
        if isinstance(self._value, dict):
            parts = self._value.items()
        elif isinstance(self._value, list):
            parts = enumerate(self._value)
        return (Field(self._source, part, (*self._path, key)) for key, part in parts)


def read_env(listed: Field) -> dict[str, str]:
    """Convert a list of `{name, value}` to a job's `env`, without the variables that the worker sets."""
    env = {}
    for each in listed:
        name = each["name"].required().text()
        if name.startswith("NASQ_") or name == "CUDA_VISIBLE_DEVICES":
            each["value"].raw()
            each.note(f"left out; the worker sets {name}")
        elif name in env:
            each["name"].refuse(f"{name} is given twice")
        else:
            env[name] = each["value"].text()
    return env
