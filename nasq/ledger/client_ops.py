"""The transitions that a client makes: `lua/producer.lua`."""

import json
from collections.abc import Sequence

from nasq.artifacts.bundle import Bundle
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.encoding import architecture, batch, configuration
from nasq.ledger.messages import Outbox
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params


class ClientOps:
    def __init__(self, script: LedgerConnection) -> None:
        self._call = script.call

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
        return self._call(
            "create",
            code.data,
            slow=True,
            job=job,
            fleet=fleet,
            code=code.digest,
            first=list(map(architecture, first)),
            earlier=json.dumps(earlier, separators=(",", ":")) if earlier else None,
            **batch(proposals, 0, exhausted),
            **configuration(spec),
        ).outbox

    def enqueue(self, job: str, params: Params) -> tuple[int, Outbox]:
        reply = self._call("enqueue", b"", grows=True, slow=False, job=job, **architecture(params))
        return reply.result["trial"], reply.outbox

    def promote(self, job: str, trial: int, fleet: str) -> tuple[int, Outbox]:
        """The train trial's id. A job at rest moves to `fleet`."""
        reply = self._call("promote", job=job, trial=trial, fleet=fleet)
        return reply.result["trial"], reply.outbox

    def cancel(self, job: str, reason: str, *, workers_gone: bool = False) -> Outbox:
        return self._call(
            "cancel", grows=False, slow=True, job=job, reason=reason, workers_gone=workers_gone
        ).outbox

    def resume(
        self, job: str, fleet: str, spec: NasJobSpec | None, code: Bundle | None, retry_failed: bool
    ) -> Outbox:
        return self._call(
            "resume",
            code.data if code else b"",
            slow=True,
            job=job,
            fleet=fleet,
            code=code.digest if code else None,
            retry_failed=retry_failed,
            **(configuration(spec) if spec else {}),
        ).outbox

    def delete(self, job: str, *, dry: bool = False) -> bool:
        """False while the processes of cancelled trials are still stopping."""
        return "stopping" not in self._call("delete", grows=False, slow=True, job=job, dry=dry).result
