"""Say so if the kernel has killed a trial for lack of main memory."""

import re
from contextlib import ExitStack

from nasq.model.progress import Outcome
from nasq.spec.memory import describe_memory
from nasq.worker.attempt.observers.base import Observed, Observer
from nasq.worker.attempt.outcome import outcomes
from nasq.worker.host.resources import memory_kills

_KILLED = re.compile(r"SIGKILL|status 137|\bKilled\b|signal 9\b|exit ?code:? -9")
"""How a SIGKILL shows: to the worker, through a shell, or in the error of a data loader or a launcher."""


class MemoryKills(Observer):
    """Compares the kernel's count of such kills before a trial and after its crash."""

    def __init__(self, attempt: Observed) -> None:
        self._attempt = attempt
        self._before = 0

    def before_launch(self, until_exit: ExitStack) -> None:
        self._before = memory_kills()

    def after_crash(self, failure: Outcome) -> Outcome:
        if memory_kills() == self._before or not _KILLED.search(failure.reason or ""):
            return failure
        booked = self._attempt.lease.resources.memory
        advice = "book what it needs with `memory`"
        if booked:
            advice = f"it has booked {describe_memory(booked)}"
        where = f"worker {self._attempt.context.member.name}"
        reason = f"the kernel killed it, since {where} ran out of main memory; {advice}: {failure.reason}"
        return outcomes.trial_error(reason, failure.at)
