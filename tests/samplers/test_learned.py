"""A baseline in a space that is learned from an Optuna objective."""

import pytest

from nasq.runtime.suggestions import BY_USER, choice, numbers
from nasq.samplers.base import History
from nasq.samplers.learned.sampler import LearnedSpaceSampler
from tests.samplers.objective import optuna_spec, search_objective

ASKED = {"net.depth": numbers(int, 1, 4, 1, False), "op": choice("abc")}


@pytest.mark.parametrize("algorithm", ["bayes", "evolution", "reinforce", "random"])
@pytest.mark.parametrize("space", [{}, {"net": {"depth": [1, 2, 3, 4]}}], ids=["learned", "declared"])
@pytest.mark.parametrize(
    "baseline",
    [{}, {"op": "a"}, {"net": {"depth": 2}, "op": "a"}, {"net": {"depth": 9}, "op": "z", "unused": [1]}],
    ids=str,
)
def test_the_whole_space_is_covered_beside_any_baseline(algorithm, space, baseline):
    spec = optuna_spec(algorithm=algorithm, space=space, baseline=baseline)
    tried = [tuple(each.values()) for each in search_objective(spec, ASKED, lambda v: v["net.depth"], 30)]
    assert len(tried) == len(set(tried))
    assert set(tried) - {(9, "z")} == {(depth, op) for depth in range(1, 5) for op in "abc"}


@pytest.mark.parametrize(("depth", "expected"), [(9, []), (2, [{"net.depth": 2, "op": "a"}])])
@pytest.mark.parametrize("marker", [{}, {BY_USER: True}], ids=["plain", "enqueued"])
def test_the_sampler_hears_of_a_baseline_only_if_it_is_in_the_space(depth, expected, marker):
    class Listener:
        def propose(self, history, count):
            self.pending, self.ended = list(history.pending.values()), [e.params for e in history.results]
            return []

    space = {"net": {"depth": [1, 2, 3, 4]}, "op": ["a", "b", "c"]}
    spec = optuna_spec(space=space, baseline={"net": {"depth": depth}, "op": "a"})
    listener, history = Listener(), History()
    sampler = LearnedSpaceSampler(spec, lambda spec: listener)
    history.start(0, spec.baseline | marker)
    sampler.propose(history, 1)
    assert listener.pending == expected
    values = {"net.depth": depth, "op": "a"}
    suggested = {name: {"value": values[name], "distribution": each} for name, each in ASKED.items()}
    history.end(0, "succeeded", {"score": 1}, suggested)
    sampler.propose(history, 1)
    assert listener.ended == expected
