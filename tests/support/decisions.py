"""Report curves as a worker does, and give the ledger decisions that a test chooses."""

from nasq.coordinator import stopping
from nasq.model.history import HistoryCursor
from nasq.model.progress import Outcome, Progress
from nasq.model.stopping import SearchOrders
from nasq.policies.result import Result
from nasq.policies.stopping.facts import Decisions, Outlook
from nasq.policies.thinned_curve import CurveReport
from tests.harness import job_spec
from tests.support.stepper import claim, finish

SUSPENDED = Outcome(cause="suspended")
OUTLOOK = Outlook(value=0.81, low=0.78, high=0.84, final_step=9, remaining_seconds=50)


def modelled(*arguments, max_step=9, **options):
    """A `job_spec` that stops trials by a model, and has the default `keep_files`."""
    spec = job_spec(*arguments, **{"keep": None, **options})
    spec.search.early_stopping = {"max_step": max_step}
    return spec


def reach(fleet, lease, *values, has_checkpoint=True):
    """Report a curve from step 1, whose steps took a second each, as due. Returns the renewal."""
    curve = CurveReport(tuple(enumerate(values, 1)), len(values), has_checkpoint, is_due=True)
    result = Result(lease.metrics | {"score": values[-1]})
    progress = Progress(curve=curve, result=result, value=values[-1], step=len(values))
    return fleet.ledger.worker.renew(lease, progress, 99)


class Reading:
    """What a coordinator has read of a search at one moment. It may decide on that later, or twice."""

    def __init__(self, fleet, job):
        self._fleet, self._job, self._spec = fleet, job, job.spec
        self.page = fleet.ledger.coordinator.history(job.id, HistoryCursor())
        search = self.page.search
        self.facts = search and stopping.facts_of(search, self.page.remaining, self._spec, 0)

    def decide(self, suspend=(), stop=(), next=()):
        """Judge each running trial that has a curve. Returns the outbox, which is not applied."""
        begun = [trial for trial in self.facts.unfinished if trial.curve.points]
        judged = {trial.id: trial.curve.points[-1][0] for trial in begun if trial.state == "running"}
        outlooks = {trial.id: OUTLOOK for trial in begun}
        decisions = Decisions(judged=judged, suspend=suspend, stop=stop, outlooks=outlooks)
        search = self.page.search
        orders = SearchOrders(trials=stopping.orders_of(decisions, search, self._spec, True), next=list(next))
        return self._fleet.ledger.coordinator.decide(self._job.id, orders, self.page, search)


def due(fleet, job, trial, **options):
    """Claim a trial, and take it to step 2. Returns its lease."""
    lease = claim(fleet, job, trial)
    reach(fleet, lease, 0.1, 0.2, **options)
    return lease


def suspend(fleet, job, trial, next=()):
    lease = due(fleet, job, trial)
    Reading(fleet, job).decide(suspend=[trial], next=next)
    finish(fleet, lease, SUSPENDED)
