"""Choose among a job's succeeded trials: its Pareto front, and the best trial within limits."""

import math
from collections.abc import Iterable, Mapping, Sequence

from nasq.errors import InputError, NasqError, did_you_mean
from nasq.ledger import Ledger
from nasq.model.records import Finalist, TrialRecord
from nasq.policies.finalists import on_front
from nasq.policies.promotion import front_of
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.objective import Constraint, scores_of, violation

Limits = Mapping[str, float] | None


def read_front(ledger: Ledger, job: str, spec: NasJobSpec, stage: StageName) -> list[TrialRecord]:
    """Return the succeeded trials of the search or the train stage that no other of it dominates.

    Of the train trials, only those of the newest version that has a succeeded one count. An architecture
    with several is judged by their means, and stands there with its best one.
    """
    read = ledger.read
    if stage == "search":
        return list(read.trials_by_id(job, front_of(read.candidates(job, 1))))
    if not spec.objectives:
        best = read.summary(job).best
        return [best] if best and best.stage == stage else []
    front = on_front(ledger.confirmation.read(job, spec).trained)
    return list(read.trials_by_id(job, [each.best.trial for each in front]))


def as_constraints(lower: Limits, upper: Limits) -> list[Constraint]:
    """Check a user's `min` and `max`, each a mapping from metric to limit."""
    constraints = []
    for side, limits in (("min", lower), ("max", upper)):
        if not isinstance(limits, Mapping | None):
            raise InputError(f"{side}: expected a dict such as {{'latency_ms': 5}}, not {limits!r:.80}")
        for name, limit in (limits or {}).items():
            try:
                number = float(limit)
            except (TypeError, ValueError):
                number = math.nan
            if math.isnan(number) or isinstance(limit, bool):
                raise InputError(f"{side}: the limit of {name!r} must be a number, not {limit!r:.80}")
            if side == "min":
                constraints.append(Constraint.model_construct(metric=name, min=number, max=None))
            else:
                constraints.append(Constraint.model_construct(metric=name, min=None, max=number))
    return constraints


def best_within(
    job: str,
    spec: NasJobSpec,
    succeeded: Iterable[TrialRecord],
    limits: list[Constraint],
    finalists: Sequence[Finalist] = (),
) -> TrialRecord | None:
    """Return the best train trial that meets the limits, or the best such search trial if none was trained.

    The finalists' trials go first, in the order of their means, which must meet the limits too.
    Train trials of a newer version go before those of an older one.

    Returns None if neither stage has a succeeded trial. If there are some but none meets the limits, raises a
    NasqError that names the nearest.
    """
    ranked = sorted(
        (trial for trial in succeeded if trial.stage != "measure"),
        key=lambda t: (scores_of(spec.all_objectives, t.metrics), t.completion or t.id),
    )
    trained = [trial for trial in ranked if trial.stage == "train"]
    places = {id: place for place, each in enumerate(finalists) for id in each.trials}
    trained.sort(key=lambda trial: (places.get(trial.id, math.inf), -(trial.version or 1)))
    models = trained or ranked
    if not models:
        return None
    reported = dict.fromkeys(name for trial in models for name in trial.metrics)
    for limit in limits:
        if limit.metric not in reported:
            hint = did_you_mean(limit.metric, reported)
            raise InputError(f"no {models[0].stage} trial has reported {limit.metric!r}; {hint}")
    means: dict[int, dict[str, float]] = {}
    for finalist in finalists:
        means |= dict.fromkeys(finalist.trials, mean_metrics([t for t in trained if t.id in finalist.trials]))

    def excess(trial: TrialRecord) -> float:
        return max(_excess(trial.metrics, limits), _excess(means.get(trial.id, trial.metrics), limits))

    nearest = min(models, key=excess)
    if not excess(nearest):
        return nearest
    why = violation(limits, nearest.metrics)
    if not why and violation(limits, means.get(nearest.id, {})):
        why = f"on average over its architecture's seeds, {violation(limits, means[nearest.id])}"
    why = why or "it has not reported every limited metric"
    message = (
        f"no {nearest.stage} trial of job {job} meets the limits; the nearest is trial {nearest.id}: {why}"
    )
    promoted = {trial.search_trial for trial in trained}
    untrained = next(
        (t for t in ranked if t.id not in promoted and t.stage == "search" and not excess(t)), None
    )
    if untrained:
        message += f". Search trial {untrained.id} meets them; to train it: nasq promote {job} {untrained.id}"
    raise NasqError(message)


def mean_metrics(trials: Sequence[TrialRecord]) -> dict[str, float]:
    """Return the mean of each metric that all of some trials have."""
    names = [name for name in trials[0].metrics if all(name in trial.metrics for trial in trials)]
    return {name: sum(trial.metrics[name] for trial in trials) / len(trials) for name in names}


def _excess(metrics: Mapping[str, float], limits: list[Constraint]) -> float:
    """Return how far metrics are outside the limits, as the sum of their relative distances from them."""
    total = 0.0
    for limit in limits:
        value = metrics.get(limit.metric, math.nan)
        if not limit.violation(value):
            continue
        bound = limit.max or limit.min or 0  # each has only one side
        distance = abs(value - bound) / (abs(bound) or 1)
        if not math.isfinite(distance):
            return math.inf
        total += distance
    return total
