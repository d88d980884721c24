"""The commands that keep a job within its deadline and GPU hours: `lua/commands/budget.lua`."""

from nasq.ledger import encoding
from nasq.ledger.connection import Commands
from nasq.ledger.messages import BudgetFacts, Outbox
from nasq.policies.budget_facts import Plan


class BudgetOps(Commands):
    """Reads what the budget policy needs to know of a job, and carries out its plan."""

    def facts(self, job: str) -> BudgetFacts:
        return BudgetFacts.model_validate(self._run("budget.facts", job=job, grows=False))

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

    def expect_end(self, job: str, seconds: float | None) -> None:
        """Store that a running job is expected to end in `seconds`, or with None that this is not known."""
        self._run(
            "budget.expect_end",
            job=job,
            in_ms=None if seconds is None else encoding.milliseconds(seconds),
            grows=False,
        )
