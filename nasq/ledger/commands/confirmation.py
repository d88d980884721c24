"""The commands that confirm a job's finalists with more seeds: `lua/commands/confirmation.lua`."""

import json
from collections.abc import Mapping
from statistics import stdev
from typing import Any, NamedTuple

from nasq.ledger.commands import encoding
from nasq.ledger.connection import Commands
from nasq.model.outbox import Outbox
from nasq.model.records import Finalist, JobSummary, Verdict
from nasq.policies import finalists as policy
from nasq.policies.finalists import Trained, Training
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import scores_of


class Contest(NamedTuple):
    """What a job's finalists are chosen and ranked from."""

    trained: list[Trained]
    """The finalists if they are chosen, and otherwise every trained architecture."""
    is_chosen: bool
    earlier: list[int]
    """The search trials of the finalists that were last stored."""
    seeds: int | None
    """How many train trials each finalist is to have, while a confirmation is under way."""
    stamp: str | None

    def finalists(self, spec: NasJobSpec) -> list[Trained]:
        """Return the finalists, the best first."""
        if self.is_chosen or not spec.train:
            return policy.ranked(self.trained)
        return policy.choose(self.trained, spec.train.max_parallel_trial_count, self.earlier)


class ConfirmationOps(Commands):
    """Begins a confirmation, carries out the decisions of `policies/finalists.py`, and reads the result."""

    def begin(self, job: str, seeds: int, fleet: str, secrets: Mapping[str, str] | None = None) -> Outbox:
        """Confirm a job that has ended. If it had nothing left to do, it moves to the workers of `fleet`."""
        return self._run(
            "confirmation.begin",
            job=job,
            seeds=seeds,
            fleet=fleet,
            secrets=encoding.secrets(secrets),
            is_new_work=True,
        ).outbox

    def read(self, job: str, spec: NasJobSpec) -> Contest:
        found = self._run("confirmation.read", job=job, grows=False, slow=True)
        trained = [_trained(each, spec) for each in found["trained"]]
        seeds = int(found["seeds"]) if "seeds" in found else None
        return Contest(trained, found["is_chosen"], list(found["earlier"]), seeds, found.get("stamp"))

    def finalists(self, summary: JobSummary, spec: NasJobSpec) -> list[Finalist]:
        """Return the stored finalists. Those of a job that has ended without any are chosen now."""
        if summary.finalists or summary.state in ("running", "paused") or not spec.train:
            return summary.finalists
        return [_record(each, spec) for each in self.read(summary.id, spec).finalists(spec)]

    def decide(self, job: str, spec: NasJobSpec) -> Outbox:
        """Rank the finalists, give the verdict so far, and create the next repeats."""
        contest = self.read(job, spec)
        if contest.seeds is None or not spec.train:
            return Outbox()
        finalists = contest.finalists(spec)
        parallel = spec.train.max_parallel_trial_count + (spec.baseline is not None)
        # A finalist that is behind by the metric may be on the front for another objective.
        repeats = policy.next_repeats(finalists, contest.seeds, parallel, may_drop=not spec.objectives)
        return self._run(
            "confirmation.decide",
            job=job,
            stamp=contest.stamp,
            finalists=encoding.compact([dict(_record(each, spec)) for each in finalists]),
            verdict=_verdict(finalists),
            winner=finalists[0].best.trial,
            repeats=[each._asdict() for each in repeats],
        ).outbox


def _trained(fields: dict[str, Any], spec: NasJobSpec) -> Trained:
    trainings = []
    for training in fields["trainings"]:
        if "metrics" in training:
            training["scores"] = scores_of(spec.all_objectives, json.loads(training.pop("metrics")))
        trainings.append(Training(**training))
    return Trained(search_trial=fields["search_trial"], baseline=fields["baseline"], trainings=trainings)


def _record(finalist: Trained, spec: NasJobSpec) -> Finalist:
    scores = list(finalist.scores.values())
    stderr = None
    if len(scores) > 1:
        stderr = stdev(scores) / len(scores) ** 0.5
    return Finalist(
        search_trial=finalist.search_trial,
        baseline=finalist.baseline,
        trials=sorted(each.trial for each in finalist.succeeded),
        mean=spec.metric.score(finalist.means[0]),  # negating again gives the value
        stderr=stderr,
        unsuccessful=finalist.unsuccessful,
    )


def _verdict(finalists: list[Trained]) -> str | None:
    comparison = policy.compare(finalists)
    if comparison is None:
        return None
    winner, against, lead = comparison
    verdict = Verdict(
        winner=winner.search_trial, against=against.search_trial, clear=lead.low > 0, **lead._asdict()
    )
    return verdict.model_dump_json()
