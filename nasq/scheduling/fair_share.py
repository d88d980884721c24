"""The order in which waiting trials get slots, which shares a fleet between its jobs."""

from collections import Counter

from nasq.ledger.messages import PendingTrial, Turn


def rival_ahead(own: Turn, rivals: list[Turn]) -> Turn | None:
    """Return the other job's trial that should get a free slot in place of `own`, or None."""
    best = min(rivals, key=_order, default=None)
    return best if best and _order(best) < _order(own) else None


def in_turn(pending: list[PendingTrial]) -> list[PendingTrial]:
    """Sort the pending queue. Each trial counts the slots of its job's trials ahead of it as held."""
    ahead: Counter[tuple[str, int, bool]] = Counter()

    def order(trial: PendingTrial) -> tuple[int, bool, int, int]:
        group = trial.job, trial.priority, trial.has_run
        ahead[group] += trial.request.replicas
        return _order(trial, ahead[group] - trial.request.replicas)

    return sorted(pending, key=order)


def _order(turn: Turn, slots_ahead: int = 0) -> tuple[int, bool, int, int]:
    """By priority; then a trial that has run before; then the job with fewer slots; then the longer wait."""
    return turn.priority, not turn.has_run, turn.slots_held + slots_ahead, turn.last_start
