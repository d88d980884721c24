"""Decide whether a trial succeeds, fails or runs again, from the cause that ended its attempt."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from nasq.spec.resources import ResourceRequest

Cause = Literal[
    "succeeded",
    "pruned",
    "cancelled",
    "trial_error",
    "timeout",
    "worker_error",
    "infeasible",
    "worker_stopped",
    "worker_unfit",
    "worker_lost",
]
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
    # The worker could not start the trial, or could not store its files.
    "worker_error": Rule("failed", precedence=1),
    "infeasible": Rule("infeasible", precedence=2),
    "worker_stopped": Rule("queued", precedence=3),
    # The worker's disk is full, its GPUs have failed, or it lost hold of the trial's processes.
    "worker_unfit": Rule("queued", charged=True, precedence=4),
    "worker_lost": Rule("queued", charged=True, precedence=4),
}


@dataclass(frozen=True)
class Decision:
    """What the ledger does with a trial whose attempt has ended."""

    state: NextState
    reason: str | None
    charged: bool
    precedence: int
    resources: ResourceRequest | None = None
    """What the next attempts ask for, if that changes."""


def decide(cause: Cause, reason: str | None, charged: int, max_attempts: int) -> Decision:
    """Decide a trial's next state, by `RULES`, after an attempt has ended for `cause`.

    `charged` is how many earlier attempts count against `max_attempts`.
    """
    rule = RULES[cause]
    if rule.charged and charged + 1 >= max_attempts:
        spent = f"no attempts left (max_attempts is {max_attempts}): {reason}"
        return Decision("failed", spent, rule.charged, rule.precedence)
    return Decision(rule.state, reason, rule.charged, rule.precedence)
