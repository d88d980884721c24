"""What a worker tells the ledger about an attempt."""

from typing import Any

from pydantic import SkipValidation

from nasq.model.base import FrozenModel
from nasq.policies.blame import Blame
from nasq.policies.pruning import RungReport
from nasq.policies.restarts import Restart
from nasq.policies.result import Result
from nasq.policies.retry import RULES, Cause, Escalation, NextState, Retry
from nasq.policies.thinned_curve import CurveReport


class GpuPeak(FrozenModel):
    """The most memory that a rank has held on one GPU, and that GPU's capacity, in bytes."""

    memory: int
    capacity: int


class Progress(FrozenModel):
    """What an attempt has reported since the ledger last heard from it."""

    result: SkipValidation[Result] | None = None
    value: float | None = None
    step: int | float | None = None
    """The value and the step of the job's metric in that result."""
    warnings: list[str] = []
    has_output: bool | None = None
    """Whether a train trial that has ended has left any file in its output folder."""
    attributes: dict[str, Any] = {}
    suggested: dict[str, Any] = {}
    steps: dict[tuple[int | float, str], float] = {}
    drops: int = 0
    """How often the attempt has removed points from its curves. `steps` then starts again with the others."""
    rungs: SkipValidation[RungReport] | None = None
    curve: SkipValidation[CurveReport] | None = None
    restart: SkipValidation[Restart] | None = None
    prune: str | None = None
    """Why the trial must stop early, if the pruning policy or the trial itself has found that it must."""
    log_tail: bytes = b""
    log_end: int | None = None
    log_base: int | None = None
    """If given, the ledger has the log up to this length, and `log_tail` is all that came after."""
    gpu_peak: GpuPeak | None = None
    trouble: str | None = None
    """What is delaying the attempt. None if that has not changed, and empty once nothing is."""
    stalled: bool = False
    """Whether that trouble is a long silence."""
    wrote_at: float | None = None
    """When the rank last printed or reported, by `time.monotonic`. None if that has not changed."""
    longest_silence: float | None = None
    """The most seconds for which it did neither."""
    manifest: str | None = None
    """The key of the rank's last S3 manifest. It is repeated with the result, so that Redis cannot get the
    result alone if it has come back from an older copy since the manifest was saved."""


class Silence(FrozenModel):
    """For how long no rank of a running trial has printed or reported, and what to compare that with."""

    seconds: float
    longest_of_peers: float | None = None
    """The longest silence of the stage's trials that have succeeded, or None if none has."""
    longest_of_search: float | None = None
    """For a train trial, the same of the search trials."""
    stalls: int = 0
    """How many of the trial's attempts have stalled."""


class Outcome(FrozenModel):
    """How an attempt, or one rank of it, ended. `policies/retry.py` says what follows from each cause."""

    cause: Cause
    reason: str | None = None
    score: float | None = None
    """The value of a success, negated where higher is better. A measure trial's is 0."""
    other_scores: tuple[float, ...] = ()
    """The same for each of the job's further objectives."""
    at: float | None = None
    """When the attempt or rank ended, by `time.monotonic`. It tells which rank failed first."""
    bars_worker: bool = False
    """Whether the worker is known to be at fault, though its heartbeat would still get it such trials."""
    would_harm_another_worker: bool = False
    """Whether the trial filled its log or its disk, so that it is not tried on another worker."""
    retry: Retry | None = None
    """Whether the trial runs again at the cost of an attempt or at none, whatever `blame` says."""
    blame: Blame | None = None
    """For a failure, whether it is held against the worker."""
    escalation: Escalation | None = None
    """For a trial that ran out of memory or must be timed alone, what its next attempts get."""

    @property
    def state(self) -> NextState:
        """The trial's next state, if it has attempts left."""
        return RULES[self.cause].state
