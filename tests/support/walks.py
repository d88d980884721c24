"""Running the trials `tests/trials/walk_*.py`, and scoring the models that they leave."""

import json
import random
import re
import sys

import pytest

from tests.harness import ROOT, TRIALS, job_spec, tool_python

FRAMEWORKS = ["keras", "torch", "lightning", "transformers"]
PRELOAD = {
    "keras": ["keras"],
    "torch": [],
    "lightning": ["lightning"],
    "transformers": ["transformers.trainer"],
}
LOSSES = [0.75, 0.5, 0.25, 0, 0.25, 0.5, 0.75]
LATE = 1000
"""So many file operations that a kill comes only after the training."""


def walk_spec(framework, use, trials, job=None, **args):
    """A job with a trial for each item of `trials`, which holds its own options."""
    block = {
        "tool": "tensorflow" if framework == "keras" else "pytorch",
        "function": f"walk_{framework}:train",
        "preload": PRELOAD[framework],
        **(job or {}),
    }
    metric = {
        "name": "eval_loss" if framework == "transformers" else "val_loss",
        "goal": "minimize",
        "use": use,
    }
    args["by_trial"] = {str(x): options for x, options in enumerate(trials)}
    count = len(trials)
    return job_spec(count, min(count, 2), size=count, failures=count, job=block, args=args, metric=metric)


def run_walks(fleet, spec):
    """Run a job. Return it and its trials, by x."""
    job = fleet.client.submit(spec)
    job.wait(280)
    return job, succeeded_trials(job)


def succeeded_trials(job):
    trials = sorted(job.trials(), key=lambda trial: trial.params["x"])
    for trial in trials:
        assert trial.state == "succeeded", job.logs(trial.id)
    return trials


def curve(job, trial):
    name = job.spec.metric.name
    return {step: metrics[name] for step, metrics in job.steps(trial.id).items() if name in metrics}


def assert_models_have_their_values(fleet, framework, job, trials):
    """Download each trial, and score all of its models in a new process. Return how many there were."""
    folders = [job.download(fleet.folder / job.id / str(trial.id), trial.id) for trial in trials]
    python = sys.executable if framework == "keras" else tool_python("pytorch")
    env = {"PYTHONPATH": str(ROOT), **job.spec.search.job.env}  # PyTorch's environment has no nasq
    scorer = fleet.start(TRIALS / "walk.py", framework, *folders, program=[python], env=env)
    assert scorer.wait(120) == 0, scorer.err()
    saved = json.loads(scorer.out().splitlines()[-1])
    for trial, weights in zip(trials, saved, strict=True):
        losses = {name: abs(weight - 1) for name, weight in weights.items()}
        assert any(name.startswith("model.") for name in losses)
        assert losses == pytest.approx(dict.fromkeys(losses, trial.value), abs=1e-5), job.logs(trial.id)
    return sum(map(len, saved))


def pairs(*options, kill):
    """For each set of options, a trial that runs through and one that is killed."""
    return [each for one in options for each in (one, {**one, "kill": kill})]


def assert_pairs_agree(job, trials):
    for whole, killed in zip(trials[::2], trials[1::2], strict=True):
        assert curve(job, killed) == curve(job, whole)
        assert (killed.value, killed.attributes) == (whole.value, whole.attributes)
        assert killed.metrics["batches"] < whole.metrics["batches"]


def survives_random_kills(fleet, framework, use, count, guard_kills):
    """Kill each of `count` trainings once. No epoch ends the same twice, and the last is not the best."""
    choices = random.Random(f"{framework}-{use}")
    trials = []
    for x in range(count):
        # Every other trial stops early, and there Keras and the `Trainer` go back to their best weights.
        goes_back = x % 2 == 1 and framework in ("keras", "transformers")
        kill = [1, choices.randint(1, 8), choices.randint(0, 12)]
        trials.append({"kill": kill, "patience": [None, 3][x % 2], "best_file": use == "best" or goes_back})
        trials[x]["kills_guard"] = x < guard_kills
    spec = walk_spec(framework, use, trials, epochs=8, rate=0.2, noisy=True)
    job, trials = run_walks(fleet, spec)
    assert [trial.attempts for trial in trials] == [2] * guard_kills + [1] * (count - guard_kills)
    curves = [list(curve(job, trial).values()) for trial in trials]
    assert any(min(values) < values[-1] for values in curves)
    if use == "best":
        assert [trial.value for trial in trials] == list(map(min, curves))
    models = assert_models_have_their_values(fleet, framework, job, trials)
    moments = [re.findall(r"killed (.*)", job.logs(trial.id, attempt=1))[0] for trial in trials]
    print(f"\n{framework}, use: {use}: {models} models have their trial's value. Killed {'; '.join(moments)}")
