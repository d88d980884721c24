"""The folder store by itself: whose a folder is, links that no worker has handled, and clean-up."""

import hashlib
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import nasq
from nasq._util.locks import FileLock
from nasq.artifacts.base import MissingError, OutputSource
from nasq.artifacts.claim import claim, stamp_of
from nasq.artifacts.folder import FolderStore
from nasq.artifacts.layout import (
    AttemptId,
    LogPart,
    Stamp,
    architecture_digest,
    current_parts,
    is_from_before,
)
from nasq.artifacts.links import AttemptLinks, CopyRule
from nasq.artifacts.reuse import files_folder
from nasq.worker.artifact_gc import ArtifactCollector
from nasq.worker.attempt.launch.exec_limits import exceeded_limit
from tests.harness import until

OURS, THEIRS = (architecture_digest("search", {"x": x}) for x in (0, 1))
FIRST, SECOND = AttemptId("job", 1, 1), AttemptId("job", 1, 2)
WORKING_FOLDER = "work/worker/slot-7/0123456789abcdef/code"


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "store")


def started(store, attempt, architecture, *, stray=False, parent=None):
    """Prepare an attempt's folder as a worker does, and return it."""
    folder = store.root / attempt.folder
    claim(folder, Stamp(1, architecture), patience=0, confirm=lambda: None).release()
    if in_use := store.prepare(attempt, architecture, stray=stray, parent=parent):
        in_use.release()
    return files_folder(folder)


def unmarked(store, attempt):
    """Make an attempt's folder as the first release did."""
    for name in ("output", "checkpoints"):
        (store.root / attempt.folder / name).mkdir(parents=True)
    return store.root / attempt.folder


def downloaded(store, attempt, architecture=OURS):
    source = OutputSource(attempt, architecture, [])
    target = store.root.parent / "download"
    shutil.rmtree(target, ignore_errors=True)
    store.download(source, target)
    found = {str(path.relative_to(target)): path.read_text() for path in target.rglob("*") if path.is_file()}
    assert found == {file.path: b"".join(file.pieces()).decode() for file in store.outputs(source)}
    return found


@pytest.mark.parametrize("stray", [False, True])
@pytest.mark.parametrize(
    ("owner", "used"),
    [(OURS, True), (None, True), (THEIRS, False), (architecture_digest("train", {"x": 0}), False)],
)
def test_an_earlier_or_a_parents_folder_is_used_unless_it_is_foreign(store, owner, used, stray):
    earlier = started(store, FIRST, owner) if owner else unmarked(store, FIRST)
    (earlier / "checkpoints/weights").touch()
    child = started(store, AttemptId("job", 2, 1), "0" * 16, parent=(FIRST, OURS))
    again = started(store, SECOND, OURS, stray=stray)
    assert [(folder / "checkpoints/weights").exists() for folder in (child, again)] == [used, used]


def test_another_architectures_output_and_log_are_not_handed_over(store):
    (started(store, FIRST, THEIRS) / "output/model").write_text("theirs")
    store.write(FIRST.log, b"theirs")
    with pytest.raises(MissingError, match="holds the files of another architecture"):
        downloaded(store, FIRST)
    assert (store.logs("job", 1, OURS), len(store.logs("job", 1, THEIRS))) == ([], 1)


def test_all_ranks_wait_for_a_stale_attempt_and_then_share_one_empty_folder(store):
    folder, stamp, waits = store.root / FIRST.folder, Stamp(2, OURS), []
    stale = claim(folder, Stamp(1, THEIRS), patience=0, confirm=lambda: None)

    def rank(number):
        claim(folder, stamp, patience=60, confirm=lambda: waits.append(number)).release()
        (folder / f"rank-{number}.log").touch()

    with ThreadPoolExecutor(4) as pool:
        ranks = pool.map(rank, range(4))
        try:
            until(lambda: all(waits.count(number) > 1 for number in range(4)))
            (folder / "late").touch()
        finally:
            stale.release()
        list(ranks)
    assert sorted(path.name for path in folder.iterdir()) == [
        *(f"rank-{n}.log" for n in range(4)),
        str(stamp),
    ]


def test_the_wait_for_a_stale_attempt_is_bounded_and_a_stale_attempt_deletes_nothing(store):
    def lease_is_lost():
        raise nasq.NasqError("lost")

    folder = store.root / FIRST.folder
    hangs = claim(folder, Stamp(1, THEIRS), patience=0, confirm=lambda: None)
    claim(folder, Stamp(2, OURS), patience=0.1, confirm=lambda: None).release()
    hangs.release()
    with pytest.raises(nasq.NasqError, match="lost"):
        claim(folder, Stamp(1, THEIRS), patience=0, confirm=lease_is_lost)
    assert stamp_of(folder) == Stamp(2, OURS)


def test_in_s3_a_log_has_only_the_last_attempts_parts_and_a_stale_attempt_deletes_no_newer_object():
    old, new = Stamp(9, THEIRS), Stamp(10, OURS)
    parts = [LogPart(FIRST.log, start, 5, stamp) for start, stamp in ((0, None), (5, old), (10, new))]
    parts = [LogPart.named(part.key, 5) for part in (*parts, LogPart(SECOND.log, 15))]
    assert [part.start for part in current_parts(parts, None)] == [10, 15]
    assert current_parts(parts[1:2], OURS) == []
    keys = [
        FIRST.object_key(old, 1, "a"),
        f"{FIRST.folder}/rank-0/1-a",
        FIRST.object_key(Stamp(11, THEIRS), 1, "a"),
    ]
    assert [is_from_before(key, SECOND, new) for key in keys] == [True, True, False]


def test_links_in_a_store_of_the_first_release_are_followed_except_into_a_working_folder(store, tmp_path):
    folder = unmarked(store, SECOND)
    (tmp_path / WORKING_FOLDER).mkdir(parents=True)
    targets = {"elsewhere": tmp_path / "model", "working": tmp_path / WORKING_FOLDER / "model"}
    for name, file in (targets | {"renamed": folder / "checkpoints/best"}).items():
        file.write_text(name)
        (folder / "output" / name).symlink_to(str(file).replace("attempt-2", "attempt-1"))
    for one, other in ("ab", "ba"):
        (folder / "output" / one).mkdir()
        (folder / "output" / one / "other").symlink_to(f"../{other}")
    (folder / "output/a/file").write_text("a")
    assert downloaded(store, SECOND) == {
        "elsewhere": "elsewhere",
        "renamed": "renamed",
        "a/file": "a",
        "b/other/file": "a",
    }


@pytest.mark.parametrize("stray", [False, True])
def test_after_a_killed_worker_links_follow_the_trial_and_none_leads_to_a_working_folder(
    store, tmp_path, stray
):
    folder = started(store, FIRST, OURS)
    (tmp_path / WORKING_FOLDER).mkdir(parents=True)
    (tmp_path / WORKING_FOLDER / "weights").write_text("the next trial's")
    (folder / "checkpoints/last").symlink_to(tmp_path / WORKING_FOLDER / "weights")
    (folder / "checkpoints/epoch").write_text("ours")
    (folder / "output/best").symlink_to(folder / "checkpoints/epoch")
    (folder / "output/last").symlink_to("../checkpoints/last")
    assert downloaded(store, FIRST) == {"best": "ours"}
    folder = started(store, SECOND, OURS, stray=stray)
    assert (folder / "output/best").read_text() == "ours"
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["epoch"]


def test_what_the_attempt_wrote_is_copied_whatever_its_size_and_a_restart_gets_its_link_back(store, tmp_path):
    folder = started(store, FIRST, OURS)
    (tmp_path / "results").mkdir()
    (tmp_path / "results/model").write_text("large")
    (folder / "output").rmdir()
    (folder / "output").symlink_to(tmp_path / "results")

    def settle(started):
        rule = CopyRule(tmp_path / WORKING_FOLDER, started, bytes_left=1)
        return AttemptLinks(folder).settle(rule, only_workspace=False)

    assert "is not copied" in settle(time.time() + 60)[0]
    with pytest.raises(nasq.NasqError, match=r"is a link to .*results, which was not stored"):
        downloaded(store, FIRST)
    assert settle(time.time() - 60) == []
    (tmp_path / "results/model").write_text("changed")
    assert downloaded(store, FIRST) == {"model": "large"}
    assert (started(store, SECOND, OURS) / "output").readlink() == tmp_path / "results"


def test_a_trial_whose_files_cannot_be_deleted_holds_up_no_other(store, fleet, caplog):
    folder = started(store, FIRST, OURS)
    (store.root / "loop").symlink_to("loop")
    fleet.redis.zadd("nasq:discards:store", {"loop:1": 0, "job:1": 0})
    collector = ArtifactCollector(store, "store", fleet.ledger.worker)
    collector.delete_later([("loop", 1), ("job", 1)])
    collector.close()
    assert not (folder / "output").exists()
    assert fleet.redis.zrange("nasq:discards:store", 0, -1) == [b"loop:1"]
    assert "files of job loop, trial 1 stay for now" in caplog.text


def test_a_command_is_refused_for_its_length_with_the_cause():
    assert exceeded_limit(["echo", "a" * 100_000], {"A": "a" * 100_000}) is None
    assert exceeded_limit(["echo"], {"A": "é" * 5_000_000}).startswith("the variable A has 10,000,003 bytes")
    many = ["a" * 100_000] * (os.sysconf("SC_ARG_MAX") // 100_000 + 1)
    assert exceeded_limit(many, {}).startswith("the command and its variables have")


@pytest.mark.parametrize("earlier", ["has ended", "has a worker", "has a process"])
def test_a_restart_keeps_its_folders_path_unless_the_earlier_attempt_could_write_there(
    store, machine, earlier
):
    first = started(store, FIRST, OURS)
    (first / "output/model").write_text("ours")
    in_use = FileLock(first / str(stamp_of(first)))
    if earlier == "has a worker":
        in_use.acquire(shared=True)
    elif earlier == "has a process":
        machine.start("600", program=["sleep"], env={"NASQ_CHECKPOINT_DIR": str(first / "checkpoints")})
    assert (started(store, SECOND, OURS, stray=True) == first) == (earlier == "has ended")
    in_use.release()
    assert downloaded(store, SECOND) == {"model": "ours"}


def test_an_attempt_whose_worker_wakes_late_takes_no_files_from_a_later_one(store):
    first, third = started(store, FIRST, OURS), AttemptId("job", 1, 3)
    claim(store.root / third.folder, Stamp(3, OURS), patience=0, confirm=lambda: None).release()
    in_use = store.prepare(third, OURS, stray=True, parent=None)
    with pytest.raises(nasq.NasqError, match="a later attempt has the files"):
        started(store, SECOND, OURS)
    in_use.release()
    assert (first / "checkpoints").is_dir()


@pytest.mark.parametrize("size", [0, 1, 500_000])
def test_a_download_keeps_a_files_time_and_mode_and_gives_its_digest(store, tmp_path, size):
    file, content = started(store, FIRST, OURS) / "output" / "sub" / "model", os.urandom(size)
    file.parent.mkdir()
    file.write_bytes(content)
    file.chmod(0o475)
    os.utime(file, ns=(0, 10**18 + 1000))
    digests = store.download(OutputSource(FIRST, OURS, []), tmp_path / "out").digests
    assert digests == {"sub": "folder", "sub/model": hashlib.sha256(content).hexdigest()}
    copy = tmp_path / "out" / "sub" / "model"
    assert copy.read_bytes() == content
    assert (copy.stat().st_mode & 0o777, copy.stat().st_mtime_ns) == (0o675, 10**18 + 1000)
