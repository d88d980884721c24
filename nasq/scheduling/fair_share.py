"""The order in which waiting trials get slots, so that jobs share the workers fairly."""

from collections import Counter

from nasq.model.fleet import PendingTrial


def in_turn(pending: list[PendingTrial]) -> list[PendingTrial]:
    """Sort the trials that wait for GPUs or slots into the order in which they should start.

    The job's priority decides first, and then the stage's. Ties go to a trial that has run before, then to
    the job that holds fewer slots, then to the job that has gone longest without starting a trial. The slots
    that a job's earlier waiting trials ask for count as held already, so that the jobs take turns.
    """
    ahead: Counter[tuple[str, int, bool]] = Counter()

    def order(trial: PendingTrial) -> tuple[int, ...]:
        group = trial.job, trial.priority, trial.has_run
        slots = trial.slots_held + ahead[group]
        ahead[group] += trial.request.replicas
        return -trial.job_priority, trial.priority, not trial.has_run, slots, trial.last_start

    return sorted(pending, key=order)
