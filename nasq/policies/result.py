"""Turn what a trial has reported into its result, which describes one model.

The ranking, the constraints, the fronts, early stopping, the sampler and every display read only that result.

1. A final value beats any value by step.
2. With `use: best`, every metric by step is that of the job's metric's best step, or its latest before that.
   With `use: last`, it is the one that was reported last.
3. A step has one value: its last.
4. A restart that goes back to an earlier step drops what earlier attempts reported from there on.
5. What a measure trial has measured stays. The trial's own value of that name is kept under another.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nasq.runtime.values import best_step
from nasq.spec.objective import MetricSpec, Points

MAX_POINTS = 100_000
"""The most values that a trial's curves keep. Later ones still count for its result."""
_MOST_EXTRA_POINTS = 10_000


class Result(NamedTuple):
    """A trial's metrics, and where they come from."""

    metrics: Mapping[str, float] = {}
    steps: Mapping[str, float] = {}
    """The step of each metric that is taken from a curve."""
    final_after: Mapping[str, float] = {}
    """For each final value that came after the training had begun, the step that it had reached."""


class Reports:
    """All that counts of what one trial has reported, in this attempt and in earlier ones.

    `measured` has the metrics of its measure trial.
    """

    def __init__(self, metric: MetricSpec, stage: str, measured: Mapping[str, float]) -> None:
        self.metric = metric
        self.step: float | None = None
        """The step for which this attempt has last reported the job's metric."""
        self.first_step: float | None = None
        """The first such step."""
        self.has_own_steps = True
        """Whether it has given that step itself, and nasq has not had to number its values."""
        self.repeats_steps = False
        """Whether it has given the job's metric two values in a row for one step, as a running mean does."""
        self.drops = 0
        """How often values have been removed from the curves."""
        self._stage = stage
        self._measured = dict(measured)
        self._curves: dict[str, dict[float, float]] = {}  # each in the order of its reports
        self._finals: dict[str, float] = {}
        self._final_after: dict[str, float] = {}
        self._unknown: set[str] = set()
        self._next_step: dict[str, int] = {}
        self._earlier_steps: dict[str, list[float]] = {}  # those of earlier attempts, in ascending order
        self._earlier_finals: set[str] = set()
        self._size = 0
        self._extra: set[tuple[float, str]] = set()  # the points that came after MAX_POINTS
        self._new: Points | None = {}  # None if all points are new
        self._result: Result | None = None

    def recall(self, points: Points, result: Result) -> None:
        """Take in the curves and the result that earlier attempts have left. Call this before any report."""
        own_names = {self.other_name(name): name for name in self._measured}
        self._curves = {own_names.get(name, name): {} for name in result.steps}  # which keeps their order
        for (step, name), value in sorted(points.items()):
            self._store(name, step, value)
        for shown, value in result.metrics.items():
            if shown in self._measured:
                continue
            name = own_names.get(shown, shown)
            if shown in result.steps:
                self._store(name, result.steps[shown], value)  # long curves may lack it
                continue
            self._finals[name] = value
            if shown in result.final_after:
                self._final_after[name] = result.final_after[shown]
        self._earlier_steps = {name: sorted(curve) for name, curve in self._curves.items()}
        self._earlier_finals = set(self._finals)
        self._new, self._result = {}, None

    def resend_points(self) -> None:
        """Have all points count as new, since the ledger lacks some of those that were recalled."""
        self._note_drop()

    def add(self, name: str, value: float, step: float | None) -> None:
        """Take in a value by step. Without `step`, an attempt's values of a metric are numbered from 0."""
        has_step = step is not None
        if step is None:
            step = self._next_step.get(name, 0)
        self._next_step[name] = math.floor(step) + 1
        if self._earlier_steps or self._earlier_finals:
            self._go_back(name, step, has_step)
        if name == self.metric.name:
            if step == self.step and self._curves[name].get(step) != value:
                self.repeats_steps = True
            if self.step is None:
                self.first_step = step
            self.step, self.has_own_steps = step, has_step
        self._unknown.discard(name)
        self._store(name, step, value)
        if len(self._extra) > _MOST_EXTRA_POINTS:
            self._forget_extra_points()

    def add_final(self, name: str, value: float) -> None:
        """Take in a value that belongs to no step."""
        self._drop_final(name)
        self._finals[name] = value
        reached = next(self.newest_steps(), None)
        if self.step is not None and reached is not None:
            self._final_after[name] = reached
        self._unknown.discard(name)

    def add_unreadable(self, name: str, *, is_final: bool) -> None:
        """Note that a metric's last value was no number, so that the one before does not count instead."""
        if is_final or (self.metric.use == "last" and name not in self._finals):
            self._unknown.add(name)
            self._result = None

    def add_measured(self, metrics: Mapping[str, float]) -> None:
        self._measured.update(metrics)
        self._result = None

    def begin_training(self) -> None:
        """Drop the curves so far and the final values of their metrics, which describe another model."""
        for name in self._curves:
            self._drop_final(name)
        if self._size:
            self._note_drop()
        self._curves, self._earlier_steps, self._next_step = {}, {}, {}
        self._extra, self._size, self.step = set(), 0, None

    def result(self) -> Result:
        """Return the trial's result as it is now."""
        if self._result is None:
            self._result = self._assemble(self._chosen_steps(math.inf), self._finals)
        return self._result

    def result_at(self, step: float) -> Result:
        """Return the result that the trial's curves had at a step, with the final values of other metrics."""
        finals = {name: value for name, value in self._finals.items() if name != self.metric.name}
        return self._assemble(self._chosen_steps(step), finals)

    def settled(self) -> dict[str, float]:
        """Return the metrics that no later step can change: the measured ones, and this attempt's final ones.

        An earlier attempt may have returned what it had when it was told to stop.
        """
        own = {name: value for name, value in self._finals.items() if name not in self._earlier_finals}
        return own | self._measured

    def first_after_result(self, name: str) -> float | None:
        """Return the earliest value of a metric that has values only after the best step, or else None."""
        curve = self.curve(name)
        if not curve or name in self.result().metrics or name in self._unknown:
            return None
        return curve[min(curve)]

    def is_measured(self, name: str) -> bool:
        return name in self._measured

    def other_name(self, name: str) -> str:
        """Return the name under which the trial's own value of a measured metric is kept."""
        return f"{name}_in_{self._stage}"

    def renamed(self) -> list[str]:
        """Return the measured metrics of which the trial has reported another value."""
        return [name for name in self._measured if self.other_name(name) in self.result().metrics]

    def curve(self, name: str) -> Mapping[float, float]:
        return self._curves.get(name, {})

    def newest_steps(self) -> Iterator[float]:
        """Return the steps of the job's metric, from the one that was reported last."""
        return reversed(self._curves.get(self.metric.name, {}))

    def points(self) -> Points:
        """Return every value on the trial's curves, by step and name."""
        return {
            (step, name): value
            for name, curve in self._curves.items()
            for step, value in curve.items()
            if (step, name) not in self._extra
        }

    def take_new_points(self) -> Points:
        """Return the points that have come since the last call, or all points if `drops` has risen."""
        new, self._new = self._new, {}
        if new is None:
            return self.points()
        return new

    @property
    def is_full(self) -> bool:
        return self._size >= MAX_POINTS

    def _chosen_steps(self, last: float) -> dict[str, float]:
        """Return the step that counts for each curve, if the training had ended at the step `last`."""
        if self.metric.use == "best":
            so_far = {step: value for step, value in self.curve(self.metric.name).items() if step <= last}
            best = best_step(so_far, self.metric.goal)
            if best is not None:
                last = best
        chosen = {}
        for name, curve in self._curves.items():
            if last == math.inf:
                step = next(reversed(curve), None)
            elif last in curve:
                step = last
            else:
                step = max((each for each in curve if each < last), default=None)
            if step is not None:
                chosen[name] = step
        return chosen

    def _assemble(self, chosen: Mapping[str, float], finals: Mapping[str, float]) -> Result:
        own = {name: self._curves[name][step] for name, step in chosen.items()} | dict(finals)
        metrics, steps, final_after = dict(self._measured), {}, {}
        for name, value in own.items():
            if name in self._unknown or self._measured.get(name) == value:
                continue
            if name in self._measured:
                shown = self.other_name(name)
            else:
                shown = name
            metrics[shown] = value
            if name not in finals:
                steps[shown] = chosen[name]
            elif name in self._final_after:
                final_after[shown] = self._final_after[name]
        return Result(metrics, steps, final_after)

    def _go_back(self, name: str, step: float, has_step: bool) -> None:
        """Drop what earlier attempts reported from `step` on, if a report of `name` there shows a restart.

        A report of the job's metric always does. That of another metric does if it has a step, and the metric
        had got further. So a value that each attempt reports once, at its start, drops no other curve.
        """
        if name in self._earlier_finals:
            self._drop_final(name)
        earlier = self._earlier_steps.get(name)
        repeats_curve = has_step and earlier and earlier[-1] > step
        if name != self.metric.name and not repeats_curve:
            self._drop_earlier_steps(name, step)
            return
        for each in list(self._earlier_steps):
            self._drop_earlier_steps(each, step)
        for each in list(self._earlier_finals):
            if self._final_after.get(each, -math.inf) >= step:
                self._drop_final(each)

    def _drop_earlier_steps(self, name: str, first: float) -> None:
        earlier = self._earlier_steps.get(name, [])
        if earlier and earlier[-1] >= first:
            self._note_drop()
        while earlier and earlier[-1] >= first:
            self._remove(name, earlier.pop())

    def _drop_final(self, name: str) -> None:
        self._finals.pop(name, None)
        self._final_after.pop(name, None)
        self._earlier_finals.discard(name)
        self._result = None

    def _note_drop(self) -> None:
        self.drops += 1
        self._new = self._result = None

    def _store(self, name: str, step: float, value: float) -> None:
        self._remove(name, step)
        self._curves.setdefault(name, {})[step] = value
        self._result = None
        if self.is_full:
            self._extra.add((step, name))
            return
        self._size += 1
        if self._new is not None:
            self._new[step, name] = value

    def _remove(self, name: str, step: float) -> None:
        if self._curves.get(name, {}).pop(step, None) is None:
            return
        if (step, name) in self._extra:
            self._extra.remove((step, name))
        else:
            self._size -= 1

    def _forget_extra_points(self) -> None:
        """Of the points that came after MAX_POINTS, keep those that count now and each curve's last."""
        chosen = self._chosen_steps(math.inf)
        for step, name in list(self._extra):
            if step not in (chosen.get(name), next(reversed(self._curves[name]))):
                self._remove(name, step)
