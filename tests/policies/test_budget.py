"""The rules by which a job ends within its deadline and its GPU hours."""

from dataclasses import replace
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.budgets.scenarios import Architecture, Loss, Scenario
from benchmarks.budgets.simulation import Simulation
from nasq.policies.budget import Facts, Leader, OpenTrial, Plan, StageFacts, eta, plan, search_seconds_left

STAGE = StageFacts(parallel=2, gpus=1, capacity=4)
STOP = Plan(stop_sampling="deadline")


def top(*states):
    return [Leader(id=id, seconds=10, train_state=state) for id, state in enumerate(states, 1)]


def running(id, seconds, parent=None, round=None):
    stage = "train" if parent else "search"
    return OpenTrial(
        id=id, stage=stage, running=True, started=True, seconds=seconds, parent=parent, round=round
    )


def queued(id, parent, round):
    return OpenTrial(id=id, stage="train", parent=parent, round=round)


def job(left, **changes):
    """A job with `left` of its 1,000 seconds left. Search trials take 10 seconds, and trainings 100."""
    facts = Facts(
        seconds_elapsed=1000 - left,
        seconds_left=left,
        completions=100,
        search=STAGE,
        train=STAGE,
        frequency=50,
        open_trials=[running(101, 5)],
        top=top(None, None),
        search_seconds=[10] * 50,
        trainings=[(10, 100)] * 4,
    )
    return replace(facts, **changes)


def finishing(left, trials, *states, **changes):
    return plan(job(left, sampling_stopped=True, open_trials=trials, top=top(*states), **changes))


def test_running_trainings_are_not_cancelled_on_a_guess_of_their_length_until_gpu_hours_are_scarce():
    def cancelled(used):
        trials = [running(200, used * 1800, parent=1, round=1), running(201, used * 1800, parent=2, round=1)]
        hours = {"seconds_left": None, "max_gpu_hours": 1, "gpu_hours": used, "trainings": []}
        return list(finishing(0, trials, "running", "running", **hours).cancel)

    assert (cancelled(0.6), cancelled(0.8)) == ([], [201])


def test_the_best_architecture_is_trained_early_to_learn_how_long_that_takes():
    assert plan(job(990, trainings=[])) == Plan()
    assert plan(job(940, trainings=[])) == Plan(train_now=(1,))
    assert plan(job(940, trainings=[], top=top("failed", None))) == Plan(train_now=(2,))
    assert plan(job(940, trainings=[], open_trials=[running(200, 1, parent=7)])) == Plan()
    assert plan(job(940, trainings=[], top=[])) == Plan()
    assert plan(job(940, trainings=[], trials_left=10)) == Plan()


def test_until_a_training_has_succeeded_the_search_gets_half_of_the_budget():
    unknown = {"trainings": [], "open_trials": [running(200, 400, parent=7)]}
    assert (plan(job(520, **unknown)), plan(job(510, **unknown))) == (Plan(), STOP)


def test_sampling_stops_when_what_is_left_only_just_covers_the_last_trainings():
    assert (plan(job(160)), plan(job(150))) == (Plan(), STOP)


@pytest.mark.parametrize(
    "changes",
    [
        {"train": replace(STAGE, capacity=1)},
        {"share_of_others": 0.75},
        {"trainings": [(5, 100)]},
    ],
)
def test_sampling_stops_sooner_if_trainings_must_take_turns_or_the_leaders_are_slow(changes):
    assert (plan(job(300, **changes)), plan(job(290, **changes))) == (Plan(), STOP)


def test_one_slow_search_trial_or_a_stage_without_workers_does_not_stop_the_search():
    assert plan(job(200, top=[Leader(id=1, seconds=500)])) == Plan()
    assert plan(job(200, train=replace(STAGE, capacity=0))) == Plan()


def test_the_last_trainings_get_at_most_half_of_the_budget():
    many = {"train": StageFacts(parallel=9, gpus=1, capacity=1), "top": top(*[None] * 9)}
    assert (plan(job(520, **many)), plan(job(510, **many))) == (Plan(), STOP)


def test_a_job_with_no_train_stage_searches_until_a_trial_would_not_end():
    only = {"train": None, "top": [], "trainings": []}
    assert (plan(job(14, **only)), plan(job(12, **only))) == (Plan(), STOP)
    assert plan(job(5, sampling_stopped=True, **only)) == Plan()


def test_waiting_trainings_that_left_the_top_are_dropped_only_if_the_budget_is_tight():
    trials = [running(200, 5, parent=7, round=1), queued(201, 8, 2), queued(202, 1, 2), queued(203, 9, None)]
    backlog = {"open_trials": trials, "top": top("queued", "succeeded")}
    assert plan(job(900, **backlog)) == Plan(supersede={201: "superseded: search trial 8 left the top 2"})
    trials[1] = replace(trials[1], by_hand=True)
    assert plan(job(900, **backlog)) == Plan()
    assert plan(job(900, trials_left=2, **backlog)) == Plan()


def test_search_trials_are_cancelled_once_their_architectures_could_not_be_trained():
    assert finishing(130, [running(101, 50)], None, None) == Plan()
    assert list(finishing(120, [running(101, 60)], None, None).cancel) == [101]


def test_the_leader_does_not_wait_for_an_earlier_round():
    decided = finishing(130, [running(200, 5, parent=2, round=1), queued(201, 1, 2)], "queued", "running")
    assert (list(decided.cancel), decided.train_now) == ([201], (1,))


def test_a_running_training_gives_up_the_only_slot_if_the_leader_needs_it():
    trials, one_slot = [running(200, 5, parent=7), queued(201, 1, 2)], replace(STAGE, capacity=1)
    assert finishing(300, trials, "queued", "succeeded", train=one_slot) == Plan()
    assert list(finishing(130, trials, "queued", "succeeded", train=one_slot).cancel) == [200]


def test_only_the_leader_is_trained_when_no_training_fits():
    assert finishing(130, [], None, None).train_now == (1, 2)
    assert finishing(50, [], None, None).train_now == (1,)
    assert finishing(50, [], "failed", None).train_now == (2,)
    assert list(finishing(50, [running(200, 1, parent=2)], "succeeded", "running").cancel) == [200]


def test_the_only_hope_of_a_trained_model_is_never_cancelled():
    trials, one_slot = [running(200, 450, parent=7), queued(201, 1, 1)], replace(STAGE, capacity=1)
    assert finishing(490, trials, "queued", None, trainings=[], train=one_slot) == Plan()


def stopped(left, *states, **changes):
    facts = {"sampling_stopped": True, "has_more_to_try": True, "open_trials": [], "top": top(*states)}
    return job(left, **facts | changes)


def test_a_search_starts_again_with_ample_room_and_then_stops_earlier():
    trained = ("succeeded", "succeeded")
    assert (plan(stopped(350, *trained)), plan(stopped(330, *trained))) == (
        Plan(restart_sampling=True),
        Plan(),
    )
    again = {"was_restarted": True, "top": top(*trained)}
    assert (plan(job(270, **again)), plan(job(260, **again))) == (Plan(), STOP)


@pytest.mark.parametrize(
    "facts",
    [
        stopped(900, "succeeded", "succeeded", has_more_to_try=False),
        stopped(900, "queued", "succeeded", open_trials=[queued(201, 1, 2)]),
        stopped(900, trainings=[]),
    ],
)
def test_a_search_stays_stopped_with_nothing_to_try_a_training_that_waits_or_no_forecast(facts):
    assert not plan(facts).restart_sampling


def test_a_job_that_stopped_on_a_guess_is_kept_open_until_a_training_has_ended():
    guess = {"trainings": [], "open_trials": [running(200, 450, parent=1)]}
    assert plan(stopped(490, "running", **guess)).keep_open is True
    assert plan(stopped(490, "running", is_kept_open=True, **guess)).keep_open is None
    assert plan(stopped(90, "succeeded", is_kept_open=True)).keep_open is False
    assert plan(stopped(90, "failed", is_kept_open=True, trainings=[])).keep_open is False


def with_gpu_seconds(left, **changes):
    return job(500, seconds_left=None, max_gpu_hours=1, gpu_hours=1 - left / 3600, **changes)


def test_gpu_hours_must_cover_each_of_the_last_trainings():
    assert plan(with_gpu_seconds(320)) == Plan()
    assert plan(with_gpu_seconds(300)) == Plan(stop_sampling="max_gpu_hours")
    assert plan(with_gpu_seconds(200, sampling_stopped=True, open_trials=[])).train_now == (1,)


def test_the_limit_leaves_time_to_stop_the_trials():
    assert plan(job(1.5)) == Plan(limit_reached="deadline")
    assert plan(with_gpu_seconds(13)) == Plan(limit_reached="max_gpu_hours")


def test_trainings_without_gpus_go_on_after_the_gpu_hours_are_spent():
    on_cpus = replace(STAGE, gpus=0)
    decided = plan(with_gpu_seconds(1, train=on_cpus))
    assert (decided.limit_reached, decided.stop_sampling, list(decided.cancel)) == (
        None,
        "max_gpu_hours",
        [101],
    )
    ended = with_gpu_seconds(-1, train=on_cpus, sampling_stopped=True, open_trials=[])
    assert plan(ended) == Plan(train_now=(1, 2))


def test_the_eta_comes_from_the_count_or_else_from_the_budget():
    only = {"seconds_left": None, "train": None, "top": [], "trainings": [], "open_trials": []}
    assert eta(job(500, trials_left=20, **only)) == 100
    assert eta(job(500, trials_left=20, search_seconds=[], **only)) is None
    assert eta(job(500, trials_left=20, trainings=[])) is None
    assert eta(job(500, trials_left=0, open_trials=[])) == pytest.approx(100, abs=2)
    assert eta(job(500)) == eta(job(500, trials_left=10**6)) == pytest.approx(500, abs=2)
    assert eta(with_gpu_seconds(1000)) == pytest.approx(1000, abs=15)


SECONDS = st.sampled_from([0, 0.5, 10, 5000])
STAGES = st.builds(
    StageFacts, parallel=st.integers(1, 3), gpus=st.sampled_from([0, 2]), capacity=st.integers(0, 3)
)


@given(
    st.builds(
        job,
        st.floats(-10, 1000),
        max_gpu_hours=st.sampled_from([None, 0.001, 1]),
        sampling_stopped=st.booleans(),
        has_more_to_try=st.booleans(),
        trials_left=st.sampled_from([None, 0, 1, 500]),
        completions=st.sampled_from([0, 1, 100]),
        search=STAGES,
        train=STAGES,
        share_of_others=st.floats(0, 1.25),
        open_trials=st.lists(
            st.sampled_from(
                [running(101, 5), running(200, 5, 1, 1), queued(201, 2, 2), queued(202, 9, None)]
            ),
            unique=True,
        ),
        top=st.lists(st.sampled_from([None, "cancelled", "failed", "succeeded"]), max_size=2).map(
            lambda states: top(*states)
        ),
        search_seconds=st.lists(SECONDS, max_size=2),
        trainings=st.lists(st.tuples(SECONDS, SECONDS), max_size=2),
    )
)
def test_any_facts_give_a_plan_about_the_job_s_own_trials(facts):
    decided = plan(facts)
    assert {*decided.supersede, *decided.cancel} <= {trial.id for trial in facts.open_trials}
    assert set(decided.train_now) <= {leader.id for leader in facts.top}
    assert 0 <= (eta(facts) or 0) <= max(facts.seconds_left, 0)


def simulate(**changes):
    rng = Random(0)
    space = sorted((Architecture(rng.random(), 1, 8) for _ in range(2000)), reverse=True)
    return Simulation(
        Scenario(seed=0, architectures=space, workers=[2, 2], frequency=20, top=2, **changes)
    ).run()


@pytest.mark.parametrize("budget", [{"deadline": 150}, {"max_gpu_hours": 0.2}])
def test_a_simulated_job_uses_most_of_its_budget_and_trains_its_leader(budget):
    simulated = simulate(improving=True, losses=[Loss(20, 1, 5)], **budget)
    assert 0.8 <= simulated.used() <= 1
    assert simulated.top[0].child.state == "succeeded"
    assert not simulated.hit_limit


def test_a_simulated_job_whose_count_ends_it_early_runs_as_if_it_had_no_budget():
    free, bound = simulate(max_trial_count=90), simulate(max_trial_count=90, deadline=200)
    assert [(t.state, t.round, t.since) for t in bound.trials] == [
        (t.state, t.round, t.since) for t in free.trials
    ]


def suspended(id, score, needs):
    predicted = {"predicted_score": score, "predicted_seconds": 5 + needs}
    return OpenTrial(id=id, stage="search", started=True, seconds=5, suspended=True, **predicted)


def by_model(left, *trials, **changes):
    """A job of one stage. Most of its trials are stopped after 10 seconds, and a whole one takes 100."""
    model = {"stops_by_model": True, "full_search_seconds": [100], "train": None, "top": [], "trainings": []}
    return job(left, open_trials=trials, **model | changes)


def test_with_a_model_sampling_stops_in_time_for_a_whole_trial():
    assert (plan(by_model(130)), plan(by_model(115))) == (Plan(), STOP)
    before_any = {"full_search_seconds": []}
    trials = [suspended(1, 0, 95), suspended(2, 1, 95), suspended(3, 2, 5000)]
    assert [plan(by_model(left, *trials, **before_any)) for left in (130, 115)] == [Plan(), STOP]


def test_with_a_model_sampling_stops_in_time_to_finish_the_best_suspended_trial_and_no_other():
    assert plan(by_model(300, suspended(1, 0, 300), suspended(2, 1, 10))) == STOP
    assert plan(by_model(300, suspended(1, 2, 300), suspended(2, 1, 10))) == Plan()
    many = [suspended(id, id, 95) for id in range(30)]
    assert plan(by_model(0, *many, seconds_left=None, max_gpu_hours=0.1)) == Plan()
    assert eta(by_model(900, *many, sampling_stopped=True)) == 95


def test_the_time_left_for_the_search_leaves_room_for_the_last_trainings():
    assert search_seconds_left(by_model(500)) == 498
    assert 300 < search_seconds_left(job(500)) < 398
    assert search_seconds_left(job(50)) == 0
    assert search_seconds_left(by_model(0, seconds_left=None, max_gpu_hours=1)) == 1800
    assert search_seconds_left(by_model(0, seconds_left=None)) is None


def test_with_seeds_the_search_stops_in_time_for_the_repeats_too():
    trained = {"top": top("succeeded", "succeeded"), "has_baseline": True, "baseline_seconds": 50}
    assert plan(job(400, **trained)) == Plan()
    assert plan(job(400, seeds=3, **trained)) == STOP
    assert plan(job(600, seeds=3, **trained)) == Plan()


def test_the_baselines_training_is_kept_where_another_would_be_cancelled():
    other = running(200, 1, parent=9)
    for trial, cancelled in [(other, [200]), (replace(other, baseline=True), [])]:
        assert list(finishing(30, [trial], "succeeded", "succeeded").cancel) == cancelled


def test_only_a_running_repeat_that_cannot_end_in_time_is_cancelled():
    def repeat(trial):
        return replace(trial, is_repeat=True, predicted_seconds=100)

    trials = [
        repeat(running(200, 80, parent=1)),
        repeat(running(201, 1, parent=2)),
        repeat(queued(202, 1, None)),
    ]
    confirming = {"seeds": 5, "is_confirming": True, "repeats_done": 2}
    assert list(finishing(40, trials, "succeeded", "succeeded", **confirming).cancel) == [201]
