"""Watching a fleet, and what its machines and its Redis may have wrong."""

import json
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.harness import PASSWORD, Fleet, command, free_port, job_spec, running, until
from tests.web import api, fetch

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


def test_a_redis_that_could_lose_jobs_is_warned_of(fleet):
    assert fleet.ledger.read.warnings() == []
    coordinator = fleet.start("coordinator", env={"NASQ_LEASE_SECONDS": "1"})
    fleet.wait_until_ready(coordinator)
    fleet.redis.config_set("appendonly", "no", "save", "3600 1", "maxmemory-policy", "allkeys-lru")
    submit = fleet.nasq("submit", fleet.write(job_spec()))
    for process in (submit, fleet.nasq("workers"), fleet.worker("only"), coordinator):
        until(
            lambda process=process: (
                "evicts keys" in process.err() and "keeps nothing on disk" in process.err()
            )
        )
    assert len(submit.out().split()) == 1
    fleet.redis.config_set("maxmemory-policy", "noeviction", "appendonly", "yes")
    fleet.redis.setrange("ballast", 50_000_000, ".")  # beside it, the clients' buffers change little
    fleet.redis.config_set("maxmemory", int(fleet.redis.info("memory")["used_memory"] * 1.1))
    assert ["80% of its maxmemory" in warning for warning in fleet.ledger.read.warnings()] == [True]


def test_workers_and_their_trials_outlast_a_full_redis(hasty):
    services = [hasty.coordinator(), hasty.worker("only", slots=2)]
    other = hasty.client.submit(job_spec(1, job={"tool": "mpi"}))
    until(lambda: hasty.redis.copy("nasq.mpi.cpu:9", "message"))
    job = hasty.client.submit(job_spec(1, args=hasty.held(), train=(1, 1)))
    running(job, 1)
    hasty.redis.config_set("maxmemory", 1)
    hasty.redis.rename("message", "nasq.custom.cpu:9")  # a message that it cannot note as taken
    until(lambda: not hasty.redis.exists("nasq.custom.cpu:9") and "takes no writes" in services[1].err())
    hasty.redis.config_set("maxmemory", 0)
    other.cancel()
    hasty.open("search", 0)
    assert job.wait(60).state == "succeeded"
    assert [trial.attempts for trial in job.trials()] == [1, 1]
    assert [service.poll() for service in services] == [None, None]


@pytest.fixture
def small_disk(tmp_path):
    """The words that run a program with 8 MB at `disk`, which only that program sees."""
    (tmp_path / "disk").mkdir()
    words = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"',
        tmp_path / "disk",
    ]
    try:
        subprocess.run([*words, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("a disk of its own needs root on Linux")
    return words


def test_a_disk_that_others_fill_pauses_its_worker_and_costs_no_trial(hasty, small_disk, tmp_path):
    hasty.coordinator()
    worker = hasty.worker("cramped", inside=small_disk, env={"NASQ_ARTIFACTS": str(tmp_path / "disk")})
    job = hasty.client.submit(
        job_spec(2, 1, job={"function": "files:saves_at_its_gate", "args": hasty.held()})
    )
    running(job, 1)
    ballast = Path(f"/proc/{worker.pid}/root{tmp_path}/disk/ballast")
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(bytes(9_000_000))
    hasty.open("search", 0, 1)
    waits = f"waits for worker cramped, where the disk of {tmp_path}/disk is full"
    until(lambda: job.reason == f"the search stage {waits}")
    assert "cramped takes no trials" in hasty.nasq("workers").out()
    ballast.unlink()
    job.wait(60)
    assert [(trial.state, trial.attempts) for trial in job.trials()] == [("succeeded", 2), ("succeeded", 1)]


def test_a_worker_with_too_little_room_leaves_a_trial_and_its_checkpoints_to_another(
    tmp_path, s3, small_disk
):
    with closing(Fleet(tmp_path, lease=3, s3=s3)) as fleet:
        roomy = fleet.worker("roomy")
        script = '[ $NASQ_ATTEMPT = 1 ] && head -c 9000000 /dev/zero >"$NASQ_CHECKPOINT_DIR/w" && sleep 600; '
        script += 'echo score=$(wc -c <"$NASQ_CHECKPOINT_DIR/w")'
        block = command("sh", "-c", script, metric_patterns={"score": r"score=(\d+)"}, max_attempts=2)
        job = fleet.client.submit(job_spec(1, job=block))
        until(lambda: job.trial(1).saved)
        roomy.terminate()
        fleet.worker("cramped", inside=small_disk, env={"NASQ_HOME": str(tmp_path / "disk")})
        until(lambda: "waits for worker cramped" in (job.reason or ""))
        fleet.worker("heir")
        best = job.wait(60).best
        assert (best.value, best.attempts, best.worker) == (9_000_000, 3, "heir")


def test_a_trial_that_fills_the_disk_fails_with_that_cause_and_frees_it(fleet, small_disk, tmp_path):
    fleet.worker("cramped", inside=small_disk, env={"NASQ_ARTIFACTS": str(tmp_path / "disk")})
    job = fleet.run(job_spec(2, 1, keep=1, job={"function": "files:bulky", "args": {"bytes": 9_000_000}}))
    for trial in job.trials():
        assert trial.reason.startswith(f"filled the disk of {tmp_path}/disk on worker cramped: ")
        assert trial.reason.endswith("OSError: [Errno 28] No space left on device")


def test_rediss_checks_the_certificate_and_its_name(fleet, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=nasq"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    fleet.redis.config_set(
        *(
            "tls-cert-file",
            str(certificate),
            "tls-key-file",
            str(key),
            "tls-auth-clients",
            "no",
            "tls-port",
            port,
        )
    )
    trusting = f"rediss://:{PASSWORD}@127.0.0.1:{port}/1?ssl_ca_certs={certificate}"
    for url in (trusting.partition("?")[0], trusting.replace("127.0.0.1", "localhost")):
        said = fleet.nasq("worker", "--tools=custom", env={"NASQ_REDIS_URL": url}, status=1).err()
        assert "certificate" in said
    fleet.env["NASQ_REDIS_URL"] = trusting
    fleet.coordinator("--no-reconciler")
    fleet.worker("only")
    assert fleet.run(job_spec(1, train=(1, 1))).rounds()[0].closed_by == "chord"
