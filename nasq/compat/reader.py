"""Reading another service's job, so that no field goes unaccounted for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from nasq.errors import InputError, nearest
from nasq.spec.distributions import Where
from nasq.spec.errors import Lines, located
from nasq.spec.fields import dotted

NO_IMAGES = "nasq starts no image, so install its libraries on the workers"
OWN_STORE = "outputs go to the artifact store, and `nasq download` fetches them"


@dataclass
class Source:
    name: str
    lines: Lines = field(default_factory=dict)
    read: set[Where] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def _folded(key: str) -> str:
    return key.replace("_", "").lower()


class Field:
    """A value and its place. Names match in camelCase and in snake_case, and null is the same as absent."""

    def __init__(self, source: Source, value: Any, path: Where = ()) -> None:
        self._source, self._value, self._path = source, value, path

    def __bool__(self) -> bool:
        """False for what a writer may as well leave out: zeros, empty values and unspecified enums."""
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
            if _folded(key) == _folded(name)
        ]
        if len(given := [each for each in found if each._value is not None]) > 1:
            given[1].refuse("is given twice, under two names")
        return given[0] if given else Field(self._source, None, (*self._path, name))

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
        if self._value in (None, ""):
            self.refuse("is missing")
        return self

    def text(self) -> str:
        value = self._take()
        if isinstance(value, dict | list):
            self.refuse("expected text")
        return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    def whole(self, least: int = 0) -> int:
        """A 64-bit number may be written as a string."""
        if (number := self.number()) < least or not number.is_integer():
            self.required().refuse(f"expected a whole number from {least}, not {self._value!r:.80}")
        return int(number)

    def number(self) -> float:
        try:
            return float(self.text() or 0)
        except ValueError:
            comma = "has a comma; write numbers like 1500 or 0.5" if "," in self.text() else "is not a number"
            self.refuse(f"{self._value!r:.80} {comma}")

    def flag(self, default: bool = False) -> bool:
        if (text := self.text().lower()) not in ("", "true", "false"):
            self.refuse(f"expected true or false, not {self._value!r:.80}")
        return text == "true" if text else default

    def enum(self, names: Mapping[int, str]) -> str:
        """The name, whether that or its number was written."""
        text = self.text().upper() or "0"
        by_text = {str(number): name for number, name in names.items()} | {
            name: name for name in names.values()
        }
        if text not in by_text:
            self.refuse(f"unknown value {self._value!r:.80}; {nearest(text, names.values())}")
        return by_text[text]

    def raw(self) -> Any:
        return self._take()

    def leave(self, why: str) -> None:
        """Report all of this as not carried over, if it holds anything."""
        if self:
            self._take()
            self.note(f"left out; {why}")

    def note(self, text: str) -> None:
        self._source.notes.append(f"{dotted(self._path)}: {text}")

    def leave_the_rest(self) -> None:
        """Report whatever has not been read. Values are never shown, since they may be secrets."""
        opened = {path[:length] for path in self._source.read for length in range(len(path))}

        def visit(part: Field) -> None:
            if part._path in opened and part._path not in self._source.read:
                for each in part._parts():
                    visit(each)
            elif part._path not in self._source.read:
                part.leave("nasq has nothing like it")

        visit(self)

    def refuse(self, cause: str) -> NoReturn:
        raise InputError(located(self._source.name, self._source.lines, self._path, cause))

    def within(self, value: Any) -> "Field":
        """The document that this text holds. Its caller accounts for its fields."""
        return Field(replace(self._source, read=set()), value, self._path)

    def _take(self) -> Any:
        self._source.read.add(self._path)
        return self._value

    def _parts(self) -> Iterator["Field"]:
        value = self._value
        parts = (
            value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ())
        )
        return (Field(self._source, part, (*self._path, key)) for key, part in parts)


def variables(listed: Field) -> dict[str, str]:
    """A job's `env`, from a list of names and values."""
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
