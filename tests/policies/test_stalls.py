"""How long a silent trial with no `stall_timeout` may run, at the default lease."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nasq.model.progress import Silence
from nasq.policies.stalls import Baseline, is_hopeless, restarted_after
from nasq.worker.attempt.capture.capture import Capture
from nasq.worker.attempt.observers.silence import SilenceTracker
from tests.harness import until
from tests.support.reports import reader

MINUTE, HOUR = 60, 3600


def limits(baseline):
    """The silences after which a trial that always hangs is stopped, until it fails."""
    found = [restarted_after(baseline, 30)]
    while not is_hopeless(found[-1], len(found) - 1, 30):
        found.append(restarted_after(replace(baseline, stalls=len(found)), 30))
    return found


@pytest.mark.parametrize(
    ("baseline", "hours"),
    [
        (Baseline(longest_of_peers=2), [0.25, 1, 4, 16]),
        (Baseline(longest_of_peers=20 * MINUTE), [5, 20]),
        (Baseline(longest_of_peers=2, own_longest=20 * MINUTE), [5, 20]),
        (Baseline(longest_of_peers=2 * HOUR), [30, 120]),
        (Baseline(), [3, 12]),
        (Baseline(own_longest=5, longest_of_search=9 * MINUTE), [15, 60]),
        (Baseline(own_longest=4 * MINUTE, has_steps=True, longest_of_search=9 * MINUTE), [1, 4, 16]),
        (Baseline(longest_of_peers=2, unsaved=2 * HOUR), [2, 2, 4, 16]),
    ],
)
def test_each_restart_allows_more_until_a_trial_that_always_hangs_fails(baseline, hours):
    assert limits(baseline) == [each * HOUR for each in hours]


@pytest.mark.parametrize("peers", [0.1, MINUTE, HOUR, 24 * HOUR])
def test_a_trial_that_is_ten_times_as_silent_as_its_peers_is_not_even_restarted(peers):
    assert restarted_after(Baseline(longest_of_peers=peers), 30) > 10 * peers


def tracker(folder, lease_seconds):
    capture = Capture(reader("score"), folder / "log", folder / "metrics")
    files = SimpleNamespace(checkpoints=folder, output=folder)
    return SilenceTracker(SimpleNamespace(rank=0, gang=None), capture, lambda: files, None, lease_seconds)


def outcome_of(silence, stalls, is_waiting=False):
    silence.note(is_waiting=is_waiting)
    known = Silence(seconds=0, longest_of_peers=0, stalls=stalls)
    silence.check(lambda _: known, rank_0_has_succeeded=False)
    return silence.outcome


@pytest.mark.parametrize(("stalls", "state"), [(0, "queued"), (3, "failed")])
def test_the_worker_fails_a_trial_only_after_its_last_allowance(tmp_path, stalls, state):
    silence = tracker(tmp_path, 1e-4)
    with silence:
        assert until(lambda: outcome_of(silence, stalls)).state == state


def test_a_trainer_that_waits_for_its_measure_trial_is_not_restarted(tmp_path):
    silence, ends = tracker(tmp_path, 0.03), time.monotonic() + 1.2
    with silence:
        until(lambda: outcome_of(silence, 0, is_waiting=True) or time.monotonic() > ends)
        assert silence.outcome is None
        assert until(lambda: outcome_of(silence, 0)).cause == "stalled"
