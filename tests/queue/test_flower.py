"""Flower and `nasq workers` show the workers, the trials and the queues."""

import json
import signal

import pytest

from tests.harness import PASSWORD, free_port, job_spec, until
from tests.support.web import api, fetch

pytestmark = pytest.mark.system


AUTH = "me:open-sesame"


def test_flower_shows_workers_trials_and_chords_behind_its_password(ready):
    url = f"http://127.0.0.1:{(port := free_port())}"
    flower = ready.start("flower", "--port", port, env={"NASQ_FLOWER_AUTH": AUTH})
    until(lambda: api(url, AUTH, "workers?status=1"))
    [worker] = [each for name, each in api(url, AUTH, "workers?refresh=1").items() if name.startswith("one@")]
    assert "nasq.custom.cpu" in [queue["name"] for queue in worker["active_queues"]]
    assert PASSWORD not in json.dumps(worker) + fetch(f"{url}/broker", AUTH)[1]

    trained = {"function": "scripted:run", "args": ready.held(3, values=[0, 0, None, 0.25])}
    job = ready.client.submit(
        job_spec(4, 1, args={"values": [None, "nan", 2, 3]}, train=(4, 2, trained), name="it")
    )

    def shown():
        tasks = api(url, AUTH, "tasks").items()
        return {id.removeprefix(job.id): (t["state"], t["result"] or "") for id, t in tasks if job.id in id}

    until(lambda: shown().get("-5") == ("RUNNING", "running, waiting=1 (it, trial 5)"))
    ready.open("train", 3)
    job.wait(60)
    until(lambda: shown().get("-round-1-1-close") == ("SUCCESS", "'the chord of round 1 is complete'"))
    until(lambda: shown()["-5"][0] != "RUNNING" and shown()["-4"][0] == "SUCCESS")  # events come in batches
    assert {id: (state, text.split(":")[0]) for id, (state, text) in shown().items() if len(id) == 2} == {
        "-1": ("FAILURE", "failed (it, trial 1)"),
        "-2": ("INFEASIBLE", "infeasible (it, trial 2)"),
        "-3": ("SUCCESS", "'succeeded, score=2 (it, trial 3)'"),
        "-4": ("SUCCESS", "'succeeded, score=3 (it, trial 4)'"),
        "-5": ("SUCCESS", "'succeeded, score=0.25 (it, trial 5, round 1)'"),
        "-6": ("FAILURE", "failed (it, trial 6, round 1)"),
    }
    assert "x=0 is broken" in api(url, AUTH, f"task/info/{job.id}-1")["exception"]
    until(lambda: api(url, AUTH, f"task/info/{job.id}-3")["routing_key"] == "nasq.custom.cpu")  # as sent
    assert job.rounds()[0].closed_by == "chord"
    pages = ["", "tasks", "workers", "broker", f"task/{job.id}-1", "api/tasks"]
    assert {fetch(f"{url}/{page}", auth)[0] for page in pages for auth in (None, "me:wrong")} == {401}
    assert PASSWORD not in flower.err() + flower.out()
    flower.terminate()
    flower.wait(30)


def test_flower_counts_trials_that_wait_for_a_gpu_and_corrects_what_it_missed(fleet):
    url = f"http://127.0.0.1:{(port := free_port())}"
    flower = fleet.start("flower", "--port", port, env={"NASQ_FLOWER_AUTH": AUTH})
    fleet.coordinator()
    fleet.worker("one", "--gpus=0", slots=2)
    until(lambda: api(url, AUTH, "workers?status=1"))
    job = fleet.client.submit(job_spec(3, 3, args=fleet.held(), job={"gpus": 1}))

    def states():
        return [task["state"] for id, task in api(url, AUTH, "tasks").items() if id.startswith(job.id)]

    until(lambda: "RUNNING" in states())
    until(lambda: [trial.gate for trial in job.trials(state="queued")] == ["parked"] * 2)
    queues = api(url, AUTH, "queues/length")["active_queues"]
    assert {queue["name"]: queue["messages"] for queue in queues}["nasq.custom.gpu"] == 2

    flower.send_signal(signal.SIGSTOP)
    fleet.redis.client_kill_filter(_type="pubsub")  # as in a restart of Redis, the next events are lost
    fleet.open("search", 0, 1, 2)
    job.wait(60)
    flower.send_signal(signal.SIGCONT)
    until(lambda: set(states()) <= {"SUCCESS", "ENDED"})
    assert api(url, AUTH, f"task/info/{job.id}-1")["state"] == "SUCCESS"


def test_workers_shows_how_many_trials_wait_also_where_no_worker_serves(ready):
    job = ready.client.submit(job_spec(9, 7, args=ready.held()))
    ready.client.submit(job_spec(2, job={"tool": "mpi"}))
    until(lambda: job.summary().counts["search"]["running"] == 4)
    said = ready.nasq("workers")
    rows = [line.split() for line in said.out().splitlines()]
    assert ["nasq.custom.cpu", "3", "2"] in rows
    assert ["nasq.mpi.cpu", "2", "none"] in rows
    assert said.err() == ""
