"""Parse a trial's metrics from the lines of its metrics file and of its output. Does no I/O."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping

from nasq.runtime.trial import ERROR, REJECT

MAX_NAMES = 200
MAX_NAME_LENGTH = 200
MAX_POINTS = 100_000
"""The most per-step values that an attempt records. Later reports still update each metric's latest value."""
MAX_LINE_BYTES = 65_536

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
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

    `earlier` has the last values of earlier attempts, and `patterns` the regular expressions that find
    metrics in the output. The number of metrics and the length of their names are capped, except for the
    `objective` and for the metrics in `needed`, which the job names. `translate_report` converts a line
    of a metrics file in another format to nasq's format.
    """

    def __init__(
        self,
        earlier: Mapping[str, float],
        patterns: Mapping[str, str],
        objective: str,
        needed: Iterable[str] = (),
        translate_report: Callable[[str], str] = str,
    ) -> None:
        self.latest = dict(earlier)
        self.final: dict[str, float] = {}
        """The values that the trial reported as final, with `"step": null`."""
        self.step: int | None = None
        """The step of the objective's last report."""
        self.rejection: str | None = None
        self.error: str | None = None
        self.complaints: list[str] = []
        """Warnings about reports that could not be parsed or recorded."""
        self.points: dict[tuple[int, str], float] = {}
        """Every value on the attempt's curves, by step and name."""
        self.count = 0
        """How many values the attempt has reported."""
        self.objective = objective
        self._translate_report = translate_report
        self._needed = {objective, *needed}
        self._patterns = {name: re.compile(pattern) for name, pattern in patterns.items()}
        self._step_pattern = self._patterns.pop("step", None)
        self._printed_step: int | None = None
        self._next_step: dict[str, int] = {}
        self._new_points: dict[tuple[int, str], float] = {}
        self._points = 0

    @property
    def value(self) -> float | None:
        return self.latest.get(self.objective)

    @property
    def reads_output(self) -> bool:
        return bool(self._patterns)

    def take_points(self) -> dict[tuple[int, str], float]:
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
        if REJECT in report:
            self.rejection = str(report.pop(REJECT))
        if ERROR in report:
            self.error = str(report.pop(ERROR))
        final = report.get("step", 0) is None
        step = self._step(report.pop("step", None))
        for name, value in report.items():
            self._record(name, value, step, on_curve=not final)

    def read_output(self, line: str) -> None:
        """Search one line of the trial's output for the metric patterns."""
        line = _COLOUR.sub("", line).replace("\b", " ")
        if self._step_pattern and (found := self._step_pattern.search(line)):
            self._printed_step = self._step(found[1])
        for name, pattern in self._patterns.items():
            for found in pattern.finditer(line):
                if found[1] is not None:  # `\S+` also takes the punctuation after a number
                    self._record(name, found[1].rstrip(",;.)]}"), self._printed_step, on_curve=True)

    def _step(self, given: object) -> int | None:
        if given is None:
            return None
        number = _number(given)
        if number is not None and number.is_integer():
            return int(number)
        self._warn(f"step {given!r:.40} is not a whole number")
        return None

    def _record(self, name: str, given: object, step: int | None, on_curve: bool) -> None:
        name = name.encode(errors="replace").decode()
        if (value := _number(given)) is None:
            self._warn(f"{name:.80} is {given!r:.80}, which is not a number")
            return
        is_extra = name not in self.latest and name not in self._needed
        if is_extra and (len(self.latest) >= MAX_NAMES or len(name) > MAX_NAME_LENGTH):
            self._warn(f"only {MAX_NAMES} metrics are kept, with names of up to {MAX_NAME_LENGTH} characters")
            return
        self.latest[name] = value
        self.count += 1
        if not on_curve:
            self.final[name] = value
        elif self._points >= MAX_POINTS:
            self._warn(f"only the first {MAX_POINTS:,} values are kept by step")
        else:
            step = self._next_step.get(name, 0) if step is None else step
            self._next_step[name] = step + 1
            self.points[step, name] = self._new_points[step, name] = value
            self._points += 1
            if name == self.objective:
                self.step = step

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
