"""Read the results of earlier jobs, with which a new job's sampler starts."""

import logging

from nasq.errors import InputError
from nasq.ledger.commands.queries import Queries
from nasq.model.history import with_predicted_value
from nasq.model.records import TrialRecord
from nasq.samplers.base import Evaluation, History
from nasq.samplers.registry import sampler_for
from nasq.samplers.warm_start import transfer_results
from nasq.spec.job import NasJobSpec

log = logging.getLogger(__name__)


def earlier_results(spec: NasJobSpec, read: Queries) -> list[Evaluation]:
    """Read the results of the jobs in `spec.warm_start` that apply to this job's space and metric."""
    earlier: list[Evaluation] = []
    for job in dict.fromkeys(spec.warm_start):
        old, trials = read.spec(job), list(read.trials(job))
        ended = sorted((trial for trial in trials if trial.completion), key=lambda t: t.completion or 0)
        rejected = [
            t for t in trials if old.measures_first and (t.stage, t.state) == ("measure", "infeasible")
        ]
        of_measuring = transfer_results((_evaluation(trial, old) for trial in rejected), old, spec)
        kept = transfer_results((_evaluation(trial, old) for trial in ended), old, spec)
        if not kept and old.learns_space and old.metric.goal != spec.metric.goal:
            raise InputError(f"job {job} has the goal {old.metric.goal}, and this one {spec.metric.goal}")
        if not kept:
            raise InputError(
                f"none of the {len(ended)} ended search trials of job {job} "
                f"can be used; they failed, lie outside this space or have no value for {spec.metric.name!r}"
            )
        if len(kept) < len(ended):
            log.warning(
                f"The warm start uses {len(kept)} of job {job}'s {len(ended)} search trials; the others "
                f"failed, lie outside this space or have no value for {spec.metric.name!r}"
            )
        earlier += of_measuring + kept
    return earlier


def _evaluation(trial: TrialRecord, spec: NasJobSpec) -> Evaluation:
    metrics = trial.metrics
    if trial.is_stopped_by_model:
        metrics = with_predicted_value(metrics, spec.metric.name, trial.outlook)
    return Evaluation(trial.params, trial.state, metrics, True, trial.suggested)


def check_not_exhausted(spec: NasJobSpec, earlier: list[Evaluation]) -> None:
    """Raise InputError if the earlier results leave the sampler nothing to propose."""
    if not sampler_for(spec).propose(History(earlier), 1):
        raise InputError("every architecture of this space has been tried; widen the space")
