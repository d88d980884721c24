"""Turn what the ledger has of a search into the stopping policy's facts, and its decisions into orders.

Nothing here does I/O.
"""

import math
from collections.abc import Sequence

from nasq.model.history import SearchState, StoredOutlook, UnfinishedSearchTrial
from nasq.model.stopping import TrialOrder
from nasq.policies.stopping.facts import Decisions, Outlook, SearchFacts, UnfinishedTrial
from nasq.policies.stopping.rungs import is_due
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params


def facts_of(search: SearchState, remaining: int, spec: NasJobSpec, longest_ended: float) -> SearchFacts:
    """Return the policy's facts.

    `remaining` is how many more architectures the job's limits allow, and `longest_ended` the furthest step
    of its ended trials. A `max_step` that any trial has passed is wrong, so the policy is not told of it.
    """
    unfinished = [
        UnfinishedTrial(
            id=trial.id,
            first_trial=trial.trial,
            state=trial.state,
            curve=trial.curve,
            metrics=trial.metrics,
            judged_step=trial.judged_step,
            can_resume=trial.can_resume,
        )
        for trial in search.unfinished
    ]
    leaders, max_step = 1, None
    if spec.train:
        leaders = spec.train.max_parallel_trial_count
    if spec.search.curve_stopping:
        max_step = spec.search.curve_stopping.max_step
    steps = [trial.step for trial in unfinished if trial.curve.points]
    if max_step is not None and max([longest_ended, *steps]) > max_step:
        max_step = None
    if search.is_exhausted:
        remaining = 0
    return SearchFacts(
        unfinished=unfinished,
        parallel=search.parallel,
        room=search.room,
        proposals_left=max(remaining, 0),
        leaders=leaders,
        max_step=max_step,
        restart_seconds=search.restart_seconds,
        seconds_left=search.seconds_left,
        fit=search.fit,
    )


def without_the_policy(facts: SearchFacts, proposals: Sequence[Params], is_short: bool) -> Decisions:
    """Let every running trial go on, and continue the suspended ones before trying `proposals`."""
    judged = {}
    for trial in facts.unfinished:
        if trial.state == "running" and trial.curve.points:
            step = trial.curve.points[-1][0]
            if is_due(step, trial.judged_step):
                judged[trial.id] = step
    suspended = still_suspended(Decisions(), facts)
    return Decisions(judged=judged, next=[*suspended, *proposals], is_short=is_short)


def still_suspended(decisions: Decisions, facts: SearchFacts) -> list[int]:
    """Return the trials that were suspended before the decisions, and that these do not stop."""
    return [
        each.id for each in facts.unfinished if each.state == "suspended" and each.id not in decisions.stop
    ]


def orders_of(
    decisions: Decisions, search: SearchState, spec: NasJobSpec, all_outlooks: bool
) -> list[TrialOrder]:
    """Return an order for each trial that is judged or stopped.

    With `all_outlooks`, the other trials that have a prediction get one too, which only stores that.
    """
    orders = []
    for trial in search.unfinished:
        is_decided = trial.id in decisions.judged or trial.id in decisions.stop
        if not is_decided and not (all_outlooks and trial.id in decisions.outlooks):
            continue
        outlook = _stored(decisions.outlooks.get(trial.id), trial, spec)
        stop = suspend = None
        if trial.id in decisions.stop:
            stop = _why_stopped(trial, outlook)
        elif trial.id in decisions.suspend:  # its outlook will change, so its reason has none
            suspend = f"suspended for its curve up to step {trial.curve.points[-1][0]:.12g}"
        order = TrialOrder(
            trial=trial.id,
            state=trial.state,
            attempts=trial.attempts,
            judged_step=decisions.judged.get(trial.id),
            outlook=outlook,
            suspend=suspend,
            stop=stop,
        )
        orders.append(order)
    return orders


def _stored(outlook: Outlook | None, trial: UnfinishedSearchTrial, spec: NasJobSpec) -> StoredOutlook | None:
    if outlook is None or not all(map(math.isfinite, outlook)):
        return None
    return StoredOutlook(
        **outlook._replace(final_step=round(outlook.final_step, 6))._asdict(),
        score=spec.metric.score(outlook.value),
        seconds=trial.seconds + outlook.remaining_seconds,
    )


def _why_stopped(trial: UnfinishedSearchTrial, outlook: StoredOutlook | None) -> str:
    if not trial.curve.points:
        return "stopped early"
    step, value = trial.curve.points[-1]
    where = f"stopped early for its curve up to step {step:.12g}"
    if outlook:
        return f"{where}: {outlook.describe()}"
    if not math.isfinite(value):
        return f"{where}: its value is not finite"
    return where
