"""The rules of rounds, written apart from the product."""

import math
from fractions import Fraction
from itertools import pairwise, product


def dominates(one, other):
    return one != other and all(a <= b for a, b in zip(one, other, strict=True))


def hypervolume(points, reference):
    """Cuts the space at every coordinate, and adds up the cells that some point dominates."""
    cuts = [sorted({*(point[i] for point in points), end}) for i, end in enumerate(reference)]
    return sum(
        math.prod(high - low for low, high in cell)
        for cell in product(*(pairwise(each) for each in cuts))
        if any(all(own <= low for own, (low, _) in zip(point, cell, strict=True)) for point in points)
    )


def best_first(points, count):
    """`points` maps ids to tuples of scores, in the order of completion. The first wins a tie."""
    left, order = {id: tuple(map(Fraction, point)) for id, point in points.items()}, []
    while left and len(order) < count:
        rank = {id: p for id, p in left.items() if not any(dominates(other, p) for other in left.values())}
        left = {id: point for id, point in left.items() if id not in rank}
        reference = [max(c) + ((max(c) - min(c)) / 10 or 1) for c in zip(*rank.values(), strict=True)]
        chosen = [min(rank, key=lambda id: rank[id][0])]
        while len(chosen) < min(len(rank), count - len(order)):
            rest = [id for id in rank if id not in chosen]
            volumes = {id: hypervolume([rank[each] for each in (*chosen, id)], reference) for id in rest}
            chosen.append(max(volumes, key=volumes.get))
        order += chosen
    return order


def expected_rounds(completions, every, top_n, minimize=False, finals=None):
    """`completions` is (trial id, result) in order. `finals` are where the search has ended.

    A result is None, a value, or a tuple of scores that are all minimized.
    """
    afters = sorted({*range(every, len(completions) + 1, every), *(finals or [len(completions)])})
    rounds, trained = [], set()
    for after in afters:
        succeeded = {trial: value for trial, value in completions[:after] if value is not None}
        if any(isinstance(value, tuple) for value in succeeded.values()):
            top = best_first(succeeded, top_n)
        else:  # a stable sort
            top = sorted(succeeded, key=lambda id: succeeded[id] if minimize else -succeeded[id])[:top_n]
        rounds.append((after, top, [trial for trial in top if trial not in trained]))
        trained.update(top)
    return rounds


def scores_of(trial, spec):
    goals = [spec.metric, *spec.objectives]
    return tuple(trial.metrics[each.name] * (1 if each.goal == "minimize" else -1) for each in goals)


def assert_follows_the_rules(job, budget, finals=None):
    spec, rounds = job.spec, job.rounds()
    search = sorted(job.trials("search"), key=lambda trial: trial.completion)
    assert [trial.completion for trial in search] == list(range(1, budget + 1))
    result = (lambda trial: scores_of(trial, spec)) if spec.objectives else (lambda trial: trial.value)
    completions = [(trial.id, result(trial) if trial.state == "succeeded" else None) for trial in search]
    every, top_n = spec.train.frequency, spec.train.max_parallel_trial_count
    expected = expected_rounds(completions, every, top_n, spec.metric.goal == "minimize", finals)
    assert [each.after for each in rounds] == [after for after, _, _ in expected]
    assert [each.number for each in rounds] == list(range(1, len(rounds) + 1))
    assert {each.state for each in rounds} == {"closed"}
    if any(trial.state in ("failed", "infeasible") for trial in job.trials("train")):
        _assert_runners_up_took_the_places(job, completions)
        return
    assert [each.top for each in rounds] == [top for _, top, _ in expected]
    if (
        spec.objectives and spec.train.skip_superseded
    ):  # a trial that comes back into the top is promoted again
        trained = {trial.search_trial for trial in job.trials("train") if trial.state != "cancelled"}
        assert set(rounds[-1].top) <= trained
    else:
        assert [each.promoted for each in rounds] == [promoted for _, _, promoted in expected]
    params = {trial.id: trial.params for trial in search}
    assert [(trial.round, trial.search_trial, trial.params) for trial in job.trials("train")] == [
        (each.number, source, params[source]) for each in rounds for source in each.promoted
    ]


def _assert_runners_up_took_the_places(job, completions):
    """Whether a round knew of a failed training depends on the order of events, so either will do."""
    spec, trainings = job.spec, [trial for trial in job.trials("train") if trial.state != "cancelled"]
    parents = [trial.search_trial for trial in trainings]
    out = {trial.search_trial for trial in trainings if trial.state != "succeeded"}

    def top_without(left_out, after):
        kept = [(id, None if id in left_out else result) for id, result in completions[:after]]
        size, minimize = spec.train.max_parallel_trial_count, spec.metric.goal == "minimize"
        return expected_rounds(kept, after, size, minimize)[-1][1]

    assert len(parents) == len(set(parents))
    for each in job.rounds():
        assert set(each.promoted) <= set(each.top)
        assert spec.objectives or each.top == top_without(out - set(each.top), each.after)
    if not spec.objectives and "no more runners-up" not in (job.reason or ""):
        assert set(top_without(out, len(completions))) <= set(parents)


def assert_closed_by_chords(job):
    assert all(each.closed_by == ("chord" if each.promoted else None) for each in job.rounds())


def most_at_once(trials):
    changes = sorted([(t.started_at, 1) for t in trials] + [(t.ended_at, -1) for t in trials])
    return max(sum(change for _, change in changes[: index + 1]) for index in range(len(changes)))
