"""The data that a job brings, or expects on its workers."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, model_validator

from nasq.spec.fields import Spec, one_of, refuse

MAX_DATA_NAMES = 32


def data_name(given: object) -> str:
    """Return a name of data, or raise ValueError if it could not stand in a placeholder."""
    if not isinstance(given, str) or not re.fullmatch(r"[^\W\d][\w-]{0,63}", given):
        raise ValueError(f"{given!r:.80} is not a name for data; use one word that starts with a letter")
    return given


DataName = Annotated[str, BeforeValidator(data_name)]


def _local(path: Path) -> Path:
    if re.match(r"\w\w+:/", str(path)):
        raise ValueError(
            "expected a path on this machine, not a URL; for data that the workers have, give {from: worker}"
        )
    return path


class StoredData(Spec):
    """What was sent to the artifact store."""

    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    """A hash of the files' names and content."""
    files: int
    size: int
    """In bytes."""


class DataSpec(Spec):
    """A folder or a file that a job's trials read. A plain path stands for `{path: PATH}`."""

    path: Annotated[Path, AfterValidator(_local)] | None = None
    """Where it is on the submitter's machine."""
    source: Annotated[Literal["worker"], one_of("worker")] | None = Field(
        None, validation_alias=AliasChoices("from", "source")
    )
    """`worker`, if it is not sent, and is where `nasq worker --data NAME=PATH` says."""
    stored: StoredData | None = None
    """Set at submit."""

    @property
    def digest(self) -> str | None:
        """The digest of what was sent, or None if nothing was."""
        return self.stored.digest if self.stored else None

    @model_validator(mode="wrap")
    @classmethod
    def _plain_path(cls, given: Any, handler: Any) -> Any:
        if given is None or given == "":
            refuse("is empty; give a path, or {from: worker}")
        if isinstance(given, str | Path):
            given = {"path": given}
        elif not isinstance(given, dict | DataSpec):
            refuse(f"expected a path, or {{from: worker}}, not {given!r:.80}")
        return handler(given)

    @model_validator(mode="after")
    def _path_or_worker(self) -> Self:
        if (self.path is None) == (self.source is None):
            raise ValueError("give either a path, or {from: worker}")
        return self
