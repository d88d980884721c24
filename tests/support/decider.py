"""Decide in place of the stopping policy, through the ledger's own command. No coordinator must run."""

import json

import nasq
from nasq.model.history import HistoryCursor
from nasq.model.stopping import SearchOrders, TrialOrder
from tests.harness import until


class Decider:
    """Submits a job that stops trials by a model, and starts the architectures `first`."""

    def __init__(self, fleet, spec, first=({"x": 0},), max_step=None):
        self._fleet = fleet
        spec.search.early_stopping = {"max_step": max_step}
        self.job = nasq.Client.submit(fleet.client, spec)
        self.start(*first)

    def field(self, name, trial=None):
        """A field of the job or of a trial, read as JSON."""
        key = f"nasq:job:{self.job.id}" + (f":trial:{trial}" if trial else "")
        return json.loads(self._fleet.redis.hget(key, name) or "null")

    def due(self, step, trial=1):
        until(lambda: self.field("due_step", trial) == step, pause=0.005)

    def has_checkpoint(self, step, trial=1):
        self.due(step, trial)
        until(lambda: self.field("has_checkpoint", trial))

    def start(self, *next):
        """Give the next free slots to these suspended trials and architectures."""
        self._decide([], next)

    def judge(self, step, trial=1, **order):
        """Wait until a trial is due, and let it go on, unless `order` has `suspend` or `stop`."""
        self.due(step, trial)
        attempts = self.field("attempts", trial)
        self._decide([TrialOrder(trial=trial, state="running", attempts=attempts, judged_step=step, **order)])

    def suspend(self, step, trial=1):
        self.has_checkpoint(step, trial)
        self.judge(step, trial, suspend="suspended by the test")
        self.suspended(trial)

    def suspended(self, trial=1):
        until(lambda: self.job.trial(trial).state != "running")
        assert self.job.trial(trial).gate == "suspended", self.job.logs(trial)

    def ended(self, trial=1):
        until(lambda: self.job.trial(trial).state not in ("queued", "running"), 120)
        return self.job.trial(trial)

    def _decide(self, orders, next=()):
        ledger, job = self._fleet.ledger.coordinator, self.job.id
        self._fleet.redis.hincrby(f"nasq:job:{job}", "changes")  # or the ledger may want no decision
        page = ledger.history(job, HistoryCursor())
        decision = SearchOrders(trials=orders, next=list(next))
        self._fleet.connection.send(ledger.decide(job, decision, page, page.search))
