"""`Trial`, through which training code reads its architecture and reports its metrics."""

from __future__ import annotations

import json
import os
from collections import deque
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NoReturn

from nasq.runtime.values import as_json, as_number, as_step, printed_number

REJECT = "nasq.reject"
PRUNE = "nasq.prune"
ERROR = "nasq.error"
"""Keys in the metrics file whose value says why the trial rejected its architecture, stopped or failed."""
ATTRIBUTES = "nasq.attributes"
"""The key in the metrics file for values that are kept with the trial, and are no metrics."""
STEP_WARNING = "nasq.step_warning"
"""The key in the metrics file for a warning about the last step's value. A final value makes it void."""
NEW_TRAINING = "nasq.new_training"
"""The key in the metrics file which says that the curves so far are those of another model."""
TRAINING = "nasq.training"
"""The key in the metrics file by which a helper that saves checkpoints says what its training has just done:
`begun`, `resumed`, `committed` or `ended`."""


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
        seed: The trial's seed.
        data: The path of each of the job's `data`, by name. The default is none.

    Attributes:
        params: The architecture: a value for each parameter of the job's search space.
        args: The `args` of the stage's `job` block, which are the same for all of its trials.
        data: The path on this machine of each of the job's `data`, by name. It is read-only.
        stage: `measure`, `search` or `train`.
        seed: A seed for random generators, below 2**31. The job's seed and the architecture fix it, so it is
            the same for every rank, attempt and stage.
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
        seed: int = 0,
        data: Mapping[str, str | Path] | None = None,
    ) -> None:
        self.params = params
        self.args = args or {}
        self.data = {name: Path(path) for name, path in (data or {}).items()}
        self.stage = stage
        self.seed = seed
        self.rank = 0
        self.world_size = 1
        self.peers: list[str] = []
        self._output_dir = output_dir
        self._checkpoint_dir = checkpoint_dir
        self._metrics_file: str | None = None
        self._objectives: dict[str, str] = {}  # the goal of each, with the job's metric first
        self._limited: list[str] = []  # the metrics that constraints name
        self._uses_best = False  # whether the job's metric has `use: best`
        self._version = 1  # that of the trial's stage
        self._is_extra_rank = False
        self._has_reported_metric = False
        self._on_report: Callable[[dict[str, Any]], None] | None = None  # set while a helper is training
        self._other_reports: deque[dict[str, Any]] = deque(maxlen=1000)  # those made at any other time

    @cached_property
    def output_dir(self) -> Path:
        """The folder for the model and other results, which `Job.download` fetches."""
        return _folder(self._output_dir)

    @cached_property
    def checkpoint_dir(self) -> Path:
        """The folder for checkpoints. Its files are restored when the trial restarts."""
        return _folder(self._checkpoint_dir)

    def report(self, first: Any = None, /, step: float | None = None, **metrics: Any) -> None:
        """Record metrics for one step, such as an epoch: `report(3, loss=0.5)` or `report({"loss": 0.5})`.

        Args:
            first: The step, or a dict of metrics.
            step: The step's number, which may have a fraction. Reports without one are numbered from 0.
            **metrics: The values by name. One that is not a single number is kept in the trial's
                `attributes`.

        Raises:
            TypeError: The step is no number, a metric has no name, or one that the job names is no number.
        """
        if isinstance(first, Mapping):
            metrics = {**first, **metrics}
            first = metrics.pop("step", None)
        if first is not None and (step is not None or not (metrics or hasattr(first, "__index__"))):
            raise TypeError("report takes a step and metrics by name, as in report(3, accuracy=0.9)")
        given = step if first is None else first
        line = self._line(metrics)
        if given is not None:
            line["step"] = as_step(given)
            if line["step"] is None:
                raise TypeError(f"step must be a finite number, not {given!r:.80}")
        self._write(line)
        if self._on_report is None:
            self._other_reports.append(line)
        else:
            self._on_report(line)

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

    @property
    def _metric(self) -> str:
        """The name of the job's metric. A trial for debugging has none."""
        return next(iter(self._objectives))

    def _report_final(self, metrics: Mapping[str, Any]) -> None:
        """Record metrics that belong to no step."""
        self._write({**self._line(metrics), "step": None})

    def _line(self, values: Mapping[Any, Any]) -> dict[str, Any]:
        """Return a line for the metrics file, in which what is no number is set apart as attributes."""
        line: dict[str, Any] = {}
        for name, value in values.items():
            number = as_number(value)
            is_needed = name in self._objectives or name in self._limited
            if number is None and is_needed and isinstance(value, str):
                number = printed_number(value, name)
            if number is not None:
                line[str(name)] = number
            elif is_needed:
                raise TypeError(f"metric {name!r} must be one number, not {value!r:.80}")
            else:
                line.setdefault(ATTRIBUTES, {})[str(name)] = as_json(value)
        if self._objectives and self._metric in line:
            self._has_reported_metric = True
        return line

    def _write(self, *lines: dict[str, Any]) -> None:
        """Append lines of JSON to the metrics file that the worker reads, or print them when debugging."""
        if self._is_extra_rank:
            lines = tuple(line for line in lines if not line.keys().isdisjoint((ERROR, PRUNE, REJECT)))
        if self._metrics_file is None:
            print("".join(f"{json.dumps(line)}\n" for line in lines if TRAINING not in line), end="")
        elif lines:
            with open(self._metrics_file, "ab") as file:  # noqa: PTH123
                file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())

    def __getstate__(self) -> dict[str, Any]:
        """Leave the running training out of a copy, as of a model that holds the trial."""
        return {**vars(self), "_on_report": None}

    def __repr__(self) -> str:
        return f"Trial(params={self.params!r}, args={self.args!r}, stage={self.stage!r})"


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
    if text:
        return dict(json.loads(text))
    if file:
        return dict(json.loads(Path(file).read_bytes()))
    return {}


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
        seed=int(env.get("NASQ_SEED", 0)),
        data=_read_json("NASQ_DATA"),
    )
    trial.rank = int(env.get("NASQ_RANK", 0))
    trial.world_size = int(env.get("NASQ_WORLD_SIZE", 1))
    trial.peers = list(filter(None, env.get("NASQ_PEERS", "").split(",")))
    trial._metrics_file = env.get("NASQ_METRICS_FILE")
    goals = _read_json("NASQ_GOALS")
    trial._objectives, trial._limited = goals.get("objectives", {}), goals.get("limited", [])
    trial._uses_best = goals.get("use") == "best"
    trial._version = int(env.get("NASQ_VERSION", 1))
    local_rank, processes = env.get("LOCAL_RANK", ""), env.get("WORLD_SIZE", "")
    if trial.world_size == 1 and local_rank.isdecimal() and processes.isdecimal():
        # Lightning or torchrun has started ranks inside one replica. They share its metrics file.
        trial.rank, trial.world_size = int(local_rank), int(processes)
        trial._is_extra_rank = trial.rank > 0
    return trial
