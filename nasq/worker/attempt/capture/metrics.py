"""Parse a trial's metrics from the lines of its metrics file and of its output. Does no I/O."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nasq.policies.result import MAX_POINTS, Reports
from nasq.runtime.signals import UNSIGNALLED
from nasq.runtime.suggestions import SHOULD_PRUNE, SUGGESTED
from nasq.runtime.trial import ATTRIBUTES, ERROR, NEW_TRAINING, PRUNE, REJECT, STEP_WARNING, TRAINING
from nasq.runtime.values import as_json, printed_number, why_no_number
from nasq.worker.attempt.capture.printed import PatternReader, Printed, read_step

MAX_NAMES = 200
MAX_NAME_LENGTH = 200
MAX_ATTRIBUTE_BYTES = 16_000

_MAX_COMPLAINTS = 5


class Metrics:
    """Reads what one attempt reports, and passes the numbers on to `reports`.

    `patterns` are the regular expressions that find metrics in the output. The number of metrics and the
    length of their names are capped, except for the job's metric and for those in `needed`, which the job
    names. `translate_report` converts a line of a metrics file in another format to nasq's format.
    """

    def __init__(
        self,
        reports: Reports,
        patterns: Mapping[str, str],
        needed: Iterable[str] = (),
        translate_report: Callable[[str], str] = str,
    ) -> None:
        self.reports = reports
        self.attributes: dict[str, Any] = {}
        """What it has reported that is no number."""
        self.suggested: dict[str, Any] = {}
        """What an Optuna objective has asked for, by name. See `nasq/runtime/suggestions.py`."""
        self.prune_requests = 0
        """How often an Optuna objective has waited to hear whether it should stop."""
        self.rejection: str | None = None
        self.pruned: str | None = None
        """Why the trial has stopped itself early, if it has."""
        self.error: str | None = None
        self.is_unsignalled = False
        """Whether the trial has confirmed that it came to its end without a signal to stop."""
        self.is_ending = False
        """Whether it has shown that its training is over, and has reported no step since."""
        self.helper_saves = False
        """Whether a helper is training, and saves checkpoints."""
        self.helper_has_resumed = False
        self.committed_step: float | None = None
        """The step of that helper's last checkpoint."""
        self.step_warnings: list[str] = []
        """What a helper has found that casts doubt on a value by step."""
        self.complaints: list[str] = []
        """Warnings about reports that could not be parsed or recorded."""
        self.unreadable: dict[str, str] = {}
        """The complaint for each metric whose last value was no number."""
        self.count = 0
        """How many values the attempt has reported."""
        self._translate_report = translate_report
        self._needed = {reports.metric.name, *needed}
        self._names: set[str] = set()
        self._printed = PatternReader(patterns, self._warn)

    @property
    def values(self) -> Mapping[str, float]:
        """The metrics of the trial's result so far."""
        return self.reports.result().metrics

    @property
    def value(self) -> float | None:
        return self.values.get(self.reports.metric.name)

    @property
    def reads_output(self) -> bool:
        return bool(self._printed.patterns)

    def has_pattern(self, name: str) -> bool:
        return name in self._printed.patterns

    def warnings(self) -> list[str]:
        """Return what casts doubt on the value of the job's metric."""
        name, found = self.reports.metric.name, []
        if name in self.reports.result().steps:
            found += self.step_warnings
        if name in self.reports.renamed():
            found.append(self._renaming(name))
        return found

    def remarks(self) -> list[str]:
        """Return what the trial's log says of its other reports."""
        renamed = [each for each in self.reports.renamed() if each != self.reports.metric.name]
        return [*self.complaints, *map(self._renaming, renamed)]

    def read_report(self, line: str) -> None:
        """Parse one line of the metrics file."""
        line = self._translate_report(line.lstrip("\ufeff").strip())
        if not line:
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
        step = report.pop("step", None)
        if step is not None:
            step = read_step(step, self._warn)
        for name, given in report.items():
            value = _number(given)
            if value is None and name in self._needed and isinstance(given, str):
                value = printed_number(given, name)
            if value is not None:
                self._record(name, value, step, is_final=final)
            elif name in self._needed:
                self._note_unreadable(name, given, is_final=final)
            else:
                self._keep(name, given)

    def read_output(self, line: str) -> None:
        """Search one line of the trial's output for the metric patterns."""
        self._record_printed(self._printed.read(line))

    def finish_output(self) -> None:
        """Note that the program has come to its end, so that all that it has printed counts.

        A script cannot mark a printed value as final, so one that it prints once after the training is.
        """
        self._record_printed(self._printed.finish())
        for name in self._printed.printed_once():
            curve = self.reports.curve(name)
            if len(curve) == 1 and name not in self.values:
                self.reports.add_final(name, *curve.values())

    def _renaming(self, name: str) -> str:
        return f"{name} is the measure trial's; this trial's own is {self.reports.other_name(name)}"

    def _record_printed(self, values: list[Printed]) -> None:
        for name, text, step in values:
            value = printed_number(text, name)
            if value is None:
                self._note_unreadable(name, text, is_final=False)
            else:
                self._record(name, value, step, is_final=False)

    def _read_own_keys(self, report: dict[str, Any]) -> None:
        """Remove the keys that nasq's own code in the trial has written, and act on them."""
        if not report.keys().isdisjoint((UNSIGNALLED, REJECT, PRUNE, ERROR)):
            self.is_ending = True
        if TRAINING in report:
            self._note_training(report.pop(TRAINING))
        if report.pop(NEW_TRAINING, None):
            self.reports.begin_training()
            self.step_warnings = []
        if STEP_WARNING in report:
            self.step_warnings = [*self.step_warnings[-1:], str(report.pop(STEP_WARNING))[:500]]
        if report.pop(UNSIGNALLED, None):
            self.is_unsignalled = True
        if REJECT in report:
            self.rejection = str(report.pop(REJECT))
        if PRUNE in report:
            self.pruned = str(report.pop(PRUNE))
        if ERROR in report:  # of several ranks inside one replica, the first to fail is the cause
            error = str(report.pop(ERROR))
            self.error = self.error or error
        if report.pop(SHOULD_PRUNE, None):
            self.prune_requests += 1
        suggested = report.pop(SUGGESTED, None)
        if isinstance(suggested, dict):
            self.suggested = self.suggested | suggested
        attributes = report.pop(ATTRIBUTES, None)
        if isinstance(attributes, dict):
            for name, value in attributes.items():
                self._keep(name, value)

    def _note_training(self, event: object) -> None:
        self.helper_saves, self.is_ending = event != "ended", event == "ended"
        if event == "begun":
            self.committed_step = None
        if event == "resumed":
            self.helper_has_resumed = True
        if event in ("resumed", "committed"):
            self.committed_step = self.reports.step

    def _keep(self, name: str, given: object) -> None:
        """Keep a value as an attribute, if there is room."""
        attributes = self.attributes | {name: as_json(given)}
        text = json.dumps(attributes, ensure_ascii=False).encode(errors="replace")
        if len(text) > MAX_ATTRIBUTE_BYTES:
            self._warn(f"{name:.80} is not kept: attributes may have {MAX_ATTRIBUTE_BYTES:,} bytes in all")
        else:
            self.attributes = json.loads(text)

    def _note_unreadable(self, name: str, given: object, *, is_final: bool) -> None:
        self.unreadable[name] = f"{name:.80} is {given!r:.80}, {why_no_number(given)}"
        self._warn(self.unreadable[name])
        self.reports.add_unreadable(name, is_final=is_final)

    def _record(self, name: str, value: float, step: float | None, *, is_final: bool) -> None:
        name = name.encode(errors="replace").decode()
        is_extra = name not in self._names and name not in self._needed
        if is_extra and (len(self._names) >= MAX_NAMES or len(name) > MAX_NAME_LENGTH):
            self._warn(f"only {MAX_NAMES} metrics are kept, with names of up to {MAX_NAME_LENGTH} characters")
            return
        self._names.add(name)
        self.count += 1
        self.unreadable.pop(name, None)
        if name == self.reports.metric.name:
            self.is_ending = is_final
        if is_final:
            self.reports.add_final(name, value)
            return
        if self.reports.is_full:
            self._warn(f"only the first {MAX_POINTS:,} values are kept by step")
        self.reports.add(name, value, step)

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
