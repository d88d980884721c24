"""The commands that keep a job within its deadline and GPU hours: `lua/commands/budget.lua`."""

from dataclasses import dataclass
from functools import cache

from pydantic import TypeAdapter

from nasq.ledger.commands import encoding
from nasq.ledger.connection import Commands
from nasq.model.base import Items, Table
from nasq.model.outbox import Outbox
from nasq.policies.blame import WorkerTally
from nasq.policies.budget_facts import Facts, Leader, Plan
from nasq.policies.promotion import Completion


@dataclass(frozen=True, kw_only=True)
class BudgetFacts(Facts):
    """The facts that the ledger has of a job, and those from which the planner works out the others."""

    revision: int
    """A number that changes with the job's spec."""
    started_at: int
    """When the job was started or last resumed, in milliseconds."""
    is_running: bool
    is_paused: bool
    has_spared: bool
    """Whether the job has failed, and left some train trials to finish."""
    blamed: Table[Items[WorkerTally]]
    """By stage, the tallies of the workers that are blamed for its failures."""
    gpus_held: float
    """How many GPUs its running trials have booked."""
    candidates: list[Completion]
    """The search trials from which the top is chosen."""
    leaders: list[Leader]
    """More about the same trials."""


@cache
def _adapter() -> TypeAdapter[BudgetFacts]:
    return TypeAdapter(BudgetFacts)


class BudgetOps(Commands):
    """Reads what the budget policy needs to know of a job, and carries out its plan."""

    def facts(self, job: str) -> BudgetFacts:
        found = self._run("budget.facts", job=job, grows=False)
        empty_lists: dict[str, object] = {name: [] for name in found if found[name] == {}}  # see `Items`
        return _adapter().validate_python(found | empty_lists)

    def apply(self, job: str, plan: Plan, facts: BudgetFacts) -> Outbox:
        """Carry out a plan that was made from `facts`, unless the job has been resumed or updated since."""
        return self._run(
            "budget.apply",
            job=job,
            started_at=facts.started_at,
            revision=facts.revision,
            limit_reached=plan.limit_reached,
            stop_sampling=plan.stop_sampling,
            restart_sampling=plan.restart_sampling,
            keep_open=plan.keep_open,
            supersede=encoding.unwanted(plan.supersede),
            cancel=encoding.unwanted(plan.cancel),
            train_now=plan.train_now,
            grows=False,
            slow=True,
        ).outbox

    def limit_search(self, job: str, seconds: float, facts: BudgetFacts) -> None:
        """Store for the stopping policy that the job's search has `seconds` left, as found from `facts`."""
        in_ms = encoding.milliseconds(seconds)
        self._run("budget.limit_search", job=job, revision=facts.revision, in_ms=in_ms, grows=False)

    def expect_end(self, job: str, seconds: float | None) -> None:
        """Store that a running job is expected to end in `seconds`, or with None that this is not known."""
        in_ms = None
        if seconds is not None:
            in_ms = encoding.milliseconds(seconds)
        self._run("budget.expect_end", job=job, in_ms=in_ms, grows=False)
