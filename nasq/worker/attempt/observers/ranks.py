"""End one rank of a gang because of what has become of the others."""

from nasq.launchers.base import Launch, Request
from nasq.model.progress import Outcome
from nasq.worker.attempt.lease import LeaseRenewer
from nasq.worker.attempt.observers.base import Observer
from nasq.worker.attempt.outcome import outcomes
from nasq.worker.gang.setup import Peers


class OtherRanks(Observer):
    """Stops a rank that rank 0 no longer needs, or whose rendezvous program has ended."""

    def __init__(self, request: Request, launch: Launch, peers: Peers, renewer: LeaseRenewer) -> None:
        self._renewer, self._rendezvous = renewer, peers.rendezvous
        self._ends_by_itself = bool(launch.command) and not launch.follows
        self._is_mpi = bool(request.transport and request.transport.mpiexec)

    def on_tick(self) -> Outcome | None:
        if not self._ends_by_itself and self._renewer.status == "done":
            return outcomes.RANK_NOT_NEEDED
        if self._rendezvous and self._rendezvous.has_ended():
            return outcomes.rendezvous_ended(is_mpi=self._is_mpi)
        return None
