"""The calls of `today.py`, as the last release makes them."""

from types import SimpleNamespace

from nasq.ledger.ledger import Ledger
from nasq.placement.line import gpus_in_turn
from nasq.queue.dispatch import Dispatcher
from nasq.worker.holding import Holding, tail_kept
from timer import SteppedTimer

from nasq.ledger.members import Gpu, Member
from nasq.ledger.messages import Lease, NoRoom, Outcome, Progress
from nasq.queue.app import lists_of

__all__ = ["Calls", "Gpu", "Member", "lists_of", "progress_of"]

progress_of = Progress


class Calls:
    def __init__(self, url):
        self._ledger = Ledger(url)
        self._send = Dispatcher(self._ledger).send

    def heartbeat(self, worker):
        self._send(self._ledger.worker.beat(worker))

    def park(self, job, trial):
        self._ledger.worker.park(job, trial)

    def claim(self, worker, job, trial, token, output):
        ledger, gpus = self._ledger, None
        while True:
            answer, outbox = ledger.worker.claim(job, trial, 0, None, worker, token, gpus)
            self._send(outbox)
            if not isinstance(answer, NoRoom):
                break
            if (gpus := gpus_in_turn(job, trial, answer, worker, ledger.read.fleet(parked=True))) is None:
                self._send(ledger.worker.park(job, trial))
                return None
        if not isinstance(answer, Lease):
            return None
        held = Holding(SimpleNamespace(member=worker, ledger=ledger), answer)
        held.capture = output

        timer = SteppedTimer(held._seconds, held._renew)
        held.hurry = timer.tick_now

        def watch():
            held.pass_on_news()
            timer.step()
            assert held.verdict == "keep"

        def finish():
            outcome = Outcome(state="succeeded", score=-output.end(answer.params))
            self._send(
                ledger.worker.finish(answer, None, held.unsent(tail_kept(outcome)), outcome, worker.store)[1]
            )

        return watch, finish
