"""The commands that a client sends to the ledger: `lua/commands/client.lua` and `control.lua`."""

from collections.abc import Sequence

from nasq.job_code.bundle import Bundle
from nasq.ledger import encoding, requests
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.imported import ImportedTrial, import_requests
from nasq.ledger.messages import Outbox
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params


class ClientOps:
    """Creates, changes and deletes jobs."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._run = connection.run

    def create(
        self,
        job: str,
        fleet: str,
        spec: NasJobSpec,
        code: Bundle,
        first: list[Params],
        proposals: list[Params],
        exhausted: bool,
        earlier: Sequence[object],
    ) -> Outbox:
        """Store a new job.

        `first` are architectures to try before the sampler's, and `proposals` are the sampler's first ones.
        `exhausted` says that the sampler has no more. `earlier` holds past results to warm-start the sampler.
        """
        request = requests.Create(
            job=job,
            fleet=fleet,
            configuration=encoding.configuration(spec),
            code=encoding.code(code),
            first=list(map(encoding.architecture, first)),
            batch=encoding.batch(proposals, 0, exhausted),
            earlier=encoding.compact(earlier) if earlier else None,
        )
        return self._run(request, code.data).outbox

    def import_trials(self, job: str, spec: NasJobSpec, trials: Sequence[ImportedTrial]) -> None:
        """Store a new job that has ended, with trials that have run outside nasq."""
        for request in import_requests(job, spec, trials):
            self._run(request)

    def enqueue(self, job: str, params: Params) -> tuple[int, Outbox]:
        """Add an architecture to try before those that the sampler proposes, and return its trial's id."""
        reply = self._run(requests.Enqueue(job=job, architecture=encoding.architecture(params)))
        return reply.result["trial"], reply.outbox

    def promote(self, job: str, trial: int, fleet: str) -> tuple[int, Outbox]:
        """Create a train trial for a search trial's architecture, and return the train trial's id.

        If the job had nothing left to do, it moves to the workers of `fleet`.
        """
        reply = self._run(requests.Promote(job=job, parent=trial, fleet=fleet))
        return reply.result["trial"], reply.outbox

    def cancel(self, job: str, reason: str, *, workers_gone: bool = False) -> Outbox:
        """Cancel a job. With `workers_gone`, also release its leases, since no worker is left to do so."""
        return self._run(requests.Cancel(job=job, reason=reason, workers_gone=workers_gone)).outbox

    def cancel_trial(self, job: str, trial: int, reason: str) -> Outbox:
        """Cancel one trial for good, and let the job go on."""
        return self._run(requests.CancelTrial(job=job, trial=trial, reason=reason)).outbox

    def pause(self, job: str) -> Outbox:
        return self._run(requests.Pause(job=job)).outbox

    def unpause(self, job: str) -> Outbox:
        return self._run(requests.Unpause(job=job)).outbox

    def update(self, job: str, spec: NasJobSpec, revision: int, raised_budgets: list[str]) -> Outbox | None:
        """Give a running job a spec with other limits. Returns None if `revision` is out of date."""
        request = requests.Update(
            job=job,
            configuration=encoding.configuration(spec),
            revision=revision,
            raised_budgets=raised_budgets,
        )
        reply = self._run(request)
        return None if "stale" in reply.result else reply.outbox

    def resume(
        self,
        job: str,
        fleet: str,
        spec: NasJobSpec | None,
        code: Bundle | None,
        retry_failed: bool,
        changed_stages: Sequence[str] = (),
        keep_checkpoints: bool = False,
    ) -> Outbox:
        """Restart an ended job on the workers of `fleet`, with a new spec or new code if they are given.

        Each of the `changed_stages` gets a new version.
        """
        request = requests.Resume(
            job=job,
            fleet=fleet,
            retry_failed=retry_failed,
            configuration=encoding.configuration(spec) if spec else None,
            code=encoding.code(code) if code else None,
            changed_stages=list(changed_stages),
            keep_checkpoints=keep_checkpoints,
        )
        return self._run(request, code.data if code else b"").outbox

    def can_delete(self, job: str) -> bool:
        """Return whether the last attempts of a job that has ended have stopped."""
        return "stopping" not in self._run(requests.Delete(job=job, dry=True, store=None)).result

    def delete(self, job: str, emptied_store: str | None) -> list[str] | None:
        """Delete a job that has ended. Returns None, and deletes nothing, while attempts still run.

        The caller has deleted the job's files from the artifact store whose id is `emptied_store`. Workers
        delete them from any other. Returns the name of a worker that has used each such store.
        """
        result = self._run(requests.Delete(job=job, dry=False, store=emptied_store)).result
        return None if "stopping" in result else sorted(result["workers"])
