"""What holds for the scheduler on any fleet of GPUs, cores, memory and labels, with gangs and priorities."""

from copy import deepcopy
from random import Random

from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from nasq.scheduling.preemption import choose_preemptions
from nasq.spec.resources import ResourceRequest
from tests.support.fleet_model import (
    Model,
    fits,
    fleets,
    is_overbooked,
    places_for,
    replicas_of,
    requests,
    suits,
    worker,
)

thorough = settings(max_examples=150, phases=[Phase.generate])  # shrinking a failure takes minutes
jobs = st.lists(st.tuples(requests, st.integers(0, 2), st.integers(1, 5)), min_size=1, max_size=5)
"""Each job's request, priority and number of trials."""
seeds = st.integers(0, 10**6).map(Random)


def states(workers, jobs, rng):
    """Submit and end trials in a random order, and yield the fleet after each placement."""
    model = Model(workers)
    arrivals = [
        (f"job{n}", request, priority)
        for n, (request, priority, size) in enumerate(jobs)
        for _ in range(size)
    ]
    rng.shuffle(arrivals)
    while arrivals or model.running:
        if arrivals and (not model.running or rng.random() < 0.75):
            model.submit(*arrivals.pop())
        else:
            model.end(rng.choice(model.running))
        model.now += 1
        model.place()
        yield model


@thorough
@given(fleets, jobs, seeds)
def test_nothing_is_overbooked_and_every_trial_that_the_fleet_can_hold_gets_all_its_places(
    workers, jobs, rng
):
    for model in states(workers, jobs, rng):
        assert not is_overbooked(replicas_of(model.running))
        assert all(len(trial.places) == trial.request.replicas for trial in model.running)
        assert all(suits(trial.request, *place) for trial, *place in replicas_of(model.running))
    assert not any(fits(trial, workers, []) for trial in model.waiting)


@thorough
@given(fleets, jobs, seeds)
def test_nothing_idles_that_a_trial_could_use_unless_one_ahead_of_it_waits_for_that_machine(
    workers, jobs, rng
):
    for model in states(workers, jobs, rng):
        while model.place():  # as the reconciler does
            pass
        unreserved = workers
        for trial in model.in_turn():
            assert not fits(trial, unreserved, model.running, workers)
            if fits(trial, workers, []):
                awaited = {worker.kernel for worker, _ in places_for(trial.request, workers)}
                unreserved = [worker for worker in unreserved if worker.kernel not in awaited]


def test_a_waiting_trial_reserves_no_more_than_it_needs():
    model = Model([worker("a", 8, [24, 24, 24])])
    for _ in range(3):
        model.submit("first", ResourceRequest(gpus=0.75))
    model.place()
    model.submit("large", ResourceRequest(gpus=2))
    small = [model.submit("small", ResourceRequest(gpus=gpus)) for gpus in (0.25, 0.25, 0)]
    assert model.place() == [small[0], small[2]]


@thorough
@given(fleets, requests, st.lists(requests, min_size=1, max_size=3), seeds)
def test_no_stream_of_other_trials_starves_a_large_trial_or_a_gang(workers, request, streams, rng):
    longest, model, ends, large = 4, Model(workers), {}, None
    for model.now in range(1, 200):
        for trial in [each for each in model.running if ends[each] <= model.now]:
            model.end(trial)
        for job, each in enumerate(streams):
            for _ in range(3 - sum(trial.job == str(job) for trial in model.waiting)):
                model.submit(str(job), each)
        if model.now == 2 * longest:
            large = model.submit("large", request)
            assume(fits(large, workers, []))
        ends |= {trial: model.now + rng.randint(1, longest) for trial in model.place()}
        if large and large.started_at:
            break
    # A job that has never started a trial may go first once. After that, only running trials are in the way.
    assert large.started_at <= 2 * longest + (len(streams) + 1) * longest


def preempt(model):
    """Mark the trials that the scheduler preempts. Return pairs of a waiting trial and a victim."""
    by_id = {trial.id: trial for trial in model.running + model.waiting}
    chosen = choose_preemptions(model.snapshot(), model.candidates())
    pairs = [(by_id[waiting.trial], by_id[each.trial]) for waiting, victims in chosen for each in victims]
    model.preempted += [victim for _, victim in pairs]
    return pairs


def filled(workers, jobs, rng):
    model = Model(workers)
    for number, (request, priority, size) in enumerate(jobs):
        for _ in range(2 * size):
            model.submit(f"job{number}", request, priority, is_search=rng.random() < 0.7)
            model.now += 1
            model.place()
    model.waiting.clear()
    return model


@thorough
@given(fleets, jobs, requests, seeds)
def test_a_trial_preempts_only_lower_priorities_and_none_that_it_could_spare(workers, jobs, request, rng):
    model = filled(workers, jobs, rng)
    urgent = model.submit("urgent", request, priority=2)
    needs_room = not fits(urgent, workers, model.running)
    can_get_it = fits(urgent, workers, [trial for trial in model.running if trial.priority >= 2])
    victims = [victim for _, victim in preempt(model)]
    assert bool(victims) == (needs_room and can_get_it)
    assert all(victim.priority < 2 for victim in victims)
    left = [trial for trial in model.running if trial not in victims]
    assert not any(fits(urgent, workers, [*left, spared]) for spared in victims)


@thorough
@given(fleets, jobs, jobs, seeds)
def test_several_urgent_trials_preempt_none_that_they_could_spare(workers, jobs, urgent_jobs, rng):
    model = filled(workers, jobs, rng)
    for number, (request, priority, size) in enumerate(urgent_jobs):
        for _ in range(size):
            model.submit(f"urgent{number}", request, priority + 3)
    model.place()

    def started_without(victims):
        copy = deepcopy(model)
        for trial in [each for each in copy.running if each.id in {victim.id for victim in victims}]:
            copy.end(trial)
        copy.preempted = []
        return {trial.id for trial in copy.place()}

    while pairs := preempt(model):
        started = started_without(model.preempted)
        for _, spared in pairs:
            assert not started_without([each for each in model.preempted if each is not spared]) >= started


def test_the_lowest_priority_is_preempted_first_then_search_before_train_and_the_youngest_first():
    model = Model([worker("a", 5)])
    trials = []
    for model.now, (priority, is_search) in enumerate(
        [(0, True), (1, True), (1, True), (1, False), (1, False)], 1
    ):
        trials.append(model.submit(f"job{priority}", ResourceRequest(), priority, is_search))
        model.place()
    for _ in range(5):
        model.submit("urgent", ResourceRequest(), priority=2)
    assert [trials.index(victim) for _, victim in preempt(model)] == [0, 2, 1, 4, 3]
