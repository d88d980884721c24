"""Write a notice: what has happened, the job's best result so far, and the next command to type."""

import re
from typing import NamedTuple

from nasq._util.text import number
from nasq.display import text as display
from nasq.display.verdict import mean_and_error, verdict_sentence
from nasq.model.jobs import Notice
from nasq.model.records import Finalist, JobSummary
from nasq.notices.urls import Level

_CHAT_MARKUP = re.compile(r"(?<=<)(?=[!@#]|\w+:)|(?<=@)(?=\w)|(?<=\])(?=\()")
"""The places at which Slack, Discord and Teams would read text as a mention or as a link with a label."""
_LONGEST_TEXT = 500


class NoticeText(NamedTuple):
    title: str
    body: str
    level: Level


def compose(notice: Notice, job: JobSummary, metric: str, finalists: list[Finalist]) -> NoticeText:
    """Return the text of a notice. `metric` is the name of the metric that ranks the job's trials."""
    reason, worker = _plain(notice.reason), _plain(notice.worker)
    where = ""
    if job.fleet:
        where = " --local"
    show = f"nasq show {job.id}{where}"
    level: Level = "warning"
    match notice.kind:
        case "succeeded":
            what, details = "succeeded", reason
            level = "warning" if job.doubts else "success"
            command = f"nasq download {job.id} model{where}"
        case "confirmed":
            what, details, level = "has confirmed its finalists", "", "success"
            command = f"nasq download {job.id} model{where}"
        case "failed":
            what, details, command, level = "failed", reason, show, "failure"
        case "cancelled":
            what, details, command = "was cancelled", reason, f"nasq resume {job.id}{where}"
        case "stuck":
            what, details, command = "makes no progress", reason, show
        case "doubt":
            what, details, command = "needs a look", reason, show
        case "stalled":
            what, details = "has a stalled trial", f"trial {notice.trial} {reason}"
            command = f"nasq logs {job.id} {notice.trial}{where}"
        case "lost":
            what, command = f"lost worker {worker}", f"nasq workers{where}"
            details = "its trials run again from their checkpoints, unless they have no attempts left"
        case "barred":
            what, command = f"barred worker {worker}", show
            details = f"its {notice.stage} trials fail there, at no cost to the job: {reason}"
    best = "none yet"
    if job.best:
        best = f"{_plain(metric)} {number(job.best.value)}, by {job.best.stage} trial {job.best.id}"
    if job.best and finalists and len(finalists[0].trials) > 1:
        mean = f"{mean_and_error(finalists[0])} over {len(finalists[0].trials)} seeds"
        best = f"{_plain(metric)} {mean}; the best of those is train trial {job.best.id}"
    verdict = verdict_sentence(job, finalists, _plain(metric))
    title = f"Job {_plain(job.name)} ({job.id}) {what}"
    first_line = title
    if details:
        first_line += f": {details}"
    lines = [
        first_line,
        *(f"Warning: {_plain(doubt)}" for doubt in job.doubts.values() if notice.kind != "doubt"),
        f"Best result: {best}",
        *filter(None, [verdict]),
        f"Progress: {display.counts(job)}; {display.usage(job)}",
        f"Next: {command}",
    ]
    return NoticeText(title, "\n".join(lines), level)


def _plain(text: str | None) -> str:
    """Return a user's text on one line, with a zero-width space wherever a chat service would act on it."""
    return _CHAT_MARKUP.sub("\u200b", display.printable(text)[:_LONGEST_TEXT])
