"""Create the folders into which a trial's files are downloaded."""

import stat
from collections.abc import Iterable
from pathlib import Path


def make_folders(root: Path, paths: Iterable[str]) -> None:
    """Create `root`, and the folders at `paths` below it. Those of `paths` that exist are made writable."""
    root.mkdir(parents=True, exist_ok=True)
    for folder in (root / path for path in sorted(paths)):
        folder.mkdir(parents=True, exist_ok=True)
        if (mode := stat.S_IMODE(folder.stat().st_mode)) & stat.S_IRWXU != stat.S_IRWXU:
            folder.chmod(mode | stat.S_IRWXU)
