"""Write a template's files into a folder."""

import os
from pathlib import Path

from nasq.errors import InputError

_HERE = Path(__file__).parent
_TOOLS = {"keras": "tensorflow", "torch": "pytorch"}


def write_template(template: str, framework: str, folder: Path) -> list[str]:
    """Write all of a template's files, or none if any of them exists. Return their names."""
    sources = {
        **{job.name: job for job in sorted((_HERE / template).glob("*.yaml"), reverse=True)},
        "model.py": _HERE / template / f"{framework}_model.py",
        "train.py": _HERE / "shared" / f"{framework}_train.py",
        "data.py": _HERE / "shared" / "data.py",
    }
    existing = [name for name in sources if os.path.lexists(folder / name)]
    if existing:
        raise InputError(
            f"{folder} already has {', '.join(existing)}, so nothing was written; give a new folder"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, source in sources.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(
                    source.read_text("utf-8").replace("tool: tensorflow", f"tool: {_TOOLS[framework]}")
                )
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return list(sources)
