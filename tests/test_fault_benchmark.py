"""The fault benchmark in its short form, and that its checker can fail."""

import copy
import json
import subprocess
import sys

import pytest

from benchmarks.faults.checker import violations
from benchmarks.faults.kinds import OF_A_WORKER, OF_THE_FLEET
from tests.harness import ROOT, installed

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    installed("weed")
    if subprocess.run(["sh", "-c", "unshare --net ip link"], capture_output=True).returncode:
        pytest.skip("network namespaces need root and iproute2")
    folder = tmp_path_factory.mktemp("faults") / "run"
    options = ["--faults=1", "--trials=1", "--budget=100", "--together=0.6", f"--keep={folder}"]
    run = subprocess.run([sys.executable, "-m", "benchmarks.faults", *options], cwd=ROOT, capture_output=True)
    assert (folder / "evidence.json").exists(), run.stderr.decode()
    return json.loads((folder / "evidence.json").read_text())


def untimed(evidence):
    return [each for each in violations(evidence) if not each.startswith("slow: ")]


@pytest.mark.timeout(600)
def test_every_kind_of_fault_leaves_the_guarantees_whole(evidence):
    assert {fault["kind"] for fault in evidence["faults"]} == {k.__name__ for k in OF_A_WORKER + OF_THE_FLEET}
    assert untimed(evidence) == []


def bump(counts):
    counts[next(name for name, count in counts.items() if count)] += 1


@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        (lambda e: e["jobs"][0].update(state="running"), "stuck"),
        (lambda e: e["jobs"][0]["search_trials"].pop(0), "lost or repeated"),
        (lambda e: bump(e["history"]["counted"]), "not counted once"),
        (lambda e: bump(e["history"]["closed"]), "not closed once"),
        (lambda e: e["jobs"][0]["rounds"][0]["top"].reverse(), "not the right ones"),
        (lambda e: e["history"]["most_training"].update({e["jobs"][0]["id"]: 4}), "more than N"),
        (lambda e: e["jobs"][0]["train_trials"][0].update(state="cancelled"), "without cause"),
        (lambda e: e["strays"].append("sleep"), "orphan"),
        (lambda e: e["faults"].clear(), "restarted on a healthy worker"),
        (lambda e: e["journal"].clear(), "its last attempt did not give"),
        (lambda e: e["models"].clear(), "lacks its last attempt's model"),
    ],
)
def test_the_checker_notices(evidence, spoil, found):
    spoil(spoilt := copy.deepcopy(evidence))
    assert any(found in violation for violation in untimed(spoilt))
