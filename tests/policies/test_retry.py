"""Whether a trial runs again."""

from typing import get_args

import pytest

from nasq.policies.retry import RULES, Cause, decide


def test_every_cause_has_a_retry_rule():
    assert set(RULES) == set(get_args(Cause))


@pytest.mark.parametrize(
    ("cause", "charged", "state", "reason"),
    [
        ("trial_error", 0, "failed", "why"),
        ("timeout", 0, "failed", "why"),
        ("infeasible", 0, "infeasible", "why"),
        ("worker_stopped", 2, "queued", "why"),
        ("worker_lost", 1, "queued", "why"),
        ("worker_lost", 2, "failed", "no attempts left (max_attempts is 3): why"),
        ("worker_unfit", 2, "failed", "no attempts left (max_attempts is 3): why"),
    ],
)
def test_what_is_retried_with_three_attempts(cause, charged, state, reason):
    decision = decide(cause, "why", charged, max_attempts=3)
    assert (decision.state, decision.reason) == (state, reason)
