"""Reading the ledger: `lua/views.lua`."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from nasq.ledger.connection import LedgerConnection, Reply
from nasq.ledger.members import FleetSnapshot
from nasq.ledger.messages import JobRef
from nasq.ledger.records import JobSummary, RoundRecord, TrialRecord, TrialState
from nasq.ledger.redis_checks import risks
from nasq.spec.job import NasJobSpec, Stage

_PAGE = 500


class Queries:
    def __init__(self, script: LedgerConnection) -> None:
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
        return next(self.trials(job, after=trial - 1, page=1), None)

    def trials(
        self, job: str, state: TrialState | None = None, after: int = 0, page: int = _PAGE
    ) -> Iterator[TrialRecord]:
        """By id. Each page is read when it is reached."""
        return map(
            TrialRecord._from_hash, self._pages("trials", after, min(page, _PAGE), job=job, state=state)
        )

    def chosen(self, job: str, ids: list[int]) -> Iterator[TrialRecord]:
        for first in range(0, len(ids), _PAGE):
            found = self._call("chosen", job=job, ids=ids[first : first + _PAGE]).result["trials"]
            yield from map(TrialRecord._from_hash, found)

    def leaders(self, job: str, stage: Stage, most: int) -> list[TrialRecord]:
        """Best first."""
        found = self._call("leaders", job=job, stage=stage, most=most).result["trials"]
        return list(map(TrialRecord._from_hash, found))

    def rounds(self, job: str, after: int = 0) -> list[RoundRecord]:
        """Those after a number, or below 0 the last so many."""
        return list(map(RoundRecord._from_hash, self._pages("rounds", after, _PAGE, job=job)))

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

    def fleet(self, *, parked: bool = False) -> FleetSnapshot:
        return FleetSnapshot.model_validate(self._call("fleet", parked=parked).result)

    def depths(self, fleet: str | None) -> Counter[str]:
        """By queue, how many trials wait for a slot, in one fleet or in all."""
        depths: Counter[str] = Counter()
        for each in self._call("depths").result["depths"]:
            if fleet in (None, each["fleet"]):
                depths[each["queue"]] += each["count"]
        return depths

    def server_run(self) -> str:
        """It changes when Redis restarts, after which the ledger may be an older one, as from a backup."""
        return str(self._script.info()["run_id"])

    def warnings(self) -> list[str]:
        """How this Redis could lose the ledger."""
        return risks(self._script.info(), self._script.address.shown)

    def _pages(self, op: str, after: int, size: int, **args: Any) -> Iterator[dict[str, Any]]:
        while True:
            page = self._call(op, after=after, most=size, **args).result[op]
            yield from page
            if len(page) < size:
                return
            after = page[-1]["id"]

    def _call(self, op: str, **args: Any) -> Reply:
        return self._script.call(op, grows=False, **args)
