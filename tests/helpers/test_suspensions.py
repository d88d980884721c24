"""The four helpers lose no finished epoch to a suspension."""

from contextlib import closing

import pytest

from tests.harness import Fleet, causes, tool_python
from tests.support.decider import Decider
from tests.support.walks import LOSSES, assert_models_have_their_values, curve, walk_spec

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        fleet.worker("only", f"--python=pytorch={tool_python('pytorch')}", tools="pytorch,tensorflow")
        yield fleet


def test_a_training_ends_as_without_its_suspensions_or_a_sigterm_after_a_report(workers, framework):
    options = [{"holds": [1, 2, 4]}, {"terminated_after": 5}, {}]
    decider = Decider(workers, walk_spec(framework, "best", options))
    job = decider.job
    for step in (1, 2, 4):
        decider.suspend(step)
        assert decider.field("curve_step", 1) == step
        decider.start(1)
    suspended = decider.ended(1)
    assert causes(workers, job, 1) == [*["suspended"] * 3, "succeeded"], job.logs(1)
    assert [value for _, value in decider.field("curve", 1)][:3] == [LOSSES[0], LOSSES[1], LOSSES[3]]
    assert decider.field("curve", 1)[-1] == [7, 0]  # the best so far
    assert not any(each["began_again"] for each in decider.field("restarts"))

    decider.start({"x": 1}, {"x": 2})
    trials = [suspended, decider.ended(2), decider.ended(3)]
    assert [trial.metrics["batches"] for trial in trials] == [6, 4, 14]
    for trial in trials:
        assert list(curve(job, trial).values()) == LOSSES
        assert (trial.value, trial.attributes) == (0, trials[-1].attributes)
    assert_models_have_their_values(workers, framework, job, trials)
