"""The pydantic base class and the field types that all parts of a job's specification share."""

import re
from datetime import timedelta
from typing import Annotated, Any, NoReturn, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticCustomError

from nasq.errors import did_you_mean

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = re.compile(
    r"(\d+(?:\.\d+)?)\s*(days?|hours?|hrs?|minutes?|mins?|seconds?|secs?|[dhms])(?![a-z])\s*"
)
MAX_SECONDS = 10**9
INTERNAL_KEYS = ("pilot", "environment_digest", "sent_data", "worker_data", "stored", "submitter")
"""The keys that nasq sets itself in a stored spec."""


class AsWritten:
    """A number that prints as it was written in the file, so that `3.10` in a command stays `3.10`."""

    text: str

    def written(self, text: str) -> Self:
        self.text = text
        return self

    def __str__(self) -> str:
        return self.text


def refuse(cause: str, *path: str | int) -> NoReturn:
    """Raise a validation error for the field at `path`, which is relative to the value being validated."""
    error = PydanticCustomError("refused", "{cause}", {"cause": cause})
    raise ValidationError.from_exception_data("spec", [{"type": error, "loc": path, "input": None}])


def dotted(path: tuple[str | int, ...]) -> str:
    return ".".join(map(str, path))


class Spec(BaseModel):
    """The base class of the pydantic models that make up a job's specification.

    It rejects an unknown key, and suggests the most similar known key.
    """

    model_config = ConfigDict(
        extra="forbid", validate_assignment=True, hide_input_in_errors=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known = set(cls.model_fields)
            for field in cls.model_fields.values():
                if isinstance(field.validation_alias, AliasChoices):
                    known.update(map(str, field.validation_alias.choices))
            for key in data:
                if key not in known:
                    public = [name for name in cls.model_fields if name not in INTERNAL_KEYS]
                    refuse(f"unknown key; {did_you_mean(key, public)}", str(key))
        return data


def as_list(given: object) -> list[Any]:
    """Return the values of a field that takes a list, one value, or nothing."""
    if isinstance(given, list | tuple):
        return list(given)
    if given is None:
        return []
    return [given]


def one_of(*names: str) -> BeforeValidator:
    """Return a validator that accepts any of `names` in any letter case, and returns it in lower case."""

    def check(value: object) -> str:
        if isinstance(value, str) and value.lower() in names:
            return value.lower()
        raise ValueError(f"unknown value {value!r}; {did_you_mean(value, names)}")

    return BeforeValidator(check)


def _number(value: object) -> object:
    """Reject booleans, which pydantic would take as numbers, and text such as `0,5`."""
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d+,\d+", value.strip()):
        raise ValueError(f"{value!r} has a comma; write numbers like 1500 or 0.5")
    return value


def parse_duration(text: str) -> float | None:
    """Return the seconds in text such as `1h30m` or `2 days`, or None if it is not numbers with units."""
    text = text.strip().lower()
    if not text or _DURATION_PART.sub("", text):
        return None
    return sum(float(count) * _SECONDS[unit[0]] for count, unit in _DURATION_PART.findall(text))


def _seconds(value: object) -> object:
    """Convert a timedelta, or text such as `1h30m`, to seconds."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(_number(value), str):
        return value
    seconds = parse_duration(str(value))
    if seconds is not None:
        return seconds
    try:
        return float(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a duration; write it like 90, 45s, 10m, 1h30m or 3d") from None


def _as_text(value: object) -> object:
    """Convert a boolean, a number or a path to text."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        raise ValueError('expected text; in YAML, put a placeholder in quotes, as in "{lr}"')
    if isinstance(value, int | float) or hasattr(value, "__fspath__"):
        return str(value)
    return value


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("may not hold a NUL character")
    return text


Integer = Annotated[int, BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(_number)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Duration = Annotated[
    float, Field(gt=0, le=MAX_SECONDS), BeforeValidator(_seconds, json_schema_input_type=float | str)
]
Text = Annotated[
    str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool), AfterValidator(_without_nul)
]
"""Text that is valid in a command line or an environment variable. A number keeps its written form."""
