"""Reading the ledger: `lua/views.lua`."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import Any

from nasq.ledger.members import Fleet
from nasq.ledger.messages import JobRef
from nasq.ledger.records import JobSummary, RoundRecord, TrialRecord
from nasq.ledger.risks import risks
from nasq.ledger.script import Reply, Script
from nasq.spec.job import NasJobSpec

_PAGE = 500


class Reading:
    def __init__(self, script: Script) -> None:
        self._script = script

    def jobs(self) -> list[str]:
        """Oldest first."""
        return list(self._call("jobs").result["jobs"])

    def active(self) -> list[JobRef]:
        return [JobRef.model_validate(job) for job in self._call("active").result["jobs"]]

    def summary(self, job: str) -> JobSummary:
        return JobSummary._from_hash(self._call("summary", job=job).result)

    def spec(self, job: str) -> NasJobSpec:
        return NasJobSpec.model_validate(json.loads(self._call("spec", job=job).result["spec"]))

    def trial(self, job: str, trial: int) -> TrialRecord | None:
        return next(iter(self._trials("trials", job=job, first=trial, last=trial)), None)

    def trials(self, job: str) -> list[TrialRecord]:
        return [TrialRecord._from_hash(fields) for fields in self._pages("trials", job)]

    def unended(self, job: str, most: int) -> list[TrialRecord]:
        return self._trials("unended", job=job, most=most)

    def rounds(self, job: str) -> list[RoundRecord]:
        return [RoundRecord._from_hash(fields) for fields in self._pages("rounds", job)]

    def both_values(self, job: str) -> list[tuple[float, float]]:
        """The search value and the train value of each architecture that has both."""
        values = self._call("both_values", job=job).result["values"]
        return [(float(search), float(train)) for search, train in values]

    def steps(self, job: str, trial: int) -> dict[int, dict[str, float]]:
        steps: dict[int, dict[str, float]] = {}
        for field, value in dict(self._call("steps", job=job, trial=trial).result["steps"]).items():
            step, _, name = field.partition(" ")
            steps.setdefault(int(step), {})[name] = float(value)
        return dict(sorted(steps.items()))

    def log_tail(self, job: str, trial: int, attempt: int, rank: int) -> tuple[bytes, int]:
        """The last bytes of a log, and how long the whole is."""
        reply = self._call("log_tail", job=job, trial=trial, attempt=attempt, rank=rank)
        return reply.data, reply.result["log_end"]

    def code(self, digest: str) -> bytes:
        return self._call("code", slow=True, digest=digest).data

    def fleet(self, *, parked: bool = False) -> Fleet:
        return Fleet.model_validate(self._call("fleet", parked=parked).result)

    def depths(self, fleet: str | None) -> Counter[str]:
        """By queue, how many trials wait for a slot, in one fleet or in all."""
        depths: Counter[str] = Counter()
        for each in self._call("depths").result["depths"]:
            if fleet in (None, each["fleet"]):
                depths[each["queue"]] += each["count"]
        return depths

    def warnings(self) -> list[str]:
        """How this Redis could lose the ledger."""
        return risks(self._script.info(), self._script.address.shown)

    def _trials(self, op: str, **args: Any) -> list[TrialRecord]:
        return [TrialRecord._from_hash(fields) for fields in self._call(op, **args).result["trials"]]

    def _pages(self, op: str, job: str) -> Iterator[dict[str, Any]]:
        for first in count(1, _PAGE):
            page = self._call(op, job=job, first=first, last=first + _PAGE - 1).result[op]
            yield from page
            if len(page) < _PAGE:
                return

    def _call(self, op: str, **args: Any) -> Reply:
        return self._script.call(op, grows=False, **args)
