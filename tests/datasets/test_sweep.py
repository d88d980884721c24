"""Which data is deleted from the store, and which never is."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nasq.datasets.leases import Lease
from nasq.datasets.submit import forget_uses_without_job, submitting
from nasq.datasets.sweep import release_data, sweep_if_due
from nasq.errors import InputError, NasqError, UnreachableError
from tests.datasets.support import MB, noise, source, tree, write
from tests.harness import until


def age(folder, pattern="*/*", days=8):
    for path in (folder.artifacts.root / "data").glob(pattern):
        os.utime(path, (time.time() - days * 86400,) * 2)


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "data", {f"{n}": noise(1000, n) for n in range(50)} | {"large": noise(MB)})


def test_data_stays_until_the_last_job_that_uses_any_of_it_is_deleted(store, data):
    store.send(data, "first")
    store.send(data, "second")
    write(data, {"7": b"changed", "large": noise(MB, 1)})
    changed = store.send(data, "third")
    before = store.contents()
    assert release_data(store.artifacts, "first")
    assert store.contents() == before
    release_data(store.artifacts, "second")
    assert len(before - store.contents()) == 3  # its manifest, its page, and the large file
    assert tree(store.fetch(changed)) == tree(data)
    store.send(write(data, {"8": b"a second version"}), "third")
    release_data(store.artifacts, "third")
    assert not store.contents() | store.objects.uses.names() | store.objects.released.names()


def test_a_store_without_data_is_left_alone(folder):
    assert release_data(folder.artifacts, "job")
    assert not folder.artifacts.root.exists()


def test_a_delete_during_an_upload_is_finished_by_that_upload(store, data, tmp_path):
    store.send(data, "old")
    other = store.send(write(tmp_path / "other", {"x": b"x"}), "old")
    outcomes = []
    digest = store.send(
        data, "new", lambda _: outcomes or outcomes.append(release_data(store.artifacts, "old"))
    )
    assert outcomes == [False]
    assert other not in store.contents()
    assert tree(store.fetch(digest)) == tree(data)


def test_an_upload_waits_for_a_sweep_but_not_for_one_that_was_killed(folder, data):
    folder.objects.leases.write("sweep.killed")
    age(folder)
    with ThreadPoolExecutor() as pool, Lease(folder.objects, "sweep"):
        sending = pool.submit(folder.send, data)
        until(lambda: "sweep.killed" not in folder.objects.leases.names())
        assert not folder.contents()
    assert tree(folder.fetch(sending.result())) == tree(data)


def test_an_upload_whose_lease_has_expired_notices_what_was_deleted(folder, data):
    def sleep_through_a_delete(size):
        age(folder, "leases/*")
        release_data(folder.artifacts, "old")

    large = data / "large"
    folder.send(large, "old")
    with pytest.raises(NasqError, match="deleted from the artifact store meanwhile"):
        folder.send(large, "new", sleep_through_a_delete)
    assert not folder.objects.uses.names()


def test_deletes_that_race_with_submits_spoil_nothing(store, data):
    def submit_and_delete(name):
        for number in range(3):
            digest = store.send(data, f"{name}{number}")
            assert tree(store.fetch(digest, data.with_name(f"{name}{number}"))) == tree(data)
            release_data(store.artifacts, f"{name}{number}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(submit_and_delete, "abc"))
    assert not store.contents()


def test_what_a_refused_submit_sent_stays_for_a_while(folder, data, tmp_path):
    folder.send(write(tmp_path / "other", {"x": b"x"}), "kept")
    kept = folder.contents()
    with pytest.raises(InputError), submitting(folder.artifacts, "job", "ledger") as submit:
        submit.send(source(data), lambda size: None)
        raise InputError
    before = folder.contents()
    age(folder, days=2)
    assert sweep_if_due(folder.objects)
    assert folder.contents() == before != kept
    age(folder)
    sweep_if_due(folder.objects)
    assert folder.contents() == kept


def test_only_its_own_ledger_decides_about_a_submit_with_an_unknown_end(folder, data):
    with pytest.raises(UnreachableError), submitting(folder.artifacts, "job", "ours") as submit:
        submit.send(source(data), lambda size: None)
        raise UnreachableError
    forget_uses_without_job(folder.artifacts, "ours", lambda job: False)
    age(folder)
    forget_uses_without_job(folder.artifacts, "theirs", lambda job: False)
    forget_uses_without_job(folder.artifacts, "ours", lambda job: True)
    sweep_if_due(folder.objects)
    assert folder.contents()
    forget_uses_without_job(folder.artifacts, "ours", lambda job: False)
    age(folder)
    sweep_if_due(folder.objects)
    assert not folder.contents()
