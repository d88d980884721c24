"""`Trial`, through which training code reads its architecture and reports its metrics."""

from __future__ import annotations

import json
import operator
import os
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NoReturn

REJECT = "nasq.reject"
ERROR = "nasq.error"
"""Keys in the metrics file whose value is text: why the trial rejected its architecture, or why it failed."""


class Rejected(SystemExit):
    """The exit that `Trial.reject` raises. `except Exception` does not catch it, as it is a SystemExit."""


class Trial:
    """One architecture to train, as the training code sees it.

    A trial's function gets this object as its argument, and a script gets it from `current_trial()`.
    Create one yourself only to debug training code without workers: such a trial prints its reports.

    Args:
        params: The architecture.
        args: The fixed arguments. The default is none.
        stage: `measure`, `search` or `train`.
        output_dir: The output folder. The default is a new temporary folder.
        checkpoint_dir: The checkpoint folder. The default is a new temporary folder.

    Attributes:
        params: The architecture: a value for each parameter of the job's search space.
        args: The `args` of the stage's `job` block, which are the same for all of its trials.
        stage: `measure`, `search` or `train`.
        rank: This process's rank in a distributed trial, from 0.
        world_size: The number of ranks, which is 1 unless the trial is distributed.
        peers: A free `host:port` for each replica of a distributed trial, in the order of ranks.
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
        self._output_dir = output_dir
        self._checkpoint_dir = checkpoint_dir
        self._metrics_file: str | None = None

    @cached_property
    def output_dir(self) -> Path:
        """The folder for the model and other results, which `Job.download` fetches."""
        return _folder(self._output_dir)

    @cached_property
    def checkpoint_dir(self) -> Path:
        """The folder for checkpoints. Its files are restored when the trial restarts."""
        return _folder(self._checkpoint_dir)

    def report(self, /, step: int | None = None, **metrics: Any) -> None:
        """Record metrics for one step, such as an epoch.

        Args:
            step: The step's number. Reports without one are numbered from 0.
            **metrics: The values by name. Each can be anything that `float` accepts.

        Raises:
            TypeError: `step` is not an integer, or a metric is not a single number.
        """
        line: dict[str, Any] = as_numbers(metrics)
        if step is not None:
            try:
                line["step"] = operator.index(step)
            except TypeError:
                raise TypeError(f"step must be a whole number, not {step!r}") from None
        self._write(line)

    def reject(self, reason: str) -> NoReturn:
        """End the trial as `infeasible`, to say that its architecture cannot be used.

        This does not count as a failure. The architecture is never promoted to the `train` stage.

        Args:
            reason: Why the architecture is infeasible. This becomes the trial's `reason`.

        Raises:
            SystemExit: Always, to end the trial's process.
        """
        self._write({REJECT: str(reason)})
        raise Rejected(0)

    def _write(self, line: dict[str, Any]) -> None:
        """Append a line of JSON to the metrics file that the worker reads, or print it when debugging."""
        if self._metrics_file is None:
            print(json.dumps(line))
            return
        with open(self._metrics_file, "ab") as file:  # noqa: PTH123
            file.write(json.dumps(line).encode() + b"\n")

    def __repr__(self) -> str:
        return f"Trial(params={self.params!r}, args={self.args!r}, stage={self.stage!r})"


def as_numbers(metrics: dict[str, Any]) -> dict[str, float]:
    """Convert each metric's value to a float. Raise TypeError for one that is not a single number."""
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


def _read_json(name: str) -> dict[str, Any]:
    """Parse the JSON in the variable `name`, or else in the file that the variable `name`_FILE names."""
    text, file = os.environ.get(name), os.environ.get(f"{name}_FILE")
    return dict(json.loads(text or (Path(file).read_bytes() if file else "{}")))


@lru_cache(maxsize=None)
def current_trial() -> Trial:
    """Get the trial that this process is running.

    Returns:
        The trial, built from the `NASQ_*` variables that the worker set. Every call returns the same object.

    Raises:
        RuntimeError: This process was not started as a nasq trial.
    """
    env = os.environ
    if "NASQ_PARAMS" not in env and "NASQ_PARAMS_FILE" not in env:
        raise RuntimeError("this process is not a nasq trial; to debug, make one with nasq.Trial(params=...)")
    trial = Trial(
        params=_read_json("NASQ_PARAMS"),
        args=_read_json("NASQ_ARGS"),
        stage=env.get("NASQ_STAGE", "search"),
        output_dir=env.get("NASQ_OUTPUT_DIR"),
        checkpoint_dir=env.get("NASQ_CHECKPOINT_DIR"),
    )
    trial.rank = int(env.get("NASQ_RANK", 0))
    trial.world_size = int(env.get("NASQ_WORLD_SIZE", 1))
    trial.peers = list(filter(None, env.get("NASQ_PEERS", "").split(",")))
    trial._metrics_file = env.get("NASQ_METRICS_FILE")
    return trial
