"""Write a job's trials as TensorBoard runs."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nasq._util.files import replacing
from nasq.display.export import leaves
from nasq.errors import InputError, NasqError
from nasq.model.records import TrialRecord

Steps = Mapping[float, Mapping[str, float]]

_FRACTION_SCALE = 1000
"""TensorBoard's steps are whole numbers, so a job with others has all of its steps multiplied by this."""


def write_runs(folder: Path, trials: Sequence[TrialRecord], steps_of: Callable[[int], Steps]) -> int:
    """Write a run for each trial that has metrics, replacing any earlier one. Return the steps' factor."""
    try:
        from tensorboardX.record_writer import RecordWriter
    except ImportError:
        raise NasqError("--tensorboard needs tensorboardX: pip install 'nasq[tensorboard]'") from None
    trials = [trial for trial in trials if trial.metrics]
    has_fractions = any(step != int(step) for trial in trials for step in steps_of(trial.id))
    scale = _FRACTION_SCALE if has_fractions else 1
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for trial in trials:
            run = folder / f"{trial.stage}-{trial.id}"
            run.mkdir(exist_ok=True)
            with replacing(run.absolute() / "events.out.tfevents.nasq") as draft:
                writer = RecordWriter(str(draft))
                for event in _events(trial, steps_of(trial.id), scale):
                    writer.write(event.SerializeToString())
                writer.close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return scale


def _events(trial: TrialRecord, steps: Steps, scale: int) -> Iterator[Any]:
    """Yield a trial's parameters, its curves, and under `final/` the values that count."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.summary import hparams

    def scalars(step: float, values: Mapping[str, float], prefix: str = "") -> Any:
        points = [Summary.Value(tag=prefix + name, simple_value=value) for name, value in values.items()]
        return Event(
            wall_time=time, step=max(min(round(step * scale), 2**62), -(2**62)), summary=Summary(value=points)
        )

    time = 0.0
    if trial.started_at:
        time = trial.started_at.timestamp()
    params = leaves(trial.params)
    for path, value in params.items():
        if not isinstance(value, str | int | float):
            params[path] = json.dumps(value)
    # Without the first of these, TensorBoard takes its columns from all runs, whose parameters may differ.
    _, start, end = hparams({"nasq.stage": trial.stage, "nasq.state": trial.state, **params}, {})
    yield Event(wall_time=time, file_version="brain.Event:2")
    yield Event(wall_time=time, summary=start)
    yield from (scalars(step, values) for step, values in steps.items())
    yield scalars(max(steps, default=0), trial.metrics, "final/")
    yield Event(wall_time=time, summary=end)
