"""Collect what an attempt writes: its log and its metrics file."""

import math
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from io import FileIO
from pathlib import Path

from nasq.artifacts.layout import LogPart
from nasq.model.progress import Progress
from nasq.policies.pruning import Pruner
from nasq.policies.thinned_curve import ThinnedCurve
from nasq.worker.attempt.capture.masking import Masker
from nasq.worker.attempt.capture.metrics import Metrics
from nasq.worker.attempt.capture.printed import LineBuffer

LOG_HEAD_BYTES = 16_000_000
LOG_END_BYTES = 1_000_000
"""A log that is too long keeps this many bytes of its start and of its end."""
FLOOD_BYTES = 256_000_000
FLOOD_BYTES_PER_SECOND = 1_000_000
"""An attempt fails once it has written FLOOD_BYTES, plus this much for each second that it has run."""

_READ_BYTES = 1 << 18


class LogFile:
    """An attempt's log file, limited in size: only the start and the end of a very long log are kept.

    The start is written to disk as it arrives, and the end stays in memory until `close`. A full disk
    truncates the start, and does not stop the trial.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: FileIO | None = None
        self._recent = bytearray()
        self._head = 0
        self.length = 0

    @property
    def was_opened(self) -> bool:
        return self._file is not None

    def open(self) -> None:
        self._file = self._path.open("wb", buffering=0)

    def write(self, data: bytes) -> None:
        if self._file and data and self._head == self.length < LOG_HEAD_BYTES:
            with suppress(OSError):
                self._head += self._file.write(data[: LOG_HEAD_BYTES - self._head])
        self.length += len(data)
        self._recent += data
        del self._recent[:-LOG_END_BYTES]

    def tail(self, size: int) -> bytes:
        return bytes(self._recent[-size:])

    def text(self, size: int) -> str:
        return self.tail(size).decode(errors="replace")

    def close(self) -> None:
        if self._file:
            self._file.close()
        if self.length > self._head:
            end = self.tail(self.length - self._head)
            with suppress(OSError):
                Path(LogPart(str(self._path), self.length - len(end)).key).write_bytes(end)


class MetricsFile:
    """Reads a metrics file as it grows, and starts over if the file is rewritten."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines = LineBuffer()
        self._last = b""
        self._offset = 0

    def read(self) -> list[str] | None:
        """Return the next whole lines, or None if the file has no new data."""
        try:
            with self._path.open("rb", buffering=0) as file:
                file.seek(self._offset - len(self._last))
                if file.read(len(self._last)) != self._last:
                    self._lines, self._last, self._offset = LineBuffer(), b"", file.seek(0)
                data = file.read(_READ_BYTES)
        except FileNotFoundError:
            return None
        self._offset += len(data)
        self._last = (self._last + data)[-4096:]
        if not data:
            return None
        return self._lines.feed(data)

    def last_line(self) -> list[str]:
        return self._lines.flush()

    def size(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0


class Capture:
    """Writes an attempt's output to its log, and parses metrics from the output and the metrics file.

    The attempt's main thread feeds the capture. Other threads may call `progress`, `latest` and
    `read_reports`.
    """

    def __init__(self, metrics: Metrics, log: Path, metrics_file: Path) -> None:
        self.metrics = metrics
        self.warnings: list[str] = []
        """What the trial's record says of its result."""
        self.log = LogFile(log)
        self._file = MetricsFile(metrics_file)
        self._output = LineBuffer()
        self._output_masker, self._note_masker = Masker(), Masker()
        self._lock = threading.Lock()
        self._reports = 0
        self._started = time.monotonic()

    def mask(self, secrets: Collection[str]) -> None:
        """Keep these values out of the log and the reports. Call this before the trial starts."""
        self._output_masker, self._note_masker = Masker(secrets), Masker(secrets)

    def open(self) -> None:
        """Create the log file, whose folder must exist by now. No progress is reported before this call."""
        with self._lock:
            self.log.open()
            self._started = time.monotonic()

    def add_output(self, data: bytes) -> None:
        with self._lock:
            self._add_masked(self._output_masker.feed(data))

    def _add_masked(self, output: bytes) -> None:
        self.log.write(output)
        if self.metrics.reads_output:
            for line in self._output.feed(output):
                self.metrics.read_output(line)

    def _read_report(self, line: str) -> None:
        self.metrics.read_report(self._output_masker.line(line))

    def add_note(self, data: bytes) -> None:
        """Write to the log without looking for metrics."""
        with self._lock:
            self.log.write(self._note_masker.feed(data))

    def add_line(self, text: str) -> None:
        """Write a line of nasq's own to the log."""
        self.add_note(f"nasq: {text}\n".encode(errors="replace"))

    def add_report(self, line: str) -> None:
        """Parse a line as if it were in the metrics file."""
        with self._lock:
            self._read_report(line)

    def add_measured(self, metrics: Mapping[str, float]) -> None:
        with self._lock:
            self.metrics.reports.add_measured(metrics)

    def warn(self, text: str) -> None:
        """Add a warning to the trial's record and to its log."""
        if text not in self.warnings:
            self.warnings = [*self.warnings, text]

    def read_reports(self) -> bool:
        """Parse the next piece of the metrics file. Return False if there was none."""
        with self._lock:
            lines = self._file.read()
            if lines is None:
                return False
            for line in lines:
                self._read_report(line)
            self._reports += len(lines)
        return True

    def extent(self) -> tuple[int, int]:
        """Return the bytes of log and the lines of metrics read so far, to detect new data."""
        return self.log.length, self._reports

    def news(self) -> tuple[bool, int]:
        """Return a value that changes with the first output, and with each value of a metric."""
        return self.log.length > 0, self.metrics.count

    def is_flooded(self) -> bool:
        """Return whether the log and the metrics file together have outgrown their limit."""
        allowed = FLOOD_BYTES + FLOOD_BYTES_PER_SECOND * (time.monotonic() - self._started)
        return self.log.length + self._file.size() > allowed

    def read_last_lines(self, *, is_finished: bool) -> None:
        """Parse the last lines, which no newline may have ended.

        Unless the program `is_finished`, the end of its output may be incomplete, and does not count.
        """
        with self._lock:
            self._add_masked(self._output_masker.flush())
            if is_finished:
                for line in self._output.flush():
                    self.metrics.read_output(line)
                self.metrics.finish_output()
            for line in self._file.last_line():
                self._read_report(line)

    def close(self) -> None:
        """End the log with the remarks on the trial's reports, and with its warnings."""
        for text in [*self.metrics.remarks(), *self.warnings]:
            self.add_line(text)
        with self._lock:
            self.log.write(self._note_masker.flush())
            self.log.close()

    def latest(self) -> Mapping[str, float]:
        """Return the metrics of the trial's result so far."""
        with self._lock:
            if not self.log.was_opened:
                return {}
            return self.metrics.values

    def settled(self) -> Mapping[str, float]:
        """Return the metrics that no later step can change."""
        with self._lock:
            return self.metrics.reports.settled()

    def update_curve(self, curve: ThinnedCurve, *, is_settled: bool) -> None:
        with self._lock:
            curve.update(self.metrics.reports, is_settled=is_settled)

    def progress(self, tail_bytes: int, pruner: Pruner | None) -> Progress:
        """Return the trial's result so far, the end of its log, and the new points of its curves."""
        with self._lock:
            if not self.log.was_opened:
                return Progress()
            reports, value = self.metrics.reports, self.metrics.value
            points, result = reports.take_new_points(), reports.result()
            if value is not None and not math.isfinite(value):
                value = None
            rungs = None
            if pruner:
                rungs = pruner.report(reports, points)
            return Progress(
                result=result,
                value=value,
                step=result.steps.get(reports.metric.name),
                attributes=self.metrics.attributes,
                suggested=self.metrics.suggested,
                warnings=self.warnings,
                prune=self.metrics.pruned,
                steps=points,
                drops=reports.drops,
                rungs=rungs,
                log_tail=self.log.tail(tail_bytes),
                log_end=self.log.length or None,
            )
