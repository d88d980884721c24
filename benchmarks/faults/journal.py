"""The journal that the trials write. A run is one process: one rank of one attempt."""

from pathlib import Path
from typing import Any

Json = dict[str, Any]

_FIELDS = {
    "what": str,
    "trial": str,
    "attempt": int,
    "rank": int,
    "worker": str,
    "run": str,
    "at": float,
    "step": int,
    "architecture": str,
    "saved_by": str,
}


def journal(path: Path) -> list[Json]:
    """`saved_by` is the architecture that wrote the checkpoint from which the run started, or `nobody`."""
    return [
        {name: kind(word) for (name, kind), word in zip(_FIELDS.items(), line.split(), strict=True)}
        for line in path.read_text().splitlines()
    ]


def is_of(start: Json, attempt: Json) -> bool:
    """Whether the run with this first line can belong to an attempt of its trial, as Redis recorded that."""
    return attempt["at"] <= start["at"] and attempt["workers"][start["rank"] :][:1] == [start["worker"]]


def surviving(lines: list[Json], attempts: dict[str, list[Json]]) -> list[Json]:
    """The lines of the runs that belong to these attempts. An older Redis gives out their numbers again."""
    runs = {
        line["run"]
        for line in lines
        if line["what"] == "start"
        for attempt in attempts.get(line["trial"], [])[line["attempt"] - 1 :][:1]
        if is_of(line, attempt)
    }
    return [line for line in lines if line["run"] in runs]
