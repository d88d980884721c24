"""How an older ledger is upgraded: once, under a lock, and again after an interruption."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import nasq
from nasq.ledger import Ledger, from_format_1, migrations
from tests.harness import until
from tests.test_upgrade import OldStore, contents


def upgraded(fleet, upgrade="unless in use"):
    Ledger(fleet.url, upgrade).close()
    return contents(fleet.redis)


def test_an_upgrade_that_is_interrupted_after_any_transaction_ends_as_one_that_is_not(fleet, monkeypatch):
    monkeypatch.setattr(from_format_1, "_TRIALS_AT_ONCE", 3)
    OldStore(fleet)
    expected, commit, interruptions = upgraded(fleet), migrations._commit, 0

    def commit_and_die(redis, token, commands):
        commit(redis, token, commands)
        if any("cursor" in command for command in commands):
            raise KeyboardInterrupt

    OldStore(fleet)
    monkeypatch.setattr(migrations, "_commit", commit_and_die)
    for _ in range(100):
        try:
            assert upgraded(fleet) == expected
            break
        except KeyboardInterrupt:
            interruptions += 1
        with pytest.raises(nasq.NasqError, match="is from an older release"):
            fleet.client.jobs()
        fleet.redis.pexpire("nasq:upgrade:lock", 1)
    assert 15 < interruptions < 100


def test_processes_that_start_together_upgrade_the_ledger_once(fleet, caplog):
    OldStore(fleet)
    expected = upgraded(fleet)
    OldStore(fleet)
    caplog.clear()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: Ledger(fleet.url).close(), range(6)))
    assert contents(fleet.redis) == expected
    assert caplog.text.count("Upgrading the ledger") == 1


def test_a_process_that_has_lost_the_lock_writes_nothing_more(fleet, monkeypatch):
    OldStore(fleet)
    expected, transactions, seen = upgraded(fleet), from_format_1.transactions, []

    def overtaken(redis, cursor):
        for transaction in transactions(redis, cursor):
            if len(seen) == 0 and "RPUSH" in str(transaction.commands):
                seen.append(transaction)
                redis.delete("nasq:upgrade:lock")
                upgraded(fleet)  # another process, while this one is frozen
            yield transaction

    OldStore(fleet)
    monkeypatch.setitem(migrations._MIGRATIONS, 1, overtaken)
    assert upgraded(fleet) == expected
    assert seen


def test_only_a_coordinator_upgrades_a_ledger_that_an_old_fleet_still_uses(fleet):
    OldStore(fleet)
    member = fleet.redis.zrange("nasq:members:expiry", 0, 0)[0]

    def heartbeat():
        fleet.redis.zadd("nasq:members:expiry", {member: (time.time() + 3) * 1000})

    heartbeat()
    refused = fleet.start("list")
    until(lambda: heartbeat() or refused.poll() is not None)
    assert "still runs that release; stop the fleet's workers and coordinator" in refused.err()
    assert "is from an older release" in fleet.nasq("worker", "--check", "--tools=custom", status=1).out()
    assert (refused.returncode, fleet.redis.get("nasq:format")) == (1, b"1")
    fleet.redis.zadd("nasq:members:expiry", {member: (time.time() + 600) * 1000})
    fleet.coordinator()
    assert len(fleet.client.jobs()) == 6


def test_old_attempts_get_the_causes_that_their_reasons_show(fleet):
    store = OldStore(fleet)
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
