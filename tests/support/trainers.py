"""Running the PyTorch examples through a killed worker."""

import re
from contextlib import suppress

from nasq.artifacts.base import MissingError
from tests.harness import ROOT, TRIALS, causes, running, tool_python, until
from tests.support.examples import example

EPOCHS = 6


def pytorch_worker(fleet, name, slots=1):
    python = tool_python("pytorch")
    return fleet.worker(
        name, f"--python=pytorch={python}", f"--python=custom={python}", slots=slots, tools="pytorch,custom"
    )


def example_job(fleet, name, replicas, **args):
    spec = example(name)
    args = fleet.held(examples=str(ROOT / "examples"), example=name, epochs=EPOCHS, **args)
    spec.code, spec.train, spec.search.max_trial_count = TRIALS, None, 1
    spec.search.job = spec.search.job.model_copy(
        update={"function": "trainers:run", "replicas": replicas, "args": args}
    )
    return spec


def optimizer_steps(log):
    return int(re.findall(r"optimizer steps: (\d+)", log)[0])


def survives_a_killed_worker(fleet, name, replicas, steps_in_an_epoch):
    """Kill rank 0's worker in the third epoch. Return the job, once it has trained just what was left."""
    fleet.coordinator()
    workers = {each: pytorch_worker(fleet, each) for each in "ab"[:replicas]}
    job = fleet.client.submit(example_job(fleet, name, replicas, held_at=2 * steps_in_an_epoch + 2))
    victim = until_held(fleet, job).workers[0]
    workers[victim].kill()
    fleet.open("search", 0)
    pytorch_worker(fleet, "c")
    assert job.wait(200).state == "succeeded", job.reason
    logs = [job.logs(1, rank=rank) for rank in range(replicas)]
    assert causes(fleet, job, 1) == ["worker_lost", "succeeded"]
    assert list(map(optimizer_steps, logs)) == [(EPOCHS - 2) * steps_in_an_epoch] * replicas
    assert [step for step, metrics in job.steps(1).items() if job.spec.metric.name in metrics] == [
        *range(1, EPOCHS + 1)
    ]
    [(ranks, _)] = {re.findall(r"ranks=(\d+) weights=(\S+)", log)[0] for log in logs}
    assert (int(ranks), len(set(job.trial(1).workers))) == (replicas, replicas)
    assert job.trial(1).value > 0.8  # a straight line gets about half
    return job


def until_held(fleet, job):
    """Wait for the trial's gate, and with S3 until the checkpoint of its second epoch is stored."""
    until(lambda: job.trial(1).metrics.get("waiting") or not job.summary().active, 200)

    def has_stored():
        with suppress(MissingError):
            paths = fleet.connection.artifacts.entries(job.trial(1).saved)
            return any(re.search(r"/2[-.][^/]*$|-(30|60)/trainer_state", path) for path in paths)

    until(lambda: not fleet.connection.settings.uses_s3 or has_stored())
    return running(job, 1)
