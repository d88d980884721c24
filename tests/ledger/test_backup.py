"""`nasq backup` and `nasq restore`."""

import gzip
import json
import re
import shutil
import threading
from contextlib import closing
from functools import partial

import pytest

from nasq.errors import InputError, NasqError
from nasq.ledger import Ledger, Upgrade, loader
from nasq.ledger.backup import backup_file, transfer
from nasq.ledger.connection import LedgerConnection
from nasq.restore import restore
from tests.format_support.dump import dump_redis, load_redis
from tests.harness import NASQ, ROOT, Fleet, job_spec, until
from tests.support import stepper
from tests.support.invariants import assert_consistent
from tests.support.rules import assert_follows_the_rules


def take(fleet):
    with closing(LedgerConnection(fleet.ledger.address)) as connection:
        return transfer.take(connection)


def put_back(fleet, saved, overwrite=False):
    return restore(fleet.url, saved, overwrite=overwrite, embedded=False)


def ledger_keys(fleet):
    return {key: value for key, value in dump_redis(fleet.redis).items() if key.startswith("nasq:")}


def half_done(fleet):
    """A job with one trial that has succeeded, one that runs and one that waits."""
    job = fleet.client.submit(job_spec(3, 2))
    stepper.finish(fleet, stepper.claim(fleet, job, 1), 0.5)
    stepper.claim(fleet, job, 2)
    return job


@pytest.fixture(scope="module")
def _redis(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("backup"))) as fleet:
        yield fleet


@pytest.fixture
def empty(_redis):
    """Redis alone, shared by the tests that start no worker."""
    _redis.redis.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    _redis.redis.flushall()
    return _redis


def test_a_restore_tells_the_dashboard_to_drop_what_it_has_read(empty):
    half_done(empty)
    before = empty.ledger.read.server_run()
    put_back(empty, take(empty), overwrite=True)
    assert empty.ledger.read.server_run() != before


def test_every_key_comes_back_as_it_was_but_not_members_locks_or_queues(empty, tmp_path):
    job = half_done(empty)
    key, every_byte = f"nasq:job:{job.id}:more", bytes(range(256))
    scores = {"low": float("-inf"), "tiny": 5e-324, "sum": 0.1 + 0.2, "large": 9e13 + 1799999999999}
    empty.redis.set(f"{key}:string", every_byte * 2000)
    empty.redis.hset(
        f"{key}:hash", mapping={"": "", "007": "1e3", "ü\n": every_byte} | dict(enumerate("x" * 9001))
    )
    empty.redis.rpush(f"{key}:list", *range(9001), "\r\n", "\\u0041")
    empty.redis.sadd("nasq:more", every_byte[::-1], 1)
    empty.redis.zadd(f"{key}:zset", scores | {str(n): n / 7 for n in range(9001)})
    before = ledger_keys(empty)
    empty.redis.set("nasq:lock", 1, ex=99)
    empty.ledger.scheduler.heartbeat(stepper.member("old"))
    everything = empty.redis.dbsize()
    backup_file.write(tmp_path / "file", take(empty))
    assert empty.redis.dbsize() == everything

    empty.redis.flushall()
    empty.ledger.scheduler.heartbeat(stepper.member("new"))
    assert put_back(empty, backup_file.read(tmp_path / "file")) == ([], [job.id], [], [])
    assert [worker.name for worker in empty.client.workers()] == ["new"]
    empty.ledger.scheduler.leave(stepper.member("new"))
    assert empty.redis.delete("nasq-restored", "nasq:members:roster") == 2
    assert dump_redis(empty.redis) == before


def test_a_backup_is_one_moment_of_a_ledger_that_keeps_changing(empty):
    job, stop = empty.client.submit(job_spec(10**5, 4, size=10**5)), threading.Event()

    def work():
        trial = 0
        while not stop.is_set():
            stepper.finish(empty, stepper.claim(empty, job, trial := trial + 1), 1.0)
            stepper.coordinate(empty, job)

    (thread := threading.Thread(target=work)).start()
    try:
        backups = []
        for completions in range(20, 120, 20):
            until(lambda at_least=completions: job.summary().completions >= at_least)
            backups.append(take(empty))
    finally:
        stop.set()
        thread.join()
    for saved in backups:
        put_back(empty, saved, overwrite=True)
        assert_consistent(empty, job, [stepper.WORKER])
        assert len(job.trials()) == saved.header.trials


def test_the_commands_say_what_they_did_and_restore_removes_jobs_only_when_told_to(empty):
    kept = half_done(empty)
    said = empty.nasq("backup", "my backup").out()
    assert f"Saved 1 job (1 unfinished) and 3 trials from Redis at 127.0.0.1:{empty.port}" in said
    assert "artifacts are not in a backup" in said
    assert (empty.folder / "my backup").stat().st_mode & 0o777 == 0o600
    saved = ledger_keys(empty)

    later = half_done(empty)
    empty.redis.set(f"celery-taskset-meta-{kept.id}-round-1-1.d", 1)
    empty.redis.set("another program's", 1)
    before = dump_redis(empty.redis)
    assert "already has 2 jobs" in empty.nasq("restore", "my backup", status=2).err()
    assert dump_redis(empty.redis) == before
    said = empty.nasq("restore", "my backup", "--overwrite").out()
    assert "Restored 1 job (1 unfinished) and 3 trials" in said
    assert f"does not have them: {later.id}\nJob {kept.id} goes on" in said
    assert ledger_keys(empty) == saved
    assert not empty.redis.keys("celery-*") + empty.redis.keys("nasq.*") + empty.redis.keys("nasq-restore:*")
    assert empty.redis.exists("another program's")


def test_a_job_that_is_submitted_during_a_restore_is_not_removed(empty, monkeypatch):
    half_done(empty)
    saved, submitted = take(empty), []
    empty.redis.flushall()

    batches = transfer._batches

    def after_a_submit(groups):
        submitted.append(empty.client.submit(job_spec()).id)
        return batches(groups)

    monkeypatch.setattr(transfer, "_batches", after_a_submit)
    with pytest.raises(InputError, match="already has 1 job,"):
        put_back(empty, saved)
    assert empty.ledger.read.jobs() == submitted
    assert not empty.redis.keys("nasq-*")


def test_a_backup_that_fails_leaves_the_earlier_file(empty):
    half_done(empty)
    backup_file.write(file := empty.folder / "earlier", take(empty))
    before = file.read_bytes()
    half_done(empty)
    limited = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", *NASQ]
    assert (
        "cannot write earlier: File too large"
        in empty.nasq("backup", "earlier", program=limited, status=1).err()
    )
    empty.redis.flushall()
    assert "has no jobs, so earlier was not written" in empty.nasq("backup", "earlier", status=1).err()
    assert file.read_bytes() == before
    assert not list(empty.folder.glob(".nasq-*"))


def test_a_backup_replaces_only_an_empty_file_or_a_backup(tmp_path):
    (tmp_path / "job.yaml").write_text("name: mine")
    (tmp_path / "empty").touch()
    backup_file.check_destination(tmp_path / "empty")
    for name, cause in {
        "job.yaml": "is not a backup",
        ".": "is not a backup",
        "no/file": "no folder",
    }.items():
        with pytest.raises(InputError, match=cause):
            backup_file.check_destination(tmp_path / name)


def test_a_damaged_foreign_or_newer_file_is_refused(tmp_path):
    header = backup_file.BackupHeader(ledger_format=2, taken_at=0, jobs=1, active_jobs=0, trials=0)
    saved = backup_file.Backup(header, [b'["nasq:%d","string","\xff"]' % n for n in range(20)])
    backup_file.write(file := tmp_path / "file", saved)
    assert backup_file.read(file) == saved
    whole = file.read_bytes()
    text = gzip.decompress(whole)

    def refusal(data):
        file.write_bytes(data)
        with pytest.raises(InputError, match=re.escape(str(file))) as error:
            backup_file.read(file)
        return str(error.value)

    for at in range(len(whole)):
        refusal(whole[:at])
        if at >= 10:  # the bytes before are gzip's header, with a time that nothing reads
            refusal(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    assert "its end is missing" in refusal(whole[:-9])
    assert "checksum" in refusal(gzip.compress(text.replace(b"nasq:7", b"nasq:8")))
    assert "checksum" in refusal(gzip.compress(text[: text.index(b'["nasq:7')]))
    assert "file format 2" in refusal(gzip.compress(text.replace(b'backup":1', b'backup":2')))
    for foreign in (b"REDIS0012", gzip.compress(b'{"name": "job"}')):
        assert "is not a file that `nasq backup` wrote" in refusal(foreign)
    with pytest.raises(InputError, match=r"cannot read .*: No such file"):
        backup_file.read(tmp_path / "missing")


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru", "allkeys-lru"])
def test_a_full_redis_can_be_backed_up_and_a_restore_that_does_not_fit_changes_nothing(empty, policy):
    job = half_done(empty)
    large = [f"nasq:job:{job.id}:large:{number}" for number in range(40)]
    empty.redis.mset(dict.fromkeys(large, "x" * 200_000))
    empty.redis.config_set("maxmemory", 1)
    saved = take(empty)
    empty.redis.delete(*large)
    empty.redis.script_flush()  # Redis 8 counts the garbage of the backup's script
    until(lambda: empty.redis.info("memory")["used_memory"] < 4_000_000)  # buffers are freed lazily
    empty.redis.config_set("maxmemory", 7_000_000, "maxmemory-policy", policy)
    before = dump_redis(empty.redis)
    cause = {"noeviction": "has no room", "volatile-lru": "lost part", "allkeys-lru": "evicts keys"}[policy]
    with pytest.raises(NasqError, match=cause):
        put_back(empty, saved, overwrite=True)
    assert dump_redis(empty.redis) == before


def test_a_newer_ledger_is_refused_and_an_older_one_is_upgraded_only_when_it_is_restored(empty):
    fixture = json.loads((ROOT / "tests" / "format_1" / "folder.json").read_text())["redis"]
    load_redis(empty.redis, {key: value for key, value in fixture.items() if "nasq:members" not in key})
    backup_file.write(empty.folder / "old", saved := take(empty))
    assert (saved.header.ledger_format, empty.redis.get("nasq:format")) == (1, b"1")
    Ledger(empty.url, Upgrade(backup_folder=None)).close()
    upgraded = ledger_keys(empty)
    empty.redis.flushall()
    put_back(empty, backup_file.read(empty.folder / "old"))
    assert ledger_keys(empty) == upgraded

    newer = loader.FORMAT + 1
    with pytest.raises(InputError, match=f"the backup's ledger has format {newer}"):
        put_back(empty, saved._replace(header=saved.header.model_copy(update={"ledger_format": newer})), True)
    assert ledger_keys(empty) == upgraded
    empty.redis.set("nasq:format", newer)
    for attempt in (partial(take, empty), partial(put_back, empty, saved, True)):
        with pytest.raises(InputError, match=f"the ledger at .* has format {newer}"):
            attempt()


@pytest.mark.system
def test_a_job_moves_from_a_fleet_to_the_embedded_store_and_back(empty, machine):
    job = empty.client.submit(job_spec(3, 2, args=machine.held(1)))
    stepper.finish(empty, stepper.claim(empty, job, 1), 0.5)
    stepper.claim(empty, job, 2)
    backup_file.write(machine.folder / "shared", take(empty))
    assert (
        f"continue it with: nasq resume {job.id} --local"
        in machine.nasq("restore", "shared", "--local").out()
    )
    resumed = machine.start("resume", job.id, "--slots=1", "--json")
    until(lambda: "running" in resumed.err() and machine.trial_processes())
    assert "(1 unfinished) and 3 trials from the embedded store" in machine.nasq("backup", "embedded").out()
    machine.open("search", 1)
    assert resumed.wait(60) == 0
    assert [trial["value"] for trial in json.loads(resumed.out())["search_trials"]] == [0.5, 1, 2]

    assert put_back(empty, backup_file.read(machine.folder / "embedded"), True).cancelled == [job.id]
    summary = assert_consistent(empty, job, [])
    assert (summary.state, summary.active) == ("cancelled", False)
    job.resume()
    assert stepper.claim(empty, job, 2).trial == 2


OWN_CHECKPOINTS = '''
import json, os, pathlib, time

def run(trial):
    """Fails on another architecture's checkpoint. Its scores change with the restore, and so the search."""
    saved = trial.checkpoint_dir / "params"
    if saved.exists() and json.loads(saved.read_text()) != trial.params:
        raise RuntimeError(f"{trial.params} found the checkpoint of {saved.read_text()}")
    (trial.checkpoint_dir / "new").write_text(json.dumps(trial.params))
    (trial.checkpoint_dir / "new").replace(saved)
    gates = pathlib.Path(trial.args["gates"])
    number = int(os.environ["NASQ_TRIAL_ID"])
    while number > 14 and not (gates / ("restored" if number > 28 else "saved")).exists():
        time.sleep(0.01)
    time.sleep(0.1)
    return (trial.params["x"] + (gates / "restored").exists() * 37) % 100
'''


@pytest.mark.system
def test_jobs_finish_by_the_rules_when_an_empty_redis_gets_a_backup_under_a_live_fleet(hasty):
    (code := hasty.folder / "code").mkdir()
    (code / "own.py").write_text(OWN_CHECKPOINTS)
    block = {"function": "own:run", "args": {"gates": str(hasty.gates)}}
    services = [hasty.coordinator(), hasty.worker("one", slots=2), hasty.worker("two", slots=2)]
    jobs = [
        hasty.client.submit(
            job_spec(36, 2, size=1000, job=block, train=(6, 2, block), code=code, algorithm=algorithm)
        )
        for algorithm in ("evolution", "bayes")
    ]
    until(lambda: min(job.summary().completions for job in jobs) >= 6)
    backup_file.write(hasty.folder / "file", saved := take(hasty))
    (hasty.gates / "saved").touch()
    until(lambda: all(job.trials(after=28) for job in jobs))
    lost = [{trial.id: trial.params for trial in job.trials()} for job in jobs]
    assert saved.header.trials < sum(map(len, lost))

    hasty.server.kill()
    hasty.server.wait()
    shutil.rmtree(hasty.folder / "appendonlydir")
    hasty.start_redis()
    until(lambda: len(hasty.ledger.read.fleet().live) == 3)
    assert "Restored 2 jobs (2 unfinished)" in hasty.nasq("restore", "file").out()
    (hasty.gates / "restored").touch()

    for job in jobs:
        assert job.wait(120).state == "succeeded"
        assert [trial.reason for trial in job.trials() if trial.state != "succeeded"] == []
        assert_follows_the_rules(job, 36)
    reused = [
        trial.id
        for job, earlier in zip(jobs, lost, strict=True)
        for trial in job.trials()
        if earlier.get(trial.id, trial.params) != trial.params
    ]
    assert reused, "no trial's id went to another architecture, so no checkpoint could be the wrong one"
    assert [service.poll() for service in services] == [None] * 3
    hasty.assert_nothing_is_held()
