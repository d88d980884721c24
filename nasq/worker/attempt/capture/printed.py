"""Find metrics in what a trial prints, by the job's `metric_patterns`. Does no I/O."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nasq._util.text import without_escapes
from nasq.runtime.values import as_step, matched_text

MAX_LINE_BYTES = 65_536

_CURSOR_UP = re.compile(r"\x1b\[\d*[AF]")
"""What a progress bar that is not on the last line prints after each of its updates."""


def read_step(given: object, warn: Callable[[str], None]) -> float | None:
    """Return a step that a trial has printed or reported. If it is no number, warn and return None."""
    step = None if isinstance(given, bool) else as_step(given)
    if step is None:
        warn(f"step {given!r:.40} is not a number")
    return step


class LineBuffer:
    """Splits a stream that arrives in pieces into lines.

    A progress bar's carriage return ends a line too, and stays at the end of that line.
    """

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[str]:
        text = (self._rest + data).replace(b"\r\n", b"\n")
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1  # a newline may yet follow the last byte
        self._rest = text[end:][-MAX_LINE_BYTES:]
        lines = text[:end].decode(errors="replace").replace("\r", "\r\n").split("\n")
        return [line for line in lines if line not in ("", "\r")]

    def flush(self) -> list[str]:
        return self.feed(b"\n")


class Printed(NamedTuple):
    """The text that a trial has printed for a metric."""

    name: str
    text: str
    step: float | None


class PatternReader:
    """Searches lines for the patterns, and holds back the values on a line that is being redrawn.

    Such a value counts once its line is complete, the next step or bar has begun, or the program has ended.
    """

    def __init__(self, patterns: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self.patterns = {name: re.compile(pattern) for name, pattern in patterns.items()}
        self._step_pattern = self.patterns.pop("step", None)
        self._warn = warn
        self._step: float | None = None
        self._provisional: dict[str, Printed] = {}
        self._cleared: set[str] = set()
        self._word_before_match: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._beside_a_step: set[str] = set()

    def read(self, line: str) -> list[Printed]:
        """Return the values that count from this line on."""
        is_redrawn = line.endswith("\r") or bool(_CURSOR_UP.search(line))
        line = without_escapes(line.rstrip("\r")).replace("\b", " ")
        settled = []
        step_match = self._step_pattern and self._step_pattern.search(line)
        if step_match:
            step = read_step(matched_text(step_match), self._warn)
            if step != self._step:
                settled = self.finish()
            self._step = step
        found = self._values_in(line)
        if step_match:
            self._beside_a_step.update(each.name for each in found)
        for each in found:
            held = self._provisional.pop(each.name, None)
            if held and is_redrawn and each.name in self._cleared and held.text != each.text:
                self._counts[each.name] += 1
                settled.append(held)
            self._cleared.discard(each.name)
            if is_redrawn:
                self._provisional[each.name] = each
        # Without steps, only this shows where a bar that does not stay has ended. One that has merely made
        # way for a message comes back with the same values.
        if not self._step_pattern and not (is_redrawn and line.strip()):
            self._cleared.update(self._provisional)
        if not is_redrawn:
            self._counts.update(each.name for each in found)
            settled += found
        return settled

    def finish(self) -> list[Printed]:
        """Return the values that were held back, which now count."""
        held, self._provisional = list(self._provisional.values()), {}
        self._counts.update(each.name for each in held)
        return held

    def printed_once(self) -> list[str]:
        """Return the metrics that were printed only once, on a line without a step, as a model's size is."""
        return [
            name for name, count in self._counts.items() if count == 1 and name not in self._beside_a_step
        ]

    def _values_in(self, line: str) -> list[Printed]:
        values = []
        for name, pattern in self.patterns.items():
            for found in pattern.finditer(line):
                if found[1] is not None:
                    self._check_same_word(name, found)
                    values.append(Printed(name, matched_text(found), self._step))
        return values

    def _check_same_word(self, name: str, found: re.Match[str]) -> None:
        """Warn if a pattern matches the ends of different words, such as `loss` and `val_loss`."""
        label = re.match(r"[^\W\d]\w*", found.string[found.start() : found.start(1)])
        if not label:
            return
        before = found.string[max(found.start() - 40, 0) : found.start()]
        word = re.findall(r"(?:[^\W\d][\w/.-]*)?$", before)[0] + label[0]
        first = self._word_before_match.setdefault(name, word)
        if word != first and "|" not in found.re.pattern:
            advice = r"to match one, start it with (?<!\S)"
            self._warn(f"the pattern for {name:.80} matches both {first} and {word}; {advice}")
