"""Running the jobs of `examples/`, and checking that their ranks trained one model together."""

import re

import nasq
from tests.harness import ROOT
from tests.support.rules import assert_closed_by_chords


def example(name, *, quick_search=False):
    """With `quick_search`, one search trial that imports no framework."""
    spec = nasq.NasJobSpec.from_file(ROOT / "examples" / f"{name}.yaml")
    if quick_search:
        spec.search.max_trial_count = 1
        spec.search.job = nasq.TrialJobSpec(function="with_custom:train", args={"steps": 1})
    return spec


def train(fleet, spec):
    """Returns the job, once each train trial has learned the task with equal weights on all its ranks."""
    job = fleet.client.submit(spec)
    summary = job.wait(280)
    assert summary.state == "succeeded", summary.reason
    block = spec.train.job
    for trial in job.trials("train"):
        assert (trial.state, trial.attempts, len(trial.workers)) == ("succeeded", 1, block.replicas), (
            trial.reason
        )
        assert trial.value > 0.85  # a straight line gets about half
        ranks = range(1 if block.parameter_servers else block.replicas)
        said = [re.findall(r"ranks=(\d+) weights=(\S+)", job.logs(trial.id, rank=rank)) for rank in ranks]
        assert said == [[(str(block.replicas), said[0][0][1])]] * len(ranks)
        print(f"\n{block.tool}: trial {trial.id} on {trial.workers}: accuracy {trial.value}, {said}")
    assert_closed_by_chords(job)
    fleet.assert_nothing_is_held()
    return job
