"""Copying the folders of a trial that is still writing, and merging what its ranks saved."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

import nasq
from nasq.artifacts.s3.manifest import Entry, Manifest, flattened, merged
from nasq.artifacts.s3.snapshot import scan, snapshot
from tests.harness import until

HALF_WRITES = """
import sys
files = [open(path, "a" if path.endswith(".csv") else "w") for path in sys.argv[1:]]
for file in files:
    print("half", end="", file=file, flush=True)
print(flush=True)
sys.stdin.read()
"""

KEEPS_WRITING = """
import itertools, os, sys, time
os.chdir(sys.argv[1])
for step in itertools.count(1):
    with open(f"weights-{step}", "w") as file:
        file.write(f"{step:09}" * 20_000)
    with open("latest.new", "w") as file:
        file.write(f"weights-{step}")
    os.replace("latest.new", "latest")
    if step > 1:
        os.remove(f"weights-{step - 1}")
    time.sleep(0.05)
"""


@pytest.fixture
def root(tmp_path):
    for name in ("checkpoints", "output", "staging"):
        (tmp_path / name).mkdir()
    return tmp_path


@contextmanager
def child(program, *arguments):
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def taken(root, known):
    nodes, copies = snapshot(root, known, root / "staging")
    return nodes, {path.partition("/")[2]: copy.read_text() for path, copy in copies.items()}


def test_a_file_that_is_being_written_counts_as_it_was_before(root):
    old, new = root / "checkpoints" / "old", root / "checkpoints" / "new"
    old.write_text("whole")
    known, copies = taken(root, {})
    assert copies == {"old": "whole"}
    with child(HALF_WRITES, old, new) as writer:
        writer.stdout.readline()
        assert taken(root, known) == (known, {})
        for path in (old, new):
            os.utime(path, (0, 0))  # as if they had lain still for long
        assert taken(root, known)[1] == {"new": "half"}
    assert taken(root, known)[1] == {"old": "half", "new": "half"}


def test_a_file_that_stays_open_for_appending_is_taken_once_it_lies_still(root):
    (history := root / "output" / "history.csv").write_text("restored ")
    known, _ = taken(root, {})
    with child(HALF_WRITES, history) as writer:
        writer.stdout.readline()
        os.utime(history, (0, 0))
        assert taken(root, known)[1] == {"history.csv": "restored half"}


def test_a_download_follows_links_into_the_checkpoints_and_never_in_a_circle():
    weights, folder = Entry("file", "weights"), Entry("folder")
    entries = {
        "checkpoints/weights": weights,
        "checkpoints/best": folder,
        "checkpoints/best/model": Entry("link", "../weights"),
        "checkpoints/best/again": Entry("link", "."),
        "checkpoints/best/data": Entry("link", "/usr"),
        "output/best": Entry("link", "../checkpoints/best"),
    }
    assert flattened(entries, "output") == {
        "best": folder,
        "best/model": weights,
        "best/data": Entry("link", "/usr"),
    }


def test_a_snapshot_of_a_busy_folder_holds_together(root):
    seen = set()
    with child(KEEPS_WRITING, root / "checkpoints"):

        def enough():
            if "latest" in (copies := taken(root, {})[1]):
                step = int(copies["latest"].partition("-")[2])
                assert copies[copies["latest"]] == f"{step:09}" * 20_000
                seen.add(step)
            return len(seen) >= 15

        until(enough)


def test_links_in_checkpoints_stay_links_and_lose_the_attempts_path(root):
    (root / "checkpoints" / "epoch-3").mkdir()
    (root / "checkpoints" / "latest").symlink_to(root / "checkpoints" / "epoch-3")
    (root / "checkpoints" / "data").symlink_to("/usr")
    (root / "checkpoints" / "loop").symlink_to("loop")
    links = {path: node.link for path, node in scan(root).items() if node.kind == "link"}
    assert links == {"checkpoints/latest": "epoch-3", "checkpoints/data": "/usr", "checkpoints/loop": "loop"}


def test_merging_drops_what_any_rank_removed_and_prefers_the_lowest_rank():
    old, zero, one = (Entry("file", name) for name in ("old", "zero", "one"))
    start = dict.fromkeys(["output/kept", "output/removed", "output/changed"], old)
    first = Manifest(start, {"output/both": zero, "output/link": Entry("link", "/etc")})
    second = Manifest(
        {"output/kept": old}, dict.fromkeys(["output/both", "output/changed", "output/link/x"], one)
    )
    assert merged([Manifest.decode(each.encode(), "it") for each in (first, second)]) == {
        "output/kept": old,
        "output/both": zero,
        "output/changed": one,
        "output/link": Entry("link", "/etc"),
    }


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"format": 2}, "has format 2, and this nasq reads up to 1; upgrade nasq"),
        ([], "is damaged"),
        *(
            ({"format": 1, "inherited": {}, "own": {path: {"kind": "folder"}}}, "not a path inside")
            for path in ("output/../../x", "/output/x", "output//x", "elsewhere/x")
        ),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(manifest, message):
    with pytest.raises(nasq.NasqError, match=message):
        Manifest.decode(json.dumps(manifest).encode(), "it")
