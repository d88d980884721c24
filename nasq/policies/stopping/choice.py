"""Turn the trials' priorities into decisions."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from nasq.policies.stopping.facts import Decisions, SearchFacts, UnfinishedTrial, most_suspended
from nasq.spec.values import Params

Verdict = Literal["must_run", "may_run", "may_wait", "must_stop"]


class Standing(NamedTuple):
    """How much a trial that is due or suspended deserves a slot."""

    trial: UnfinishedTrial
    verdict: Verdict
    """With `may_wait`, it gets no slot now even if one is free, but may deserve one later."""
    priority: float


def choose(
    standings: Sequence[Standing], proposals: Sequence[tuple[float, Params]], facts: SearchFacts
) -> Decisions:
    """Give the slots that are free, and those of the due trials, to whatever has the highest priority.

    A due trial that gets none is suspended if it can resume and there is room for it, and else stopped.
    """
    queue: list[tuple[bool, float, int | Params]] = [(False, priority, each) for priority, each in proposals]
    for each in standings:
        if each.verdict in ("must_run", "may_run"):
            queue.append((each.verdict == "must_run", each.priority, each.trial.id))
    queue.sort(key=lambda entry: entry[:2], reverse=True)
    in_order = [entry[2] for entry in queue]
    due = {each.trial.id: each.trial.step for each in standings if each.trial.state == "running"}
    with_slots = in_order[: len(due) + max(facts.room, 0)]

    idle = [each for each in standings if not _goes_on(each, with_slots)]
    idle.sort(key=lambda each: (each.verdict == "must_run", each.priority), reverse=True)
    kept = [each.trial.id for each in idle if _can_be_kept(each)][: most_suspended(facts.parallel)]
    return Decisions(
        judged=due,
        suspend=[trial for trial in kept if trial in due],
        stop=[each.trial.id for each in idle if each.trial.id not in kept],
        next=[each for each in in_order if not isinstance(each, int) or each in kept],
    )


def _goes_on(standing: Standing, with_slots: Sequence[int | Params]) -> bool:
    if standing.trial.state != "running":
        return False
    return standing.verdict == "must_run" or standing.trial.id in with_slots


def _can_be_kept(standing: Standing) -> bool:
    if standing.verdict == "must_stop":
        return False
    return standing.trial.can_resume or standing.trial.state == "suspended"
