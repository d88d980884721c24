"""`nasq run` and `nasq.local()`."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing

import pytest
import redis

import nasq
from nasq.embedded.append_only import find_damage
from nasq.embedded.redis_server import EmbeddedRedis
from tests.harness import job_spec, running, slot_of, until, wait_until_gone

pytestmark = pytest.mark.system


def start_run(machine, spec, name="job.json"):
    """Returns the process and the job's id, once a trial runs."""
    before = len(machine.trial_processes())
    process = machine.start("run", machine.write(spec, name), "--slots=2", "--json")
    until(lambda: len(machine.trial_processes()) > before and "running" in process.err())
    return process, re.search(r"\((\w+)\) running", process.err())[1]


def test_run_prints_the_job_as_json_and_show_works_afterwards(machine):
    printed = json.loads(machine.nasq("run", machine.write(job_spec(3, train=(2, 1))), "--json").out())
    assert not machine.processes()
    assert json.loads(machine.nasq("show", printed["id"], "--json").out()) == printed
    shared = {"id", "stage", "state", "reason", "params", "metrics", "value", "attempts", "worker"}
    shared |= {"accelerator", "workers", "queue", "started_at", "ended_at", "seconds", "last_output_at"}
    shared |= {"peak_gpu_memory", "attributes", "step", "version", "warnings", "suspended", "outlook"}
    shared |= {"baseline"}
    assert set(printed) >= {
        "id",
        "name",
        "state",
        "reason",
        "best",
        "search_trials",
        "train_trials",
        "rounds",
    }
    assert set(printed["search_trials"][0]) == shared | {"completion"}
    assert set(printed["best"]) == shared | {"search_trial", "round", "replicate"}
    assert set(printed["rounds"][0]) == {"number", "after", "top", "promoted", "state", "closed_by"}
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", printed["best"]["ended_at"])
    assert printed["best"]["queue"] == "nasq.custom.cpu"

    trained = machine.nasq("promote", printed["id"], 1).out().strip()
    assert machine.nasq("logs", printed["id"], trained).out() == "train trial for x=0\n"
    machine.nasq("download", printed["id"], "the winner")
    assert (machine.folder / "the winner" / "env.json").exists()
    assert printed["id"] in machine.nasq("list").out()
    machine.nasq("delete", printed["id"])
    assert machine.nasq("list", "--json").out().strip() == "[]"
    assert not machine.processes()


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "kill -9"])
def test_an_interrupted_run_leaves_no_process_and_resume_finishes_it(machine, how):
    job = {"function": "scripted:resumable", "args": machine.held()}
    process, id = start_run(machine, job_spec(4, 2, job=job, train=(2, 1)))
    if how == "kill -9":
        process.kill()
        until(lambda: not machine.processes())
    else:
        os.killpg(process.pid, signal.SIGINT if how == "Ctrl-C" else signal.SIGTERM)
        assert process.wait(60) == 1
        assert not machine.processes()
        assert f"nasq resume {id}" in process.err()
        assert json.loads(process.out())["state"] == "cancelled"
    assert json.loads(machine.nasq("show", id, "--json").out())["state"] == "cancelled"
    machine.open("search", 0, 1, 2, 3)
    resumed = json.loads(machine.nasq("resume", id, "--json").out())
    assert resumed["state"] == "succeeded"
    assert sorted(trial["completion"] for trial in resumed["search_trials"]) == [1, 2, 3, 4]
    assert not machine.processes()


def test_two_runs_at_once_do_not_disturb_each_other(machine):
    first, first_id = start_run(machine, job_spec(1, args=machine.held(0)), "first.json")
    second, _ = start_run(machine, job_spec(4, 4, args=machine.held(1), train=(2, 1)), "second.json")
    assert len(machine.processes(name="redis")) == 1
    assert "another embedded fleet" in machine.nasq("resume", first_id, status=2).err()
    machine.nasq("cancel", first_id)
    assert first.wait(60) == 1  # the one that started Redis
    machine.open("search", 1)
    assert second.wait(60) == 0
    trials = json.loads(second.out())["search_trials"]
    assert {trial["attempts"] for trial in trials} == {1}
    assert json.loads(first.out())["search_trials"][0]["worker"] not in {trial["worker"] for trial in trials}
    assert not machine.processes()


def test_local_from_python_in_a_home_with_a_long_and_unusual_path(machine, monkeypatch):
    monkeypatch.setenv("NASQ_HOME", str(machine.folder / ("größe #?% " + "x" * 120)))
    monkeypatch.setenv("TEST_MARK", machine.mark)
    with nasq.local(slots=2, gpus=[0], accelerator="T4") as client:
        done = client.submit(job_spec(2, job={"gpus": 1, "accelerator": "t4"}))
        assert done.wait(60).best.params == {"x": 1}
        with pytest.raises(
            nasq.InputError, match="needs tool custom and 2 GPUs, but this machine has these GPUs: t4"
        ):
            client.submit(job_spec(job={"gpus": 2}))
        unfinished = client.submit(job_spec(1, args=machine.held()))
        running(unfinished, 1)
    assert not machine.processes()
    with pytest.raises(nasq.NasqError, match="client is closed"):
        done.best()
    machine.open("search", 0)
    with nasq.local(slots=1) as client:
        job = client.job(unfinished.id)
        assert (job.state, job.reason) == ("cancelled", "its embedded fleet was closed")
        job.resume()
        assert job.wait(60).state == "succeeded"


def test_a_program_that_never_closes_its_fleet_leaves_nothing(machine):
    machine.nasq("-c", "import nasq; assert nasq.local(1).workers()", program=[sys.executable])
    assert not machine.processes()


@pytest.mark.parametrize("victim", ["worker", "redis", "redis, gently"])
def test_the_embedded_fleet_starts_again_what_is_killed(machine, victim):
    machine.env["NASQ_LEASE_SECONDS"] = "3"
    process, _ = start_run(machine, job_spec(2, 1, args=machine.held(0)))
    if victim == "worker":
        slot_of(machine.trial_processes()[0]).parent().kill()
    else:
        server = machine.processes(name="redis")[0]
        server.kill() if victim == "redis" else server.terminate()
        wait_until_gone([server])  # or the job could end first
    machine.open("search", 0)
    assert process.wait(90) == 0


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"gpus": 1}, "search.job.gpus: needs tool custom and 1 GPU, but this machine has no GPU"),
        (
            {"tool": "tensorflo"},
            "search.job.tool: no launcher for tensorflo is installed; did you mean 'tensorflow'?",
        ),
    ],
)
def test_run_refuses_a_job_that_this_machine_cannot_hold(machine, job, message):
    assert machine.nasq("run", machine.write(job_spec(job=job)), status=2).err() == f"nasq: {message}\n"


def test_without_redis_server_the_message_gives_the_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(nasq.NasqError, match=r"install it with: (sudo apt-get|brew|conda) install .*redis"):
        nasq.local()


def resp(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


SINGLE = resp(b"SET", b"key", b"\0binary\r\n*\0")
TRANSACTION = resp(b"MULTI") + resp(b"HSET", b"key", b"field", b"value") + resp(b"EXEC")


def test_an_append_only_file_that_stops_anywhere_is_cut_back_to_its_last_whole_write():
    data, ends = SINGLE + TRANSACTION + SINGLE, [0, len(SINGLE), len(SINGLE + TRANSACTION)]
    for at in range(len(data)):
        valid = max(end for end in ends if end <= at)
        assert find_damage(data[:at]) == (None if at == valid else (valid, True))
        assert find_damage(data[:at].ljust(len(data), b"\0")) == (valid, True)


@pytest.mark.parametrize(
    "damaged", [b"\0" * 9, TRANSACTION.replace(b"$5\r\nvalue", b"$9999\r\nvalue"), TRANSACTION[:-3] + b"?!?"]
)
def test_damage_before_more_commands_is_not_taken_for_an_unfinished_write(damaged):
    assert find_damage(SINGLE + damaged + SINGLE) == (len(SINGLE), False)


def stored_value(home, new=None):
    with closing(EmbeddedRedis(home)) as server, redis.Redis.from_url(server.url) as client:
        return client.set("key", new, get=True) if new else client.get("key")


@pytest.mark.parametrize(
    "end",
    [b"\0" * 4096, SINGLE[:-5], TRANSACTION[:-14], TRANSACTION[:30] + b"\0" * 99, SINGLE[:-7] + b"\0" * 7],
    ids=["zeros", "torn command", "torn transaction", "both", "zeros in a value"],
)
def test_the_embedded_store_repairs_what_a_power_cut_leaves(tmp_path, caplog, end):
    stored_value(tmp_path, "kept")
    [file] = tmp_path.glob("redis/appendonlydir/*.incr.aof")
    file.write_bytes(file.read_bytes() + end)
    assert stored_value(tmp_path, "later") == b"kept"
    assert stored_value(tmp_path) == b"later"
    [copy], [warning] = tmp_path.glob("redis/cut-off-*"), caplog.messages
    assert copy.read_bytes() == end
    assert f"last {len(end)} bytes were moved to {copy}" in warning


@pytest.mark.parametrize("name", ["*.incr.aof", "*.base.rdb", "*.manifest"])
def test_other_damage_to_the_embedded_store_is_left_as_it_is_and_the_advice_works(tmp_path, name):
    home = tmp_path / "my home"
    stored_value(home, "first")
    stored_value(home, "second")
    stored_value(home, "third")
    [file] = (folder := home / "redis" / "appendonlydir").glob(name)
    data = file.read_bytes()
    at = data.index(b"second") - 4 if "incr" in name else 12
    file.write_bytes(data[:at] + b"\0" * 8 + data[at + 8 :])
    before = {each: each.read_bytes() for each in folder.iterdir()}
    with pytest.raises(nasq.NasqError, match=r"(?s)is damaged, .* nasq restore --local FILE") as error:
        stored_value(home)
    assert {each: each.read_bytes() for each in folder.iterdir()} == before
    if "incr" in name:
        subprocess.run(str(error.value).rpartition("with: ")[2], shell=True, check=True)
        assert stored_value(home) == b"first"
    else:
        folder.rename(tmp_path / "elsewhere")
        assert stored_value(home) is None
