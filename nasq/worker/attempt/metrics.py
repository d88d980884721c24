"""Parse a trial's metrics from the lines of its metrics file and of its output. Does no I/O."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nasq._util.text import without_escapes
from nasq.analysis.curves import Points
from nasq.runtime.suggestions import SHOULD_PRUNE, SUGGESTED
from nasq.runtime.trial import ATTRIBUTES, ERROR, PRUNE, REJECT
from nasq.runtime.values import as_json, as_step, matched_text, printed_number, why_no_number
from nasq.spec.objective import MetricSpec
from nasq.worker.attempt.best_value import BestValue

MAX_NAMES = 200
MAX_NAME_LENGTH = 200
MAX_POINTS = 100_000
"""The most per-step values that an attempt records. Later reports still update each metric's latest value."""
MAX_LINE_BYTES = 65_536
MAX_ATTRIBUTE_BYTES = 16_000

_MAX_COMPLAINTS = 5


class LineBuffer:
    """Splits a stream that arrives in pieces into lines. A progress bar's carriage return ends one too."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[str]:
        whole, _, rest = (self._rest + data).replace(b"\r", b"\n").rpartition(b"\n")
        self._rest = rest[-MAX_LINE_BYTES:]
        return list(filter(None, whole.decode(errors="replace").split("\n")))

    def flush(self) -> list[str]:
        return self.feed(b"\n")


class Metrics:
    """The metrics that one attempt has reported.

    `earlier` has the values of earlier attempts, and `patterns` the regular expressions that find metrics in
    the output. The number of metrics and the length of their names are capped, except for the `objectives`
    and for the metrics in `needed`, which the job names. `translate_report` converts a line of a metrics file
    in another format to nasq's format.
    """

    def __init__(
        self,
        earlier: Mapping[str, float],
        patterns: Mapping[str, str],
        objectives: Sequence[MetricSpec],
        needed: Iterable[str] = (),
        translate_report: Callable[[str], str] = str,
    ) -> None:
        self.latest = dict(earlier)
        """The value that counts for each metric: its last, or with `use: best` its best."""
        self.final: dict[str, float] = {}
        """The values that the trial reported as final, with `"step": null`."""
        self.attributes: dict[str, Any] = {}
        """What it has reported that is no number."""
        self.suggested: dict[str, Any] = {}
        """What an Optuna objective has asked for, by name. See `nasq/runtime/suggestions.py`."""
        self.prune_requests = 0
        """How often an Optuna objective has waited to hear whether it should stop."""
        self.step: float | None = None
        """The step of the last report of the job's metric."""
        self.rejection: str | None = None
        self.pruned: str | None = None
        """Why the trial has stopped itself early, if it has."""
        self.error: str | None = None
        self.complaints: list[str] = []
        """Warnings about reports that could not be parsed or recorded."""
        self.unreadable: dict[str, str] = {}
        """The complaint for each metric whose last value was no number."""
        self.points: Points = {}
        """Every value on the attempt's curves, by step and name."""
        self.count = 0
        """How many values the attempt has reported."""
        self.objective = objectives[0].name
        self._translate_report = translate_report
        self._needed = {*(each.name for each in objectives), *needed}
        self._best = {each.name: BestValue(each) for each in objectives if each.use == "best"}
        self._patterns = {name: re.compile(pattern) for name, pattern in patterns.items()}
        self._step_pattern = self._patterns.pop("step", None)
        self._printed_step: float | None = None
        self._word_before_match: dict[str, str] = {}
        self._next_step: dict[str, int] = {}
        self._new_points: Points = {}
        self._points = 0

    @property
    def value(self) -> float | None:
        return self.latest.get(self.objective)

    @property
    def reads_output(self) -> bool:
        return bool(self._patterns)

    def has_pattern(self, name: str) -> bool:
        return name in self._patterns

    def recall(self, earlier: Points) -> None:
        """Take in the curves of earlier attempts, whose best values count until their steps are repeated."""
        for (step, name), value in earlier.items():
            if name in self._best:
                self._best[name].recall(step, value)

    def take_points(self) -> Points:
        """Return the values that came since the last call, by step and name."""
        points, self._new_points = self._new_points, {}
        return points

    def read_report(self, line: str) -> None:
        """Parse one line of the metrics file."""
        if not (line := self._translate_report(line.lstrip("\ufeff").strip())):
            return
        try:
            report = json.loads(line)
        except (ValueError, RecursionError):
            report = None
        if not isinstance(report, dict):
            self._warn(f"a line of the metrics file is not a JSON object: {line!r:.120}")
            return
        self._read_own_keys(report)
        final = report.get("step", 0) is None
        step = self._step(report.pop("step", None))
        for name, given in report.items():
            value = _number(given)
            if value is None and name in self._needed and isinstance(given, str):
                value = printed_number(given, name)
            if value is not None:
                self._record(name, value, step, on_curve=not final)
            elif name in self._needed:
                self._note_unreadable(name, given)
            else:
                self._keep(name, given)

    def read_output(self, line: str) -> None:
        """Search one line of the trial's output for the metric patterns."""
        line = without_escapes(line).replace("\b", " ")
        if self._step_pattern and (found := self._step_pattern.search(line)):
            self._printed_step = self._step(matched_text(found))
        for name, pattern in self._patterns.items():
            for found in pattern.finditer(line):
                if found[1] is None:
                    continue
                self._check_same_word(name, found)
                if (value := printed_number(printed := matched_text(found), name)) is None:
                    self._note_unreadable(name, printed)
                else:
                    self._record(name, value, self._printed_step, on_curve=True)

    def _read_own_keys(self, report: dict[str, Any]) -> None:
        """Remove the keys that nasq's own code in the trial has written, and act on them."""
        if REJECT in report:
            self.rejection = str(report.pop(REJECT))
        if PRUNE in report:
            self.pruned = str(report.pop(PRUNE))
        if ERROR in report:  # of several ranks inside one replica, the first to fail is the cause
            error = str(report.pop(ERROR))
            self.error = self.error or error
        if report.pop(SHOULD_PRUNE, None):
            self.prune_requests += 1
        if isinstance(suggested := report.pop(SUGGESTED, None), dict):
            self.suggested = self.suggested | suggested
        if isinstance(attributes := report.pop(ATTRIBUTES, None), dict):
            for name, value in attributes.items():
                self._keep(name, value)

    def _check_same_word(self, name: str, found: re.Match[str]) -> None:
        """Warn if a pattern matches the ends of different words, such as `loss` and `val_loss`."""
        if label := re.match(r"[^\W\d]\w*", found.string[found.start() : found.start(1)]):
            before = found.string[max(found.start() - 40, 0) : found.start()]
            word = re.findall(r"(?:[^\W\d][\w/.-]*)?$", before)[0] + label[0]
            if (
                word != (first := self._word_before_match.setdefault(name, word))
                and "|" not in found.re.pattern
            ):
                advice = r"to match one, start it with (?<!\S)"
                self._warn(f"the pattern for {name:.80} matches both {first} and {word}; {advice}")

    def _step(self, given: object) -> float | None:
        step = None if isinstance(given, bool) else as_step(given)
        if step is None and given is not None:
            self._warn(f"step {given!r:.40} is not a number")
        return step

    def _keep(self, name: str, given: object) -> None:
        """Keep a value as an attribute, if there is room."""
        attributes = self.attributes | {name: as_json(given)}
        if (
            len(text := json.dumps(attributes, ensure_ascii=False).encode(errors="replace"))
            > MAX_ATTRIBUTE_BYTES
        ):
            self._warn(f"{name:.80} is not kept: attributes may have {MAX_ATTRIBUTE_BYTES:,} bytes in all")
        else:
            self.attributes = json.loads(text)

    def _note_unreadable(self, name: str, given: object) -> None:
        """Note that a metric's last value is unknown, so that the one before it does not count instead."""
        self.unreadable[name] = f"{name:.80} is {given!r:.80}, {why_no_number(given)}"
        self._warn(self.unreadable[name])
        if name not in self._best:
            self.latest.pop(name, None)

    def _record(self, name: str, value: float, step: float | None, on_curve: bool) -> None:
        name = name.encode(errors="replace").decode()
        is_extra = name not in self.latest and name not in self._needed
        if is_extra and (len(self.latest) >= MAX_NAMES or len(name) > MAX_NAME_LENGTH):
            self._warn(f"only {MAX_NAMES} metrics are kept, with names of up to {MAX_NAME_LENGTH} characters")
            return
        self.count += 1
        self.unreadable.pop(name, None)
        if not on_curve:
            step = None
        elif self._points >= MAX_POINTS:
            step = None
            self._warn(f"only the first {MAX_POINTS:,} values are kept by step")
        else:
            step = self._next_step.get(name, 0) if step is None else step
            self._next_step[name] = math.floor(step) + 1
            self.points[step, name] = self._new_points[step, name] = value
            self._points += 1
            if name == self.objective:
                self.step = step
        self.latest[name] = self._best[name].add(step, value) if name in self._best else value
        if not on_curve:
            self.final[name] = self.latest[name]

    def _warn(self, text: str) -> None:
        if len(self.complaints) < _MAX_COMPLAINTS and text not in self.complaints:
            self.complaints.append(text)


def _number(given: object) -> float | None:
    """Convert a reported value to a float, or return None if it is not a number."""
    if given is None:  # how strict JSON writers spell NaN
        return math.nan
    if isinstance(given, bool) or not isinstance(given, int | float | str):
        return None
    try:
        return float(given)
    except (ValueError, OverflowError):
        return None
