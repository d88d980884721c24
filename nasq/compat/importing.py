"""Convert another service's job file to a nasq job file."""

import io
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from nasq.compat.batchai.job import batch_job, is_batch_job
from nasq.compat.pyglove import is_space, space_of
from nasq.compat.reader import Field, SourceFile
from nasq.compat.vertex.job import is_nas_job, nas_job
from nasq.errors import InputError
from nasq.spec.errors import explain
from nasq.spec.job import NasJobSpec
from nasq.spec.loader import read_document
from nasq.spec.space import Space

if TYPE_CHECKING:
    from nasq.client.job import Job

_EXPECTED = "expected a Vertex AI NasJob, a PyGlove search space or a Batch AI job"


@dataclass(frozen=True)
class ImportedJob:
    """The result of `import_job`.

    Attributes:
        fields: The fields of the nasq job file. If only a search space was imported, this has only `space`.
        notes: A message for each field of the original that was left out, or that works differently in nasq.
    """

    fields: dict[str, Any]
    notes: list[str]

    @property
    def spec(self) -> NasJobSpec:
        """The job as a `NasJobSpec`, whose `code` is the current folder.

        Raises:
            InputError: If only a search space was imported, which is not a whole job.
        """
        return NasJobSpec.checked(self.fields)

    @property
    def text(self) -> str:
        """The job file, as YAML text."""
        yaml, stream = YAML(), io.StringIO()
        yaml.width = 1 << 20
        yaml.indent(sequence=4, offset=2)
        yaml.dump(_styled(self.fields), stream)
        return stream.getvalue()


def import_job(
    path: str | Path, *, command: str | Sequence[str] | None = None, warm_start: "Job | None" = None
) -> ImportedJob:
    """Convert a Vertex AI `NasJob`, a PyGlove search space or a Batch AI `job.json` to a nasq job.

    Args:
        path: The JSON or YAML file. The kind of job is detected from its content.
        command: For a `NasJob`, the command that replaces the container image's entry point. A string is
            split into words as a shell would split it.
        warm_start: For a `NasJob` that resumes another job, the nasq job that it resumes.

    Returns:
        The converted job, with notes on what was left out or works differently.

    Raises:
        InputError: If the file cannot be read, is of none of these kinds, or cannot be converted to a valid
            job, or if a `NasJob` needs `warm_start` and it is not given.
    """
    try:
        if isinstance(command, str):
            words = shlex.split(command)
        else:
            words = list(command or ())
    except ValueError:
        raise InputError(f"command: {command!r} has a quotation mark that is not closed") from None
    data, lines = read_document(Path(path), _EXPECTED)
    source = SourceFile(str(path), lines)
    document = Field(source, data)
    if is_nas_job(document):
        earlier = None
        if warm_start:
            earlier = (warm_start.id, warm_start.spec)
        fields = nas_job(document, words, earlier)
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
    document.drop_unread()
    try:
        if "search" in fields:
            NasJobSpec.model_validate(fields)
        else:
            Space.model_validate(fields["space"])
    except ValidationError as error:
        raise InputError(explain(error, f"{path}, as a nasq job", {})) from None
    return ImportedJob(fields, list(dict.fromkeys(source.notes)))


def _styled(value: Any) -> Any:
    """Prepare a value for YAML output: put short lists on one line, and quote text that could be misread."""
    if isinstance(value, str) and not re.fullmatch(r"[\w$/(-][\w$/=.()\[\] -]*", value):
        return DoubleQuotedScalarString(value)
    if isinstance(value, dict):
        return {_styled(key): _styled(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = CommentedSeq(map(_styled, value))
    if len(repr(value)) < 90:
        items.fa.set_flow_style()
    return items
