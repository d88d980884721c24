"""The trial as the user's code sees it."""

from __future__ import annotations

import json
import operator
import os
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NoReturn

REJECT = "nasq.reject"
ERROR = "nasq.error"
"""Keys of the metrics file that carry a reason, not a number."""


class Rejected(SystemExit):
    """Raised by `Trial.reject`. As an exit, it passes through `except Exception`."""


class Trial:
    """One architecture to train.

    A worker makes it for a real trial. `Trial(params=...)` makes one for debugging in place: it
    prints its reports, and its folders are temporary unless given.
    """

    def __init__(
        self,
        params: dict[str, Any],
        args: dict[str, Any] | None = None,
        stage: str = "search",
        output_dir: str | Path | None = None,
        checkpoint_dir: str | Path | None = None,
    ) -> None:
        self.params = params
        self.args = args or {}
        self.stage = stage
        self.rank = 0
        self.world_size = 1
        self.peers: list[str] = []
        """A free `host:port` of each replica, by rank."""
        self._output_dir = output_dir
        self._checkpoint_dir = checkpoint_dir
        self._metrics_file: str | None = None

    @cached_property
    def output_dir(self) -> Path:
        """Where the model goes; `download` fetches this folder."""
        return _folder(self._output_dir)

    @cached_property
    def checkpoint_dir(self) -> Path:
        """What is saved here is here again when the trial restarts."""
        return _folder(self._checkpoint_dir)

    def report(self, /, step: int | None = None, **metrics: Any) -> None:
        """Record numbers for a step, such as an epoch. Without `step`, reports count from 0."""
        line: dict[str, Any] = as_numbers(metrics)
        if step is not None:
            try:
                line["step"] = operator.index(step)
            except TypeError:
                raise TypeError(f"step must be a whole number, not {step!r}") from None
        self._write(line)

    def reject(self, reason: str) -> NoReturn:
        """End here as infeasible. That is no failure, and the architecture is never promoted."""
        self._write({REJECT: str(reason)})
        raise Rejected(0)

    def _write(self, line: dict[str, Any]) -> None:
        if self._metrics_file is None:
            print(json.dumps(line))
            return
        with open(self._metrics_file, "ab") as file:  # noqa: PTH123
            file.write(json.dumps(line).encode() + b"\n")

    def __repr__(self) -> str:
        return f"Trial(params={self.params!r}, args={self.args!r}, stage={self.stage!r})"


def as_numbers(metrics: dict[str, Any]) -> dict[str, float]:
    numbers = {}
    for name, value in metrics.items():
        try:
            numbers[str(name)] = float(value)
        except (TypeError, ValueError):
            raise TypeError(f"metric {name!r} must be one number, not {value!r:.80}") from None
    return numbers


def _folder(path: str | Path | None) -> Path:
    if not path:
        import tempfile  # slow to import, and only for debugging

        path = tempfile.mkdtemp(prefix="nasq-trial-")
    folder = Path(path)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@lru_cache(maxsize=None)
def current_trial() -> Trial:
    """The trial that this process runs for."""
    env = os.environ
    if "NASQ_PARAMS" not in env:
        raise RuntimeError("this process is not a nasq trial; to debug, make one with nasq.Trial(params=...)")
    trial = Trial(
        params=json.loads(env["NASQ_PARAMS"]),
        args=json.loads(env.get("NASQ_ARGS", "{}")),
        stage=env.get("NASQ_STAGE", "search"),
        output_dir=env.get("NASQ_OUTPUT_DIR"),
        checkpoint_dir=env.get("NASQ_CHECKPOINT_DIR"),
    )
    trial.rank = int(env.get("NASQ_RANK", 0))
    trial.world_size = int(env.get("NASQ_WORLD_SIZE", 1))
    trial.peers = list(filter(None, env.get("NASQ_PEERS", "").split(",")))
    trial._metrics_file = env.get("NASQ_METRICS_FILE")
    return trial
