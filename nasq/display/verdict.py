"""Say in one sentence whether a job's winner is really better than its baseline."""

import math
import re
from collections.abc import Sequence

from nasq._util.text import number
from nasq.model.records import Finalist, JobSummary, Verdict

_SHARE = re.compile(r"acc(uracy)?|top_?[15]|f1|(roc|pr)?auc|auroc|precision|recall|m?iou", re.IGNORECASE)
"""The words in the name of a metric whose differences are given in percentage points."""


def verdict_sentence(job: JobSummary, finalists: Sequence[Finalist], metric: str) -> str | None:
    """Return the sentence, or None if the job has no finalists. `metric` is the name of its metric."""
    if job.confirming:
        return f"The finalists are being trained with {job.confirming} seeds each."
    if not finalists:
        return None
    winner, *others = finalists
    if not others:
        return _alone(winner)
    against = next((each for each in others if each.baseline), others[0])
    unit = _Unit(metric, [each.mean for each in finalists])
    if against.unsuccessful > len(against.trials):  # it is ranked behind whatever its mean
        name = "your baseline" if against.baseline else _name(against)
        return f"The winner is {_name(winner)}. {_failures(against, name)}"
    if job.verdict:
        sentence = _tested(job.verdict, winner, against, unit)
    else:
        sentence = _untested(job.id, winner, against, unit)
    if winner.unsuccessful:
        sentence += f" {_failures(winner, 'the winner')}"
    if against.baseline and against.unsuccessful:
        sentence += f" {_failures(against, 'your baseline')}"
    return sentence


def mean_and_error(finalist: Finalist) -> str:
    """Return a text such as `0.9712 ± 0.0021`."""
    if finalist.stderr is None:
        return number(finalist.mean)
    return f"{number(finalist.mean)} ± {finalist.stderr:.2g}"


class _Unit:
    """Formats differences of a metric."""

    def __init__(self, metric: str, values: Sequence[float]) -> None:
        self._name, self._factor = f"in {metric}", 1
        if any(map(_SHARE.fullmatch, re.split(r"[\W_]+", metric))) and 0 <= min(values) <= max(values) <= 100:
            self._name = "points"
            if max(values) <= 1:
                self._factor = 100

    def amount(self, lead: float) -> str:
        [shown] = self._rounded([lead], lead)
        return f"{shown} {self._name}"

    def interval(self, verdict: Verdict) -> str:
        """Return a text such as `1.2 points (0.7 to 1.7)`."""
        amounts = [verdict.lead, verdict.low, verdict.high]
        lead, low, high = self._rounded(amounts, (verdict.high - verdict.low) or verdict.lead)
        return f"{lead} {self._name} ({low} to {high})"

    def _rounded(self, amounts: list[float], scale: float) -> list[str]:
        """Format amounts with as many decimals as two digits of `scale` need. None is rounded to 0."""
        decimals = 0
        if scale:
            decimals = max(1 - math.floor(math.log10(abs(scale) * self._factor * (1 + 1e-9))), 0)
        shown = []
        for amount in amounts:
            text = f"{amount * self._factor:.{decimals}f}"
            if not float(text):
                text = f"{amount * self._factor:.1g}"
            shown.append(text)
        return shown


def _name(finalist: Finalist) -> str:
    return f"search trial {finalist.search_trial}"


def _failures(finalist: Finalist, name: str) -> str:
    tried = finalist.unsuccessful + len(finalist.trials)
    return f"The training of {name} had no success with {finalist.unsuccessful} of {tried} seeds."


def _alone(winner: Finalist) -> str | None:
    if winner.baseline:
        return "Nothing beat your baseline: no other architecture has a succeeded training."
    if winner.stderr is None:
        return None
    return (
        f"Over {len(winner.trials)} seeds, {_name(winner)} has a mean of {mean_and_error(winner)}; "
        "there is no baseline or runner-up to compare it with."
    )


def _tested(verdict: Verdict, winner: Finalist, against: Finalist, unit: _Unit) -> str:
    by = f"by {unit.interval(verdict)}, over {min(len(winner.trials), len(against.trials))} seeds"
    if winner.baseline:
        return f"Nothing beat your baseline: it leads the runner-up, {_name(against)}, {by}."
    if against.baseline and verdict.clear:
        return f"The winner, {_name(winner)}, beats your baseline {by}."
    if against.baseline:
        return f"Nothing clearly beat your baseline: the best, {_name(winner)}, leads it {by}."
    if verdict.clear:
        return f"The winner, {_name(winner)}, beats the runner-up, {_name(against)}, {by}."
    return f"The winner, {_name(winner)}, is not clearly better than {_name(against)}: it leads {by}."


def _untested(job: str, winner: Finalist, against: Finalist, unit: _Unit) -> str:
    by = f"by {unit.amount(abs(winner.mean - against.mean))}"
    if winner.baseline:
        lead = f"Your baseline leads the runner-up, {_name(against)}, {by}"
    elif against.baseline:
        lead = f"The winner, {_name(winner)}, leads your baseline {by}"
    else:
        lead = f"The winner, {_name(winner)}, leads the runner-up, {_name(against)}, {by}"
    if winner.stderr is None or against.stderr is None:
        return f"{lead}, but with one seed that lead is untested. To test it: nasq confirm {job}"
    return (
        f"{lead}, but that lead is untested, since every seed gave the same result. "
        "Check that the code uses the seed that nasq gives it."
    )
