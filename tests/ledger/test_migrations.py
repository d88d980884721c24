"""How an older ledger is upgraded: after a backup, once, under a lock, and again after an interruption."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
from redis import Redis

import nasq
from nasq._util.locks import FileLock
from nasq.embedded.connection import EmbeddedConnection
from nasq.embedded.redis_server import EmbeddedRedis
from nasq.ledger import Ledger, Upgrade, loader
from nasq.ledger.backup import backup_file
from nasq.ledger.commands import encoding
from nasq.ledger.migrations import from_format_1, from_format_2
from nasq.ledger.migrations import upgrade as migrations
from nasq.settings import load_settings
from nasq.spec.resources import ResourceRequest
from tests.harness import ROOT, free_port, until
from tests.support.old_stores import OldStore, contents, release_folder


def upgrade(fleet):
    Ledger(fleet.url, Upgrade(fleet.connection.settings.backup_folder)).close()


def upgraded(fleet):
    upgrade(fleet)
    return contents(fleet.redis)


def backups(machine):
    return set((machine.folder / "home" / "backups").glob("*"))


def job_keys(fleet):
    return {key: value for key, value in contents(fleet.redis).items() if key.startswith("nasq:job")}


@pytest.mark.parametrize("ledger_format", [1, 2])
def test_an_upgrade_that_is_interrupted_after_any_transaction_ends_as_one_that_is_not(
    fleet, monkeypatch, ledger_format
):
    OldStore(fleet, ledger_format)
    expected, commit, interruptions = upgraded(fleet), migrations._commit, 0

    def commit_and_die(redis, token, commands):
        commit(redis, token, commands)
        if any("cursor" in command for command in commands):
            raise KeyboardInterrupt

    OldStore(fleet, ledger_format)
    for migration in (from_format_1, from_format_2):
        monkeypatch.setattr(migration, "_TRIALS_AT_ONCE", 3)
    monkeypatch.setattr(migrations, "_commit", commit_and_die)
    for _ in range(100):
        try:
            assert upgraded(fleet) == expected
            break
        except KeyboardInterrupt:
            interruptions += 1
        with pytest.raises(nasq.NasqError, match="is from an older release"):
            fleet.client.jobs()
        assert int(fleet.redis.get("nasq:format")) == loader.FORMAT  # so no earlier release can use it either
        fleet.redis.set("nasq:upgrade:lock", "of a process that was killed", px=1)
    assert 25 < interruptions < 100
    assert len(backups(fleet)) == 2  # one for each of the two upgrades


def test_processes_that_start_together_upgrade_the_ledger_once(fleet, caplog):
    OldStore(fleet, 1)
    expected = upgraded(fleet)
    OldStore(fleet, 1)
    caplog.clear()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: upgrade(fleet), range(6)))
    assert contents(fleet.redis) == expected
    assert caplog.text.count("Upgrading the ledger") == 1
    assert len(backups(fleet)) == 2  # one for each of the two upgrades


def test_a_process_that_has_lost_the_lock_writes_nothing_more(fleet, monkeypatch):
    OldStore(fleet, 1)
    expected, transactions, seen = upgraded(fleet), from_format_1.transactions, []

    def overtaken(redis, cursor):
        for transaction in transactions(redis, cursor):
            if len(seen) == 0 and "RPUSH" in str(transaction.commands):
                seen.append(transaction)
                redis.delete("nasq:upgrade:lock")
                upgraded(fleet)  # another process, while this one is frozen
            yield transaction

    OldStore(fleet, 1)
    monkeypatch.setitem(migrations._MIGRATIONS, 1, overtaken)
    assert upgraded(fleet) == expected
    assert seen


def test_only_a_coordinator_upgrades_a_fleets_ledger(fleet):
    OldStore(fleet, 1)
    before = contents(fleet.redis)
    advice = "start `nasq coordinator` of this release"
    assert advice in fleet.nasq("list", status=1).err()
    ports = [free_port(), free_port()]
    worker = fleet.start("worker", "--tools=custom", "--slots=1")
    servers = [fleet.start("dashboard", "--port", ports[0]), fleet.start("flower", "--port", ports[1])]
    until(lambda: all(advice in each.err() for each in (worker, *servers)))
    assert "is from an older release" in fleet.nasq("worker", "--check", "--tools=custom", status=1).out()
    assert contents(fleet.redis) == before
    fleet.coordinator()
    assert len(fleet.client.jobs()) == 6
    fleet.wait_until_ready(worker)
    until(
        lambda: all(f":{port}" in each.out() + each.err() for each, port in zip(servers, ports, strict=True))
    )


def test_a_process_that_may_not_upgrade_waits_for_an_upgrade_that_is_under_way(fleet, monkeypatch):
    OldStore(fleet, 1)
    pauses = []

    def finish_upgrade(seconds):
        pauses.append(seconds)
        monkeypatch.setattr(migrations, "time", time)
        fleet.redis.delete("nasq:upgrade:lock")
        upgrade(fleet)

    fleet.redis.set("nasq:upgrade:lock", "another process's")
    monkeypatch.setattr(migrations, "time", SimpleNamespace(sleep=finish_upgrade))
    Ledger(fleet.url).close()
    assert len(pauses) == 1


def test_the_embedded_store_is_upgraded_only_once_no_search_runs_in_it(tmp_path):
    settings = load_settings().model_copy(update={"home": tmp_path / "home"})
    with closing(EmbeddedRedis(settings.home)) as server, Redis.from_url(server.url) as redis:
        redis.set("nasq:format", 2)
        folder = settings.home / "fleets" / "0123abcd"
        folder.mkdir(parents=True)
        with FileLock(folder / "alive.lock"), pytest.raises(nasq.NasqError, match="stop what still runs"):
            EmbeddedConnection(settings)
        assert redis.get("nasq:format") == b"2"
        EmbeddedConnection(settings).close()
        assert int(redis.get("nasq:format")) == loader.FORMAT


def test_old_attempts_get_the_causes_that_their_reasons_show(fleet):
    store = OldStore(fleet, 1)
    upgraded(fleet)
    causes = {
        name: {
            attempt.cause
            for trial in fleet.client.job(store.id(name)).trials()
            for attempt in fleet.ledger.read.attempts(store.id(name), trial.id)
        }
        for name in store.expected
    }
    assert causes == {
        "succeeded": {"succeeded", "pruned", "infeasible"},
        "failed": {"succeeded", "trial_error"},
        "superseded": {"succeeded"},
        "restarted": {"succeeded", "worker_lost"},
        "cancelled": {"succeeded", "worker_stopped", "cancelled"},
        "killed": {"succeeded", None},  # its running attempts have not ended
    }


@pytest.mark.system
def test_the_migration_from_format_1_writes_what_the_release_of_format_2_wrote(fleet, tmp_path_factory):
    def load():
        """Load the store, with a job whose tool and GPUs no job in it has."""
        key = f"nasq:job:{OldStore(fleet, 1).id('succeeded')}:spec"
        spec = json.loads(fleet.redis.get(key))
        spec["train"]["job"] |= {"tool": "horovod", "gpus": 2.0, "replicas": 3, "max_attempts": 5}
        fleet.redis.set(key, json.dumps(spec))

    load()
    fleet.nasq("workers", env={"PYTHONPATH": str(release_folder(2, tmp_path_factory))})
    assert fleet.redis.getdel("nasq:format") == b"2"
    expected = contents(fleet.redis)
    load()
    for transaction in from_format_1.transactions(fleet.redis, ""):
        for command in transaction.commands:
            fleet.redis.execute_command(*command)
    fleet.redis.delete("nasq:format")
    assert contents(fleet.redis) == expected


def test_format_2_gets_children_versions_and_the_architectures_whose_training_failed(fleet):
    store = OldStore(fleet, 2)
    before = job_keys(fleet)
    upgrade(fleet)
    after = job_keys(fleet)

    def search_trials(name, *xs):
        trials = store.expected[name]["show"]["search_trials"]
        return sorted(str(trial["id"]) for trial in trials if trial["params"]["x"] in xs)

    # In `updated`, x=1 failed under the old code, and x=2 succeeded when it was trained again.
    updated, trimmed = (f"nasq:job:{store.id(name)}" for name in ("updated", "trimmed"))
    assert {key: after[key]["set"] for key in after.keys() - before.keys()} == {
        f"{updated}:ruled_out": search_trials("updated", 3, 4),
        f"{trimmed}:ruled_out": search_trials("trimmed", 0),
    }
    before[updated]["hash"] |= {"search_version": "2", "train_version": "2"}
    for id in range(7, 14):
        before[f"{updated}:trial:{id}"]["hash"]["version"] = "2"
    parents = [entry["hash"] for entry in before.values() if "child" in entry.get("hash", {})]
    assert len(parents) > 10
    for fields in parents:
        fields["children"] = fields.pop("child")
    assert {key: after[key] for key in before} == before


def test_a_job_of_format_2_keeps_the_name_of_its_environment(fleet):
    job = OldStore(fleet, 2).id("updated")
    key, old = f"nasq:job:{job}", '{"gpus":1.0,"requirements_digest":"0123456789abcdef"}'
    stages, spec = json.loads(fleet.redis.hget(key, "stages")), json.loads(fleet.redis.get(f"{key}:spec"))
    stages[0]["resources"]["request"] = old
    spec["search"]["job"] |= json.loads(old)
    fleet.redis.hset(key, mapping={"stages": json.dumps(stages), "has_requirements": 1})
    fleet.redis.hset(f"{key}:trial:1", "resources", old)
    fleet.redis.set(f"{key}:spec", json.dumps(spec))
    upgrade(fleet)
    request = fleet.ledger.read.spec(job).search.job.resources
    assert request.environment_digest == "0123456789abcdef"
    now = encoding.resources(ResourceRequest(gpus=1, environment_digest="0123456789abcdef"))["request"]
    assert json.loads(fleet.redis.hget(key, "stages"))[0]["resources"]["request"] == now
    assert fleet.redis.hget(f"{key}:trial:1", "resources").decode() == now
    assert fleet.redis.hmget(key, "has_assets", "has_requirements") == [b"1", None]


@pytest.mark.parametrize("ledger_format", [1, 2])
def test_an_upgrade_first_saves_the_ledger_in_a_private_file_and_says_where(fleet, ledger_format):
    OldStore(fleet, ledger_format)
    fleet.nasq("backup", "by-hand")
    by_hand = backup_file.read(fleet.folder / "by-hand")
    said = fleet.coordinator().err()
    [file] = backups(fleet)
    assert f"before the upgrade, to {file}\n" in said
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    saved = backup_file.read(file)
    assert saved.header.ledger_format == ledger_format
    assert values(saved) == values(by_hand)


def values(saved):
    """Return a backup's values by key, whatever the order in which Redis listed a hash or a set."""
    entries = [json.loads(entry.decode("latin-1")) for entry in saved.entries]
    return {key: sorted(value) if kind in ("hash", "set") else value for key, kind, value in entries}


def test_an_upgrade_whose_backup_cannot_be_written_changes_nothing(fleet):
    OldStore(fleet, 2)
    before = contents(fleet.redis)
    (obstacle := fleet.folder / "home" / "backups").touch()
    said = fleet.nasq("coordinator", status=1).err()
    assert f"was not upgraded, since it must be backed up first: cannot create {obstacle}: " in said
    assert contents(fleet.redis) == before


def test_a_backup_that_takes_longer_than_the_lock_lasts_keeps_the_lock(fleet, monkeypatch):
    write, lock_seconds, holders = backup_file.write, 1, set()

    def write_slowly(path, saved):
        assert not holders, "the upgrade lost its lock, and began again"
        end = time.monotonic() + 1.5 * lock_seconds
        until(lambda: holders.add(fleet.redis.get("nasq:upgrade:lock")) or time.monotonic() > end)
        write(path, saved)

    OldStore(fleet, 2)
    monkeypatch.setattr(migrations, "_LOCK_MILLISECONDS", lock_seconds * 1000)
    monkeypatch.setattr(backup_file, "write", write_slowly)
    upgrade(fleet)
    assert len(holders) == len(backups(fleet)) == 1


def test_a_ledger_without_jobs_is_upgraded_without_a_backup(fleet):
    fleet.redis.set("nasq:format", 2)
    upgrade(fleet)
    assert (int(fleet.redis.get("nasq:format")), backups(fleet)) == (loader.FORMAT, set())


@pytest.mark.system
def test_the_release_of_format_2_gets_its_embedded_store_back_after_an_upgrade(machine, tmp_path_factory):
    old = {"PYTHONPATH": str(release_folder(2, tmp_path_factory))}
    machine.nasq("restore", ROOT / "tests" / "format_2" / "backup.gz", env=old)
    before = json.loads(machine.nasq("list", "--json", env=old).out())
    assert len(json.loads(machine.nasq("list", "--json").out())) == len(before) == 9
    assert "upgrade nasq" in machine.nasq("list", status=1, env=old).err()
    [file] = backups(machine)
    (machine.folder / "home" / "redis").rename(machine.folder / "upgraded")
    machine.nasq("restore", file, env=old)
    assert json.loads(machine.nasq("list", "--json", env=old).out()) == before
