"""The large-fleet benchmark drives the worker's own lease renewer, so it must keep up with that class."""

from importlib import import_module

from benchmarks.overhead.simulated.output import Output
from tests.harness import ROOT, job_spec


def test_a_simulated_trial_renews_its_lease_and_succeeds(fleet, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "overhead" / "simulated")
    today = import_module("today")
    job = fleet.client.submit(job_spec(1))
    worker = today.Member(id="w", name="w", host="h", fleet="", slots=1, tools=["custom"])
    calls, output = today.Calls(fleet.url), Output(today.Progress)
    calls.heartbeat(worker)
    watch, finish = calls.claim(worker, job.id, 1, "token", output)
    output.log += b"epoch 1\n"
    watch()
    assert job.logs(1) == "epoch 1\n"
    finish()
    assert job.trial(1).state == "succeeded"
