"""Plan a job so that it ends within its `deadline` and `max_gpu_hours`, with its best architectures trained.

The rules, in the order that a job meets them:

1. A job whose trial count lets it end well within its budgets is left alone.
2. If no training has started, the best architecture is trained early, to learn how long that takes.
3. Once that is known, a waiting train trial whose architecture has left the top is cancelled.
4. Sampling stops when the budget that is left only just covers the last search trials and the
   trainings of the top, with their further seeds. The best suspended trials are among those search trials.
5. After that, the best architecture and the baseline are trained, and as many others as fit.
6. If the forecast has ample room again, sampling restarts.
7. The finalists are trained with further seeds for as long as those trainings fit.
8. At the limit, everything is cancelled.
"""

import math
from dataclasses import replace

from nasq.policies.budget_facts import Budget, Facts, Leader, OpenTrial, Plan, StageFacts
from nasq.policies.budget_forecast import Forecast, Spending, TrainRun
from nasq.policies.promotion import superseded

__all__ = [
    "Budget",
    "Facts",
    "Leader",
    "OpenTrial",
    "Plan",
    "StageFacts",
    "eta",
    "plan",
    "search_seconds_left",
]

_STOP_MARGIN = 1.4
"""Sampling stops early enough for trainings that take this many times as long as predicted."""
_LATER_STOP_MARGIN = 2.5
"""The same after a restart. With less, the benchmark's jobs end more often with an untrained leader."""
_RESTART_MARGIN = 1.3
"""Sampling restarts only with this many times the budget at which it would stop again."""
_FIT_MARGIN = 1.2
"""After that, a training is started if it fits at this many times its predicted length."""
_HOPELESS_MARGIN = 0.7
"""A running training is given up if it cannot end even at this many times its predicted length."""
_MAX_RESERVE = 0.5
"""The most of a budget that is kept for the last trainings, unless the leader and a verdict need more."""
_REPEATS_FOR_A_VERDICT = 2
_LAST_GPU_HOURS = 0.3
"""While no training has succeeded, this share of the GPU hours is kept for the best architecture's."""
_EARLY_TRAINING_AT = 0.05
"""The share of a budget after which a training is started to learn its length."""
_SHORT_SEARCH = 0.25
"""A search that ends within this share of its budget needs no early training."""
_REACTION_SECONDS = 2.0
"""The time until the next plan has been made and carried out."""
_STOPPING_SECONDS = 12.0
"""The longest that a cancelled trial keeps its GPUs."""


def plan(facts: Facts) -> Plan:
    """Decide what to do now to a running job that has a budget. Call it about once a second."""
    left, forecast = _left(facts), Forecast(facts)
    spent = _exceeded(Spending(), left)
    if spent:
        if spent == "deadline" or not facts.train or facts.train.gpus:
            return Plan(limit_reached=spent)
        # Trainings that use no GPUs may go on after the search has spent the GPU hours.
        left = Spending(left.seconds, 0)
        if forecast.searches or not facts.sampling_stopped:
            cancel = {trial.id: f"{spent}: the limit is reached" for trial in forecast.searches}
            if facts.sampling_stopped:
                return Plan(cancel=cancel)
            return Plan(stop_sampling=spent, cancel=cancel)
    if facts.is_confirming:
        return Plan(cancel=_repeats_without_room(forecast, left))
    if facts.sampling_stopped:
        if _has_room_again(facts, left):
            return Plan(restart_sampling=True)
        return replace(_finish(forecast, left), keep_open=_keep_open(facts))
    if _fits_whole(forecast, left):
        return Plan()
    budget = _exceeded(_needed_after_stop(forecast), left)
    if budget:
        return Plan(stop_sampling=budget)
    if facts.trainings:
        return Plan(supersede=_superseded(forecast))
    return Plan(train_now=_early_training(forecast, left))


def eta(facts: Facts) -> float | None:
    """Return the seconds until a running job is expected to end, or None if that is not known yet."""
    forecast = Forecast(facts)
    rest, left = forecast.rest_of_job(), _left(facts)
    if rest is None and forecast.searches_left is not None:
        return None
    seconds = left.seconds
    if rest:
        seconds = min(rest.seconds, seconds)
    pace = rest or Spending(1, _gpus_in_use(facts))
    if facts.max_gpu_hours and pace.gpu_seconds:
        seconds = min(seconds, pace.seconds * left.gpu_seconds / pace.gpu_seconds)
    if seconds < math.inf:
        return max(seconds, 0)
    return None


def search_seconds_left(facts: Facts) -> float | None:
    """Return the time that the budgets leave for the search with all its slots in use, or None without any.

    After that time, its trials are cancelled to make room for the last trainings.
    """
    forecast, left = Forecast(facts), _left(facts)
    reserve = _reserve(forecast, _FIT_MARGIN)
    seconds = math.inf
    if facts.seconds_left is not None:
        seconds = left.seconds - reserve.seconds
    if facts.max_gpu_hours and facts.search.gpus:
        gpus = facts.search.gpus * forecast.search_slots()
        seconds = min(seconds, (left.gpu_seconds - reserve.gpu_seconds) / gpus)
    if seconds < math.inf:
        return max(seconds, 0)
    return None


def _whole(facts: Facts) -> Spending:
    """Return the job's budgets. One that is not set is infinite."""
    if facts.seconds_left is None:
        seconds = math.inf
    else:
        seconds = facts.seconds_elapsed + facts.seconds_left
    return Spending(seconds, (facts.max_gpu_hours or math.inf) * 3600)


def _gpus_in_use(facts: Facts) -> float:
    stages = {"measure": facts.measure, "search": facts.search, "train": facts.train}
    gpus = {name: stage.gpus if stage else 0 for name, stage in stages.items()}
    return sum(gpus[trial.stage] for trial in facts.open_trials if trial.running)


def _left(facts: Facts) -> Spending:
    """Return what is left of the budgets, less what it takes to stop the job at its limit.

    For a budget of only a few GPU minutes, trials are trusted to exit without using their grace period.
    """
    whole, in_use = _whole(facts), _gpus_in_use(facts)
    stopping = in_use * _REACTION_SECONDS + min(in_use * _STOPPING_SECONDS, whole.gpu_seconds / 20)
    return Spending(
        whole.seconds - facts.seconds_elapsed - _REACTION_SECONDS,
        whole.gpu_seconds - facts.gpu_hours * 3600 - stopping,
    )


def _exceeded(cost: Spending, left: Spending) -> Budget | None:
    """Name a budget of which `cost` needs more than is left, or return None if it fits."""
    if cost.seconds > left.seconds:
        return "deadline"
    if cost.gpu_seconds > left.gpu_seconds:
        return "max_gpu_hours"
    return None


def _fits_whole(forecast: Forecast, left: Spending) -> bool:
    """Return whether the rest of the job is known to fit, even if its last search trial is the best."""
    rest = forecast.rest_of_job()
    if rest is not None and forecast.facts.train and forecast.searches_left:
        rest = rest.plus(forecast.cost([forecast.newcomer], 1))
    return rest is not None and not _exceeded(rest.times(_STOP_MARGIN), left)


def _reserve(forecast: Forecast, margin: float) -> Spending:
    """Return what to keep of the budgets for the trainings that follow the search."""
    facts = forecast.facts
    if not facts.train or not facts.top:
        return Spending()
    most = _whole(facts).times(_MAX_RESERVE)
    if not facts.trainings:
        if facts.train.gpus:
            return most
        return Spending(most.seconds, 0)
    arrivals = 0
    if forecast.searches_left != 0:
        arrivals = 1 + int(forecast.newcomers(len(forecast.searches)))
    running = [each for each in forecast.of_top + forecast.outside_top if each.running]
    waiting = [forecast.newcomer] * arrivals + [each for each in forecast.of_top if not each.running]
    all_of_them = forecast.cost(running + waiting[: facts.train.parallel], margin)
    all_of_them = all_of_them.plus(forecast.cost(forecast.repeats, margin))
    least = forecast.cost(waiting[:1], margin).plus(_cost_of_a_verdict(forecast, margin))
    return Spending(*map(max, least, map(min, all_of_them, most)))


def _cost_of_a_verdict(forecast: Forecast, margin: float) -> Spending:
    return forecast.cost(forecast.repeats[:_REPEATS_FOR_A_VERDICT], margin)


def _needed_after_stop(forecast: Forecast) -> Spending:
    """Return what the last search trials and the last trainings need, if sampling stops now."""
    if forecast.facts.was_restarted:
        margin = _LATER_STOP_MARGIN
    else:
        margin = _STOP_MARGIN
    return forecast.last_searches().plus(_reserve(forecast, margin))


def _has_room_again(facts: Facts, left: Spending) -> bool:
    """Return whether a search that has stopped may go on, with no risk to the trainings of the top."""
    if not facts.has_more_to_try or (facts.train and not facts.trainings):
        return False
    forecast = Forecast(replace(facts, sampling_stopped=False, was_restarted=True, trials_left=None))
    if not all(each.running for each in forecast.of_top):
        return False
    return not _exceeded(_needed_after_stop(forecast).times(_RESTART_MARGIN), left)


def _keep_open(facts: Facts) -> bool | None:
    """Return whether a job whose sampling has stopped must not end by itself, or None for no change.

    Until a training has succeeded, the reserve is a guess. That success may show that there is room, and the
    job would end with it, before the next plan.
    """
    is_guess = facts.train is not None and not facts.trainings
    wanted = is_guess and facts.has_more_to_try and bool(facts.open_trials)
    if wanted == facts.is_kept_open:
        return None
    return wanted


def _early_training(forecast: Forecast, left: Spending) -> tuple[int, ...]:
    """Return the search trial to train now in order to learn how long a training takes, if one is needed."""
    if forecast.facts.trainings or not all(trial.baseline for trial in forecast.trains):
        return ()
    whole, search = _whole(forecast.facts), forecast.rest_of_search()
    if not _exceeded(whole.times(1 - _EARLY_TRAINING_AT), left):
        return ()
    if search is not None and not _exceeded(search.plus(whole.times(1 - _SHORT_SEARCH)), left):
        return ()
    return tuple(each.parent for each in forecast.of_top[:1] if each.parent is not None)


def _superseded(forecast: Forecast) -> dict[int, str]:
    """Return the rounds' train trials that have never started and whose architectures have left the top."""
    facts = forecast.facts
    if not facts.train:
        return {}
    waiting = {
        trial.id: trial.parent
        for trial in forecast.trains
        if trial.round and trial.parent is not None and not trial.started and not trial.by_hand
    }
    return superseded(waiting, [each.id for each in facts.top], facts.train.parallel)


def _finish(forecast: Forecast, left: Spending) -> Plan:
    """Plan a job whose sampling has stopped."""
    supersede = _superseded(forecast)
    if forecast.searches:
        budget = _exceeded(_reserve(forecast, _FIT_MARGIN), left)
        if budget:
            reason = f"{budget}: too little is left to train its architecture"
            return Plan(supersede=supersede, cancel={trial.id: reason for trial in forecast.searches})
        return Plan(supersede=supersede, train_now=_early_training(forecast, left))
    kept, cancel = _choose(forecast, left, supersede)
    current = min((each.trial.round for each in kept if each.trial and each.trial.round), default=0)
    promote = []
    for parent, _, trial in kept:
        if trial and not trial.started and (trial.round or 0) > current:
            cancel[trial.id] = "trained outside its round instead, to end within the budget"
        if parent is not None and (trial is None or trial.id in cancel):
            promote.append(parent)
    return Plan(supersede=supersede, cancel=cancel, train_now=tuple(promote))


def _choose(
    forecast: Forecast, left: Spending, gone: dict[int, str]
) -> tuple[list[TrainRun], dict[int, str]]:
    """Return the trainings that fit in what is left, and the train trials that do not, with reasons.

    Some are kept in any case: those of the best architecture and the baseline, and the furthest advanced one
    while none has succeeded. `gone` has the trials that are being cancelled already.
    """
    facts = forecast.facts
    others = [each for each in forecast.outside_top if each.trial and each.trial.id not in gone]
    wanted = sorted(forecast.of_top, key=lambda each: not each.running) + others
    best = next((each.id for each in facts.top if each.train_state not in ("failed", "infeasible")), None)
    furthest = None
    if not facts.trainings:
        furthest = max(wanted, key=lambda each: each.seconds_run, default=None)
    kept = [each for each in wanted if each.parent == best or each is furthest or each.is_baseline]
    if facts.has_baseline or len(kept) + len(facts.trainings) > 1:  # otherwise a verdict needs one more first
        left = left.plus(_cost_of_a_verdict(forecast, _FIT_MARGIN).times(-1))
    return _fit(forecast, [each for each in wanted if each not in kept], kept, left)


def _repeats_without_room(forecast: Forecast, left: Spending) -> dict[int, str]:
    """Return the running repeats that cannot end within the budgets, with reasons.

    Those for a first verdict stay. Queued ones do too: a repeat that is cancelled is its finalist's last, and
    its turn would go to a worse finalist.
    """
    needed = max(_REPEATS_FOR_A_VERDICT - forecast.facts.repeats_done, 0)
    repeats = [each for each in forecast.open_repeats if each.running]
    return _fit(forecast, repeats[needed:], repeats[:needed], left)[1]


def _fit(
    forecast: Forecast, wanted: list[TrainRun], kept: list[TrainRun], left: Spending
) -> tuple[list[TrainRun], dict[int, str]]:
    """Add to `kept` each of `wanted` that fits. Return those, and the other train trials with reasons."""
    kept, dropped = list(kept), {}
    for training in wanted:
        budget = _why_not(forecast, training, kept, left)
        if budget is None:
            kept.append(training)
        elif training.trial:
            dropped[training.trial.id] = f"{budget}: too little is left to finish this training"
    return kept, dropped


def _why_not(forecast: Forecast, training: TrainRun, kept: list[TrainRun], left: Spending) -> Budget | None:
    """Name the budget that has no room for `training` beside those in `kept`, or return None if it fits."""

    def cost(trainings: list[TrainRun]) -> Spending:
        """Return their GPU time, and the time until those that are not yet running have ended."""
        running = sum(each.running for each in trainings)
        waiting_ends = forecast.schedule(trainings, _FIT_MARGIN)[running:]
        return Spending(max(waiting_ends, default=0), forecast.cost(trainings, _FIT_MARGIN).gpu_seconds)

    if not training.running:
        return _exceeded(cost([*kept, training]), left)
    if not forecast.facts.trainings:  # its length is a guess, so only the last GPU hours are kept from it
        is_scarce = left.gpu_seconds < _whole(forecast.facts).gpu_seconds * _LAST_GPU_HOURS
        if is_scarce and forecast.cost([training], _FIT_MARGIN).gpu_seconds:
            return "max_gpu_hours"
        return None
    if training.length * _HOPELESS_MARGIN - training.seconds_run > left.seconds:
        return "deadline"
    return _exceeded(cost([*kept, training]), Spending(*map(max, left, cost(kept))))
