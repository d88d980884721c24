"""Turning another service's job file into one of nasq's."""

import io
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from nasq.compat.batchai.job import batch_job, is_batch_job
from nasq.compat.pyglove import is_space, space_of
from nasq.compat.reader import Field, Source
from nasq.compat.vertex.job import is_nas_job, nas_job
from nasq.errors import InputError
from nasq.spec.errors import explain
from nasq.spec.job import NasJobSpec
from nasq.spec.loader import read_document
from nasq.spec.space import Space

_EXPECTED = "expected a Vertex AI NasJob, a PyGlove search space or a Batch AI job"


class _Job(Protocol):
    id: str

    @property
    def spec(self) -> NasJobSpec: ...


@dataclass(frozen=True)
class ImportedJob:
    fields: dict[str, Any]
    """Those of a job file. A search space by itself gives `space` alone."""
    notes: list[str]
    """Each field that was left out, or that works differently here."""

    @property
    def spec(self) -> NasJobSpec:
        """Its code is the current folder."""
        return NasJobSpec.checked(self.fields)

    @property
    def text(self) -> str:
        """The job file, as YAML."""
        yaml, stream = YAML(), io.StringIO()
        yaml.width = 1 << 20
        yaml.indent(sequence=4, offset=2)
        yaml.dump(_laid_out(self.fields), stream)
        return stream.getvalue()


def import_job(
    path: str | Path, *, command: str | Sequence[str] | None = None, warm_start: _Job | None = None
) -> ImportedJob:
    """Read a Vertex AI `NasJob`, a PyGlove search space or a Batch AI `job.json`.

    For a `NasJob`, `command` stands in for the image's entry point, and `warm_start` is the job it resumes.
    """
    try:
        words = shlex.split(command) if isinstance(command, str) else list(command or ())
    except ValueError:
        raise InputError(f"command: {command!r} has a quotation mark that is not closed") from None
    data, lines = read_document(Path(path), _EXPECTED)
    source = Source(str(path), lines)
    document = Field(source, data)
    if is_nas_job(document):
        fields = nas_job(document, words, (warm_start.id, warm_start.spec) if warm_start else None)
    elif is_space(document):
        fields = {"space": space_of(document)}
    elif is_batch_job(document):
        fields = batch_job(document)
    else:
        document.refuse(_EXPECTED)
    if not is_nas_job(document):
        source.notes += [
            f"{name}: unused; it is for a NasJob"
            for name, given in (("command", words), ("warm start", warm_start))
            if given
        ]
    document.leave_the_rest()
    try:
        NasJobSpec.model_validate(fields) if "search" in fields else Space.model_validate(fields["space"])
    except ValidationError as error:
        raise InputError(explain(error, f"{path}, as a nasq job", {})) from None
    return ImportedJob(fields, list(dict.fromkeys(source.notes)))


def _laid_out(value: Any) -> Any:
    """Short lists go on one line, and any text that could be read otherwise is quoted."""
    if isinstance(value, str) and not re.fullmatch(r"[\w$/(-][\w$/=.()\[\] -]*", value):
        return DoubleQuotedScalarString(value)
    if isinstance(value, dict):
        return {_laid_out(key): _laid_out(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = CommentedSeq(map(_laid_out, value))
    if len(repr(value)) < 90:
        items.fa.set_flow_style()
    return items
