"""A job's code as a zip archive."""

import io
import stat
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

CODE_MARKER = ".nasq-code"
"""Marks a folder that `nasq download --code` has made."""


@dataclass(frozen=True)
class Bundle:
    """A job's code as a zip archive, with the archive's SHA-256 digest."""

    digest: str
    data: bytes = field(repr=False)
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The paths that trials may miss, each with why it was left out. A folder's ends with a slash."""
    git_commit: str | None = None
    git_dirty: bool = False
    """Whether the files differ from that commit's."""
    masked: tuple[str, ...] = ()
    """The files that are sent without their `notify` URLs."""

    def read(self, names: Iterable[str]) -> Iterator[bytes]:
        """Yield the content of some of the files."""
        with zipfile.ZipFile(io.BytesIO(self.data)) as archive:
            yield from map(archive.read, names)

    def names(self) -> list[str]:
        """Return the names of the files in the archive, the largest first."""
        with zipfile.ZipFile(io.BytesIO(self.data)) as archive:
            return [entry.filename for entry in sorted(archive.infolist(), key=lambda each: -each.file_size)]


def plain_mode(mode: int) -> int:
    """Return the permissions that a file of a job's code keeps: only whether its owner may run it counts."""
    if mode & stat.S_IXUSR:
        return 0o755
    return 0o644


def unpack(data: bytes, folder: Path) -> None:
    """Extract a zip archive of a job's code into a folder, which is created if needed.

    `ZipFile.extract` writes only inside the folder, and creates no links.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for entry in archive.infolist():
            Path(archive.extract(entry, folder)).chmod(plain_mode(entry.external_attr >> 16))
