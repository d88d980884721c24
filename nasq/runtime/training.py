"""One training of one model: what it has reported, its best weights, and its checkpoint.

The helpers for Keras, PyTorch, Lightning and Hugging Face's `Trainer` are all built on this. It keeps the
model that a training leaves in step with the result that the worker computes from the reports.
"""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from nasq.runtime import checkpoints
from nasq.runtime.checkpoints import Checkpoint
from nasq.runtime.held_signals import HeldSignals
from nasq.runtime.model_files import ModelFiles
from nasq.runtime.training_reports import TrainingReports
from nasq.runtime.trial import NEW_TRAINING, STEP_WARNING, TRAINING, Trial

_SECONDS_UNTIL_SAVING = 2
"""How long after a report SIGTERM is held back, in case the checkpoint of that step is about to be saved."""


class Weights(Protocol):
    """How a framework's weights are set aside and brought back. Every rank calls each method."""

    def copy(self, path: Path) -> Any:
        """Return a copy of the model's weights. It may be written to `path` at once."""

    def write(self, weights: Any, path: Path) -> None:
        """Save a copy at `path`, unless it is there already."""

    def read(self, path: Path) -> Any:
        """Return the copy that was saved at `path`."""

    def load(self, weights: Any) -> None:
        """Put a copy into the model."""


@dataclass
class _Copy:
    name: str
    weights: Any
    is_written: bool = False


@dataclass
class _Trainings:
    """What the trainings of one trial in this process have done so far."""

    counts: Counter[str] = field(default_factory=Counter)
    metric_names: set[str] = field(default_factory=set)
    shown: Path | None = None  # the folder of the one that the trial's result describes


_trainings: defaultdict[Path, _Trainings] = defaultdict(_Trainings)


def next_checkpoint(
    trial: Trial, library: str, read: Callable[[Path], Checkpoint | None]
) -> Checkpoint | None:
    """Return the checkpoint of the trial's next training, if this version of the code wrote it."""
    number = _trainings[trial.checkpoint_dir].counts[library] + 1
    checkpoint = read(_folder_of(trial, library, trial.stage, number))
    if checkpoint is not None and checkpoint.version == trial._version:
        return checkpoint
    return None


def report_final(trial: Trial, metrics: Mapping[str, Any]) -> None:
    """Report values that belong to no step, such as those of a test after the training."""
    trial._report_final(metrics)


def _folder_of(trial: Trial, library: str, stage: str, number: int) -> Path:
    """Return the checkpoint folder of a training."""
    unnumbered = trial.checkpoint_dir / f"{library}-{stage}"  # as earlier releases had it for Keras
    if number == 1 and unnumbered.is_dir():
        return unnumbered
    return trial.checkpoint_dir / f"{library}-{stage}-{number}"


class Training:
    """A trial's next training. A trial may have several, as for cross-validation.

    A helper calls `resume`, then `begin`, then `report` and `commit` for each step, and at last `end`.
    Between `begin` and `end`, the user's own calls of `Trial.report` count as this training's too. The helper
    writes and commits a checkpoint within `saving`, so that SIGTERM loses no step that has been reported.

    Args:
        trial: The trial.
        library: The framework's name, which begins the name of the checkpoint folder.
        saves: Whether checkpoints are saved and restored.
        is_first_rank: Whether this process is the one that reports and commits.
        number: Which of the trial's trainings this is. The default is the next.

    Attributes:
        uses_best: Whether the job's metric has `use: best`.
        folder: The checkpoint folder.
        search_folder: In a train trial, the folder of the search trial's training, whose weights it inherits.
    """

    def __init__(
        self, trial: Trial, library: str, *, saves: bool, is_first_rank: bool, number: int | None = None
    ) -> None:
        self._all = _trainings[trial.checkpoint_dir]
        number = number or self._all.counts[library] + 1
        self._all.counts[library] = number
        self.trial = trial
        self.saves = saves
        self.uses_best = trial._uses_best
        self.is_first_rank = is_first_rank
        self.folder = _folder_of(trial, library, trial.stage, number)
        self.search_folder: Path | None = None
        if saves and trial.stage == "train":
            self.search_folder = _folder_of(trial, library, "search", number)
        self.reports = TrainingReports(trial._objectives)
        self.files = ModelFiles(trial, self.folder)
        self._weights: Weights | None = None
        self._copies: dict[float, _Copy] = {}
        self._signals = HeldSignals()
        self._is_saving = self._has_resumed = False

    @property
    def best_step(self) -> float | None:
        """The step whose weights are kept, or None if there are none, as under `use: last`."""
        return self.reports.best_of(self._copies)

    def is_current(self, checkpoint: Checkpoint) -> bool:
        """Return whether this version of the code wrote a checkpoint. If not, only its weights count."""
        return checkpoint.version == self.trial._version

    def new_name(self, stem: object, suffix: str = "") -> str:
        """Return a name for a checkpoint's file that no other version of the code has used."""
        return f"{stem}-v{self.trial._version}{suffix}"

    def restore_files(self, checkpoint: Checkpoint | None) -> None:
        """Make the files of the user's callbacks what they were at the checkpoint that is resumed, if any."""
        if not (self.saves and self.is_first_rank):
            return
        if checkpoint is None:
            checkpoints.forget(self.folder)
        if checkpoint is None or self.is_current(checkpoint):
            self.files.restore(checkpoint)
        else:
            self.files.restore(None)

    def resume(
        self,
        checkpoint: Checkpoint,
        weights: Weights,
        read_best: Callable[[TrainingReports, float, Path], Any] | None = None,
    ) -> None:
        """Take over the reports and the best weights of a current checkpoint, whose weights the model has.

        A checkpoint of an earlier release has no best weights. Then the model's weights are those of the
        last step, and the steps that beat it are left out. But if the framework has kept the weights of the
        best step, `read_best(reports, step, path)` returns a copy of them, as `Weights.copy` would.
        """
        self.reports = TrainingReports(self.trial._objectives, checkpoint.reports)
        self._has_resumed = True
        if not self.uses_best:
            return
        if checkpoint.best_name is not None and checkpoint.best_step is not None:
            best = weights.read(self.folder / checkpoint.best_name)
            self._copies[checkpoint.best_step] = _Copy(checkpoint.best_name, best, is_written=True)
        elif self.reports.curve:
            last = max(line.get("step", 0) for line in self.reports.lines)
            best_step, name = self.reports.best_of(self.reports.curve), self.new_name("best")
            if read_best is not None and best_step is not None:
                best = read_best(self.reports, best_step, self.folder / name)
                if best is not None:
                    self._copies[best_step] = _Copy(name, best)
            if self.reports.best_of([*self._copies, last]) == last:
                self._copy_weights(last, weights)
        self.reports = self.reports.without_better_than(self.best_step)

    def begin(self, weights: Weights) -> None:
        """Make the trial's result describe this training, and follow the trial's reports from now on."""
        self._weights = weights
        self.trial._on_report = self._record
        lines: list[dict[str, Any]] = []
        if self._all.shown != self.folder:
            lines = [{NEW_TRAINING: True}, *self._other_reports(), *self.reports.lines]
        if self.saves and self._has_resumed:
            lines.append({TRAINING: "resumed"})
        elif self.saves:
            lines.append({TRAINING: "begun"})
        self._has_resumed = False
        if self.is_first_rank:
            self.trial._write(*lines)  # at once, so that the worker sees no part of the curve alone
        for line in self.reports.lines:
            self._all.metric_names.update(line)
        self._all.shown = self.folder

    def begin_again(self) -> None:
        """Forget the reports and the best weights, since the steps are about to be repeated."""
        assert self._weights is not None
        self.reports, self._copies, self._all.shown = TrainingReports(self.trial._objectives), {}, None
        self.begin(self._weights)

    def report(self, metrics: Mapping[str, Any], step: float) -> None:
        """Report the values of the weights that the model has now."""
        if self.is_first_rank:
            self.trial.report(metrics, step)
        else:
            self._record(self.line(metrics, step))

    def line(self, metrics: Mapping[str, Any], step: float) -> dict[str, Any]:
        """Return a report as the metrics file and a checkpoint have it."""
        return {**self.trial._line(metrics), "step": step}

    def report_final(self, metrics: Mapping[str, Any]) -> None:
        """Report the values of earlier weights, which the framework has put back into the model."""
        self._all.shown = None  # if this model is trained further, these must be dropped again
        if self.is_first_rank:
            self.trial._report_final(metrics)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Hold SIGTERM back until the block has ended."""
        self._is_saving = True
        self._signals.hold()
        try:
            yield
        finally:
            self._is_saving = False
            self._signals.release()

    def commit(
        self,
        name: str,
        details: Mapping[str, Any],
        other_names: Iterable[str] = (),
        model_files: Iterable[str | Path] = (),
    ) -> None:
        """Complete the checkpoint that the helper has written as `name`. Every rank must call this.

        Args:
            name: Its file or folder, in `folder`.
            details: Values that JSON can hold, for the helper itself.
            other_names: What else in `folder` must be kept.
            model_files: The best models that the user's callbacks have saved.
        """
        assert self._weights is not None
        checkpoint = Checkpoint(name, self.trial._version, self.reports.lines, is_recorded=True)
        checkpoint.details = dict(details)
        self._keep_only_best_copy()
        for step, best in self._copies.items():
            if not best.is_written:
                self._weights.write(best.weights, self.folder / best.name)
                best.is_written = True
            checkpoint.best_step, checkpoint.best_name = step, best.name
        if self.is_first_rank:
            checkpoint.model_files = self.files.copy(model_files)
            checkpoints.commit(self.folder, checkpoint, [*other_names, *self.files.copies.values()])
            self.files.committed(checkpoint)
            self.trial._write({TRAINING: "committed"})

    def end(self) -> None:
        """Stop following the trial's reports. With `use: best`, give the model the best step's weights."""
        weights, self._weights = self._weights, None
        if self.trial._on_report == self._record:
            self.trial._on_report = None
        if weights is not None and self.saves and self.is_first_rank:
            self.trial._write({TRAINING: "ended"})
        self._signals.release()
        if weights is not None and self.best_step is not None:
            weights.load(self._copies[self.best_step].weights)
            if self.is_first_rank:
                print(f"nasq: the model has the weights of its best step, {self.best_step}", file=sys.stderr)

    def warn_of_unvalidated_end(self) -> None:
        """Say that the model was trained on after the job's metric was last computed, if that matters."""
        self.warn_of_last_value(
            f"training went on after the last validation, so {self.reports.metric} is that of earlier "
            "weights; end on a validation, or give the metric `use: best`"
        )

    def warn_of_best_files(self) -> None:
        """Say so if a callback has saved an earlier, better model in the output folder than the reported."""
        output, curve = self.trial.output_dir.resolve(), self.reports.curve
        names = [path.name for path in self.files.copies if output in path.parents]
        if names and curve and self.reports.best_of(curve) != list(curve)[-1]:
            self.warn_of_last_value(
                f"{names[0]} has the best weights, and {self.reports.metric} is that of the last; to rank "
                "by the best, give the metric `use: best`"
            )

    def warn_of_last_value(self, text: str) -> None:
        """Say that the last step's value is not that of the model, unless the best step's counts."""
        if self.is_first_rank and self.best_step is None:
            self.trial._write({STEP_WARNING: text})

    def _record(self, line: dict[str, Any]) -> None:
        self._all.metric_names.update(line)
        step = self.reports.add(line)
        if step is not None and self.saves and not self._is_saving:
            self._signals.release()  # no save has followed the report before, as with a running mean
            self._signals.hold(_SECONDS_UNTIL_SAVING)
        if step is None or not self.uses_best or self._weights is None:
            return
        # The best of the other steps is kept as well, since this one may be reported again, and be worse.
        self._copies.pop(step, None)
        self._keep_only_best_copy()
        if self.reports.best_of([*self._copies, step]) == step:
            self._copy_weights(step, self._weights)

    def _copy_weights(self, step: float, weights: Weights) -> None:
        name = self.new_name(f"best-{step}-{self.reports.count}")
        self._copies[step] = _Copy(name, weights.copy(self.folder / name))
        if self.is_first_rank and not self.saves:
            checkpoints.keep_only(self.folder, {each.name for each in self._copies.values()})

    def _keep_only_best_copy(self) -> None:
        best = self.best_step
        self._copies = {step: each for step, each in self._copies.items() if step == best}

    def _other_reports(self) -> list[dict[str, Any]]:
        """Return what the user has reported outside of any training, such as a model's size."""
        if not self._all.metric_names:  # a value from before the first training is that of no kept weights
            for line in self.trial._other_reports:
                line.pop(self.reports.metric, None)
        dropped = self._all.metric_names - {"step"}
        lines = [
            {name: value for name, value in line.items() if name not in dropped}
            for line in self.trial._other_reports
        ]
        return [line for line in lines if line.keys() - {"step"}]
