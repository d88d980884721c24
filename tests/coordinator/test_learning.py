"""Samplers that learn, constraints, warm starts and rank agreement, on a fleet."""

import json
import math

import pytest

import nasq
from nasq.analysis.correlation import spearman
from nasq.model.history import HistoryCursor
from nasq.samplers.base import Evaluation
from nasq.samplers.warm_start import transfer_results
from tests.harness import command, job_spec, until
from tests.support.rules import assert_follows_the_rules
from tests.support.spaces import WHOLE_GRAMMAR
from tests.support.stepper import coordinate

pytestmark = pytest.mark.system

BOWL = {"function": "scripted:bowl"}


def xs(job):
    return [trial.params["x"] for trial in job.trials("search")]


def test_the_default_learns_on_a_fleet(ready):
    fields = job_spec(30, 4, size=10_000, job=BOWL, args={"best": 7000}, train=(10, 2)).model_dump()
    del fields["algorithm"]
    job = ready.run(fields)
    assert job.spec.algorithm == "bayes"
    assert sum(abs(x - 7000) < 300 for x in set(xs(job))) >= 8  # of 30 random ones, 2 would be
    assert_follows_the_rules(job, 30)


@pytest.mark.parametrize("algorithm", ["bayes", "evolution", "reinforce"])
def test_a_learner_ends_when_its_space_does(ready, algorithm):
    job = ready.run(job_spec(50, 5, size=21, algorithm=algorithm, job=BOWL), first=[{"x": 3}])
    assert (job.state, job.reason) == ("succeeded", "every architecture of the space was tried")
    assert sorted(xs(job)) == list(range(21))


def test_one_at_a_time_a_seed_repeats_its_search_across_a_coordinators_death(hasty):
    coordinator = hasty.coordinator()
    hasty.worker("one", slots=3)
    specs = [
        job_spec(20, 1, size=1000, algorithm=name, job=BOWL) for name in ("bayes", "evolution", "reinforce")
    ]
    whole = [hasty.client.submit(spec) for spec in specs]
    assert [job.wait(60).state for job in whole] == ["succeeded"] * 3
    broken = [hasty.client.submit(spec) for spec in specs]
    until(lambda: broken[0].summary().completions >= 13)
    coordinator.kill()
    hasty.coordinator()
    assert [job.wait(60).state for job in broken] == ["succeeded"] * 3
    assert list(map(xs, broken)) == list(map(xs, whole))


def test_a_late_or_repeated_batch_of_proposals_does_no_harm(fleet):
    job = fleet.client.submit(job_spec(6, 2, size=4, algorithm="bayes", job=BOWL))
    taken, propose = xs(job), fleet.ledger.coordinator.propose
    left = [{"x": x} for x in range(4) if x not in taken]
    propose(job.id, [{"x": taken[0]}, *left], HistoryCursor(), True)
    propose(job.id, left[:1], HistoryCursor(), False)
    job.enqueue(left[1])
    fleet.worker("one")
    assert job.wait(60).state == "succeeded"
    assert sorted(xs(job)) == [0, 1, 2, 3]


def test_a_sampler_that_fails_gives_way_to_random_draws(fleet, monkeypatch, caplog):
    job = fleet.client.submit(job_spec(2, 1, algorithm="bayes", job=BOWL))
    fleet.worker("one")
    until(lambda: job.summary().completions)
    monkeypatch.setattr("nasq.samplers.bayes.sampler.BayesSampler.candidates", lambda *_: 1 / 0)
    coordinate(fleet, job)
    assert job.wait(60).completions == 2
    assert "drawn at random" in caplog.text


def test_a_violator_is_infeasible_and_never_promoted(ready):
    args = {"sizes": {"1": "none", "2": "nan", "3": 2, "4": 5}}
    limits = [{"metric": "size", "min": 2, "max": 5}]
    job = ready.run(job_spec(7, job=BOWL, args=args, constraints=limits, train=(7, 2)))
    assert [(trial.state, trial.reason) for trial in job.trials("search")] == [
        ("infeasible", "size is 0, below the limit of 2"),
        ("failed", "ended without a value for 'size', which a constraint limits; metrics seen: 'score'"),
        ("infeasible", "size is nan"),
        *[("succeeded", None)] * 3,
        ("infeasible", "size is 6, above the limit of 5"),
    ]
    assert [(trial.params["x"], trial.state) for trial in job.trials("train")] == [
        (5, "succeeded"),
        (4, "succeeded"),
    ]
    with pytest.raises(nasq.InputError, match="only a succeeded search trial"):
        job.promote(7)
    with pytest.raises(nasq.InputError, match="constraints differs"):
        job.resume(update=job_spec(7, train=(7, 2)))


def test_a_job_without_a_success_quotes_a_failure_before_an_infeasible_trial(ready):
    job = ready.run(job_spec(2, 1, args={"values": [None, "nan"]}))
    assert job.reason.startswith("no search trial succeeded; trial 1: RuntimeError: x=0 is broken")


def test_only_a_final_figure_ends_a_violator_at_once(ready):
    script = """
        echo '{"size": 9, "step": 0}' >> $NASQ_METRICS_FILE
        if [ {x} = 0 ]; then echo '{"size": 9, "step": null}' >> $NASQ_METRICS_FILE; sleep 600; fi
        until [ -e "$1/search-1" ]; do sleep 0.02; done
        echo '{"size": 1, "score": 1}' >> $NASQ_METRICS_FILE
    """
    spec = job_spec(
        2, job=command("sh", "-c", script, "sh", ready.gates), constraints=[{"metric": "size", "max": 5}]
    )
    job = ready.client.submit(spec)
    until(lambda: job.trial(1).state == "infeasible" and job.trial(2).metrics == {"size": 9})
    ready.open("search", 1)
    assert job.wait(60).best.id == 2


def test_a_warm_start_goes_on_where_a_narrower_search_ended(ready):
    old = ready.run(job_spec(12, 4, size=12, job=BOWL, args={"best": 14}))
    wider = job_spec(6, 1, size=20, algorithm="bayes", job=BOWL, args={"best": 14}, warm_start=old.id)
    job = ready.client.submit(wider)
    with pytest.raises(nasq.InputError, match="every architecture of this space has been tried"):
        ready.client.submit(job_spec(size=12, warm_start=[old.id]))
    with pytest.raises(nasq.InputError, match=f"none of the 12 ended search trials of job {old.id}"):
        ready.client.submit(job_spec(space={"y": [1, 2]}, warm_start=[old.id]))
    old.delete()
    assert job.wait(60).completions == 6
    job.resume(20)
    job.wait(60)
    assert sorted(xs(job)) == list(range(12, 20))
    with pytest.raises(nasq.InputError, match=f"warm_start: there is no job '{old.id}'"):
        ready.client.submit(wider)
    job.delete()
    assert not ready.redis.keys(f"nasq:job:{job.id}*")


def test_a_warm_start_informs_the_very_first_proposal(ready):
    space = {"x": {"type": "int", "low": 0, "high": 1000, "step": 100}}
    old = ready.run(job_spec(11, 4, space=space, job=BOWL, args={"best": 700}))
    job = ready.run(
        job_spec(2, 1, size=1001, algorithm="bayes", job=BOWL, args={"best": 700}, warm_start=old.id)
    )
    assert all(600 < x < 800 and x != 700 for x in xs(job))


def test_earlier_results_are_judged_as_the_new_job_would():
    old = job_spec(size=9, constraints=[{"metric": "size", "max": 5}])
    new = job_spec(size=7, constraints=[{"metric": "size", "min": 2, "max": 7}])
    results = [
        Evaluation({"x": 0}, "succeeded", {"score": 1, "size": 1}),
        Evaluation({"x": 1}, "stopped", {"score": 1, "size": 3, "other": 0}),
        Evaluation({"x": 2}, "failed", {"score": 1, "size": 3}),
        Evaluation({"x": 3}, "infeasible", {"size": 6}),
        Evaluation({"x": 4}, "infeasible", {"size": 8}),
        Evaluation({"x": 5}, "infeasible", {}),
        Evaluation({"x": 8}, "succeeded", {"score": 1, "size": 3}),
    ]
    assert [(each.params["x"], *each[1:4]) for each in transfer_results(results, old, new)] == [
        (0, "infeasible", {"score": 1, "size": 1}, True),
        (1, "stopped", {"score": 1, "size": 3}, True),
        (3, "stopped", {"size": 6}, False),
        (4, "infeasible", {"size": 8}, True),
        (5, "infeasible", {}, True),
    ]


def test_a_result_from_before_a_decision_was_added_or_removed_is_only_a_hint():
    params = {
        "lr": 0.01,
        "gone": 1,
        "blocks": [{"op": {"kind": "conv", "kernel": 5}}, {"op": {"kind": "pool"}}],
    }
    new = job_spec(space=WHOLE_GRAMMAR, algorithm="bayes")
    [hint] = transfer_results([Evaluation(params, "succeeded", {"score": 1})], new, new)
    assert not hint.exact
    assert new.space.architecture(hint.params) == hint.params
    assert (hint.params["lr"], hint.params["blocks"][0]["op"]["kernel"], len(hint.params["blocks"])) == (
        0.01,
        5,
        2,
    )


def test_rank_agreement_is_shown_with_its_size_and_its_caveat(ready):
    job = ready.run(job_spec(5, train=(5, 4, {"args": {"values": [0, 1, 3, 2, 4]}})))
    assert (job.agreement().spearman, job.agreement().pairs) == (0.8, 4)
    assert json.loads(ready.nasq("show", job.id, "--json").out())["agreement"] == {
        "spearman": 0.8,
        "pairs": 4,
    }
    assert "0.80 (Spearman) over 4 trained architectures.\nOnly leaders" in ready.nasq("show", job.id).out()


def test_spearman_shares_ranks_and_says_nothing_of_too_little():
    assert spearman([(1, 5), (2, 5), (3, 7), (4, 6)]) == pytest.approx(3.5 / math.sqrt(5 * 4.5))
    assert spearman([(1, 3), (2, 2), (3, 1)]) == -1
    assert spearman([(1, 1), (2, 2)]) is spearman([(1, 1), (2, 1), (3, 1)]) is None
