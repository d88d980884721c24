"""The order in which waiting trials get slots, so that jobs share the workers fairly."""

from collections import Counter

from nasq.ledger.messages import PendingTrial, Turn

_Key = tuple[tuple[int, int], bool, int, int]


def rival_ahead(own: Turn, rivals: list[Turn]) -> Turn | None:
    """Return the trial among `rivals`, which are from other jobs, that should get a free slot before `own`.

    Returns None if `own` goes first.
    """
    best = min(rivals, key=_order, default=None)
    return best if best and _order(best) < _order(own) else None


def in_turn(pending: list[PendingTrial]) -> list[PendingTrial]:
    """Sort the trials that wait for GPUs or slots into the order in which they should start.

    Jobs that hold fewer slots go first. The slots that a job's earlier waiting trials ask for count as held
    already, so that the jobs take turns.
    """
    ahead: Counter[tuple[str, int, bool]] = Counter()

    def order(trial: PendingTrial) -> _Key:
        group = trial.job, trial.priority, trial.has_run
        ahead[group] += trial.request.replicas
        return _order(trial, ahead[group] - trial.request.replicas)

    return sorted(pending, key=order)


def rank(turn: Turn) -> tuple[int, int]:
    """Return the priorities of a trial's job and of its stage, as a key by which the lowest starts first."""
    return -turn.job_priority, turn.priority


def _order(turn: Turn, slots_ahead: int = 0) -> _Key:
    """Return the sort key of a waiting trial. The lowest key starts first.

    Priority decides first. Ties go to a trial that has run before, then to the job that holds fewer slots
    (counting `slots_ahead`), then to the job that has gone longest without starting a trial.
    """
    return rank(turn), not turn.has_run, turn.slots_held + slots_ahead, turn.last_start
