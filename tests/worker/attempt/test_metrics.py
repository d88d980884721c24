"""Reading metric lines as programs write them."""

import math

from hypothesis import given
from hypothesis import strategies as st

from nasq.policies.result import Result
from nasq.worker.attempt.capture.capture import MetricsFile
from nasq.worker.attempt.capture.metrics import MAX_NAMES
from nasq.worker.attempt.capture.printed import LineBuffer
from tests.support.reports import reader


def reading(*lines, earlier=None):
    metrics = reader()
    metrics.reports.recall({}, Result(earlier or {}))
    for line in lines:
        metrics.read_report(line)
    return metrics


@given(st.lists(st.integers(0, 40), max_size=6))
def test_lines_are_the_same_wherever_the_stream_is_cut(cuts):
    stream, buffer = "größe 1\r\nbar\rbar 2\n\nno newline".encode(), LineBuffer()
    edges = [0, *sorted(cuts), None]
    lines = [line for i in range(len(edges) - 1) for line in buffer.feed(stream[edges[i] : edges[i + 1]])]
    assert lines + buffer.flush() == ["größe 1", "bar\r", "bar 2", "no newline"]


def test_numbers_may_be_text_and_what_is_no_number_is_kept():
    metrics = reading('\ufeff{"step": "3", "score": "1e-1", "phase": "val", "done": true}', '{"score": 0.')
    assert metrics.reports.points() == {(3, "score"): 0.1}
    assert metrics.attributes == {"phase": "val", "done": True}
    assert metrics.complaints == [
        "a line of the metrics file is not a JSON object: '{\"score\": 0.'",
    ]


def test_the_last_report_is_the_value_even_when_null_or_from_an_earlier_attempt():
    assert reading('{"step": 5, "score": 9}', '{"step": 2, "score": 1}').value == 1
    assert math.isnan(reading('{"score": 9}', '{"score": null}').value)
    assert reading(earlier={"score": 4}).value == 4


def test_too_many_names_never_crowd_out_the_jobs_metric():
    metrics = reading(*(f'{{"m{n}": 1}}' for n in range(MAX_NAMES * 2)), '{"score": 2}')
    assert (len(metrics.values), metrics.value) == (MAX_NAMES + 1, 2)


def test_a_decimal_comma_in_the_output_is_not_misread():
    metrics = reader("score", {"score": r"acc=(\S+)"})
    metrics.read_output("acc=0,91")
    assert (metrics.value, metrics.complaints) == (None, ["score is '0,91', which is not a number"])


def test_a_file_that_is_rewritten_is_read_from_its_start(tmp_path):
    path = tmp_path / "metrics"
    file = MetricsFile(path)
    for line in ('{"score": 1}', '{"score": 2}'):
        path.write_text(line + "\n")
        assert file.read() == [line]
    assert file.read() is None
