"""Decide whether a trial succeeds, fails or runs again, from the cause that ended its attempt."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from nasq.spec.resources import ResourceRequest

Cause = Literal[
    "succeeded",
    "pruned",
    "suspended",
    "cancelled",
    "trial_error",
    "timeout",
    "stalled",
    "worker_error",
    "infeasible",
    "diverged",
    "timed_beside_others",
    "out_of_memory",
    "preempted",
    "gpu_taken",
    "worker_stopped",
    "worker_unfit",
    "worker_broken",
    "worker_lost",
]
Retry = Literal["free", "charged"]
"""Whether running a trial again counts against `max_attempts`."""
NextState = Literal["queued", "succeeded", "infeasible", "failed"]


class Rule(NamedTuple):
    """What happens to a trial when an attempt ends for a given cause. `RULES` has one for each cause."""

    state: NextState
    """The trial's next state. A trial that is `queued` runs again."""
    charged: bool = False
    """Whether the attempt counts against `max_attempts`."""
    precedence: int = 0
    """With several replicas, the cause with the highest precedence decides. 0 does not stop the others."""


# Ranks fail when a peer goes away, often long before its lease shows why it went. So whatever happened to a
# worker takes precedence over what a trial's own code did.
RULES: dict[Cause, Rule] = {
    "succeeded": Rule("succeeded"),
    # These two follow an order from the ledger, which has already noted what becomes of the trial.
    "pruned": Rule("queued"),
    "cancelled": Rule("queued"),
    "trial_error": Rule("failed", precedence=1),
    "timeout": Rule("failed", precedence=1),
    "stalled": Rule("queued", charged=True, precedence=1),
    # The worker could not prepare the trial or store its files, and found nothing wrong with itself.
    "worker_error": Rule("failed", precedence=1),
    "infeasible": Rule("infeasible", precedence=2),
    # Its result is NaN or infinite. It is first run from its start on another worker, if there is one.
    "diverged": Rule("infeasible", precedence=2),
    # It runs again with its machine to itself; see timings.py.
    "timed_beside_others": Rule("queued", precedence=2),
    # When no larger GPU is left to try, the cause is `infeasible` instead.
    "out_of_memory": Rule("queued", precedence=2),
    "preempted": Rule("queued", precedence=3),
    # It waits for the stopping policy to continue it; see lua/lib/suspensions.lua.
    "suspended": Rule("queued", precedence=3),
    # A program outside nasq took the GPU's memory just before the trial could start.
    "gpu_taken": Rule("queued", precedence=3),
    "worker_stopped": Rule("queued", precedence=3),
    # The worker's interpreter, artifact store or GPUs do not work, whatever the trial.
    "worker_broken": Rule("queued", precedence=4),
    # The worker's disk is full, or it lost hold of the trial's processes. The trial may have caused that.
    "worker_unfit": Rule("queued", charged=True, precedence=4),
    "worker_lost": Rule("queued", charged=True, precedence=4),
}


class Escalation(NamedTuple):
    """What the next attempts of a trial get, after it has run out of GPU memory or must be timed alone."""

    resources: ResourceRequest
    needs_largest_gpu: bool = False
    charged: bool = False
    """Whether the attempt counts against `max_attempts`, because the trial gets no more than it had."""


@dataclass(frozen=True)
class NextStep:
    """What the ledger does with a trial whose attempt has ended."""

    state: NextState
    reason: str | None
    charged: bool
    precedence: int


def decide(
    cause: Cause, reason: str | None, charged: int, max_attempts: int, retry: Retry | None = None
) -> NextStep:
    """Decide a trial's next state, by `RULES`, after an attempt has ended for `cause`.

    `charged` is how many earlier attempts count against `max_attempts`. With `retry`, the trial runs again
    whatever the cause, as when its worker may be at fault.
    """
    rule = RULES[cause]
    if retry:
        rule = rule._replace(state="queued", charged=retry == "charged")
    if rule.charged and charged + 1 >= max_attempts:
        spent = f"no attempts left (max_attempts is {max_attempts}): {reason}"
        return NextStep("failed", spent, rule.charged, rule.precedence)
    return NextStep(rule.state, reason, rule.charged, rule.precedence)
