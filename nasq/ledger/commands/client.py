"""The commands that a client sends to the ledger: `lua/commands/client.lua` and `control.lua`."""

from collections.abc import Mapping, Sequence
from functools import partial

from nasq.job_code.bundle import Bundle
from nasq.ledger.commands import encoding
from nasq.ledger.commands.imported import ImportedTrial, encode_imported
from nasq.ledger.connection import Commands
from nasq.model.outbox import Outbox
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params, fingerprint

_IMPORTED_AT_ONCE = 100


class ClientOps(Commands):
    """Creates, changes and deletes jobs."""

    def create(
        self,
        job: str,
        fleet: str,
        spec: NasJobSpec,
        code: Bundle,
        first: list[Params],
        earlier: Sequence[object],
        secrets: Mapping[str, str] | None = None,
    ) -> Outbox:
        """Store a new job.

        `first` are architectures to try before the sampler's, and `earlier` the results of a warm start.
        If the job has a baseline, that is the first of `first`.
        """
        baseline = None
        if spec.baseline is not None:
            baseline = fingerprint(first[0])
        return self._run(
            "client.create",
            code.data,
            job=job,
            fleet=fleet,
            configuration=encoding.configuration(spec),
            code=encoding.code(code),
            first=list(map(encoding.architecture, first)),
            baseline=baseline,
            earlier=encoding.compact(earlier) if earlier else None,
            secrets=encoding.secrets(secrets),
            slow=True,
            is_new_work=True,
        ).outbox

    def import_trials(self, job: str, spec: NasJobSpec, trials: Sequence[ImportedTrial]) -> None:
        """Store a new job that has ended, with trials that have run outside nasq."""
        run = partial(
            self._run, job=job, configuration=encoding.configuration(spec), slow=True, is_new_work=True
        )
        for after in range(0, len(trials), _IMPORTED_AT_ONCE):
            page = trials[after : after + _IMPORTED_AT_ONCE]
            run("importing.add_trials", after=after, trials=[encode_imported(each, spec) for each in page])

    def enqueue(self, job: str, params: Params) -> tuple[int, Outbox]:
        """Add an architecture to try before those that the sampler proposes, and return its trial's id."""
        reply = self._run(
            "client.enqueue", job=job, architecture=encoding.architecture(params), is_new_work=True
        )
        return reply["trial"], reply.outbox

    def promote(
        self, job: str, trial: int, fleet: str, secrets: Mapping[str, str] | None = None
    ) -> tuple[int, Outbox]:
        """Create a train trial for a search trial's architecture, and return the train trial's id.

        If the job had nothing left to do, it moves to the workers of `fleet`.
        """
        reply = self._run(
            "client.promote",
            job=job,
            parent=trial,
            fleet=fleet,
            secrets=encoding.secrets(secrets),
            is_new_work=True,
        )
        return reply["trial"], reply.outbox

    def cancel(self, job: str, reason: str, *, workers_gone: bool = False) -> Outbox:
        """Cancel a job. With `workers_gone`, also release its leases, since no worker is left to do so."""
        return self._run(
            "client.cancel", job=job, reason=reason, workers_gone=workers_gone, grows=False, slow=True
        ).outbox

    def cancel_trial(self, job: str, trial: int, reason: str) -> Outbox:
        """Cancel one trial for good, and let the job go on."""
        return self._run("control.cancel_trial", job=job, trial=trial, reason=reason, grows=False).outbox

    def pause(self, job: str) -> Outbox:
        return self._run("control.pause", job=job, slow=True).outbox

    def unpause(self, job: str) -> Outbox:
        return self._run("control.unpause", job=job, slow=True, is_new_work=True).outbox

    def update(self, job: str, spec: NasJobSpec, revision: int, raised_budgets: list[str]) -> Outbox | None:
        """Give a running job a spec with other limits. Returns None if `revision` is out of date."""
        reply = self._run(
            "control.update",
            job=job,
            configuration=encoding.configuration(spec),
            revision=revision,
            raised_budgets=raised_budgets,
            slow=True,
            is_new_work=True,
        )
        if "stale" in reply:
            return None
        return reply.outbox

    def resume(
        self,
        job: str,
        fleet: str,
        spec: NasJobSpec | None,
        code: Bundle | None,
        retry_failed: bool,
        changed_stages: Sequence[str] = (),
        keep_checkpoints: bool = False,
        secrets: Mapping[str, str] | None = None,
    ) -> Outbox:
        """Restart an ended job on the workers of `fleet`, with a new spec or new code if they are given.

        Each of the `changed_stages` gets a new version.
        """
        configuration = None
        if spec:
            configuration = encoding.configuration(spec)
        archive, about_code = b"", None
        if code:
            archive, about_code = code.data, encoding.code(code)
        return self._run(
            "client.resume",
            archive,
            job=job,
            fleet=fleet,
            retry_failed=bool(retry_failed),  # in Lua, 0 is true
            configuration=configuration,
            code=about_code,
            changed_stages=list(changed_stages),
            keep_checkpoints=bool(keep_checkpoints),
            secrets=encoding.secrets(secrets),
            slow=True,
            is_new_work=True,
        ).outbox

    def can_delete(self, job: str) -> bool:
        """Return whether the last attempts of a job that has ended have stopped."""
        return "stopping" not in self._run("client.delete", job=job, dry=True, grows=False, slow=True)

    def delete(self, job: str, emptied_store: str | None) -> list[str] | None:
        """Delete a job that has ended. Returns None, and deletes nothing, while attempts still run.

        The caller has deleted the job's files from the artifact store whose id is `emptied_store`. Workers
        delete them from any other. Returns the name of a worker that has used each such store.
        """
        reply = self._run("client.delete", job=job, dry=False, store=emptied_store, grows=False, slow=True)
        if "stopping" in reply:
            return None
        return sorted(reply["workers"])
