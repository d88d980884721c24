"""Prepare the assets of the active jobs, and advertise those that are ready.

The scheduler sends a trial only to a worker that has its assets. So preparing them holds no slot and no GPU,
and uses no attempt.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from nasq._util.files import replacing
from nasq.errors import NasqError, UnreachableError
from nasq.ledger.commands.queries import Queries
from nasq.ledger.connection import NoSuchJob
from nasq.model.members import Member, Preparation
from nasq.scheduling.allocation import builders
from nasq.spec.resources import AssetKind
from nasq.worker.assets.provider import Prepared, Provider, Wanted
from nasq.worker.attempt.capture.masking import Masker
from nasq.worker.host.probe import Tool

log = logging.getLogger(__name__)

_VALUE: TypeAdapter[Tool | str] = TypeAdapter(Tool | str)
_MOST_LEASES_BETWEEN_TRIES = 32


class NotReady(NasqError):
    """An asset was withdrawn after a trial had been sent to its worker."""


class _Unwanted(Exception):
    """Ends the preparation of an asset that no job needs any more."""


@dataclass
class _Asset:
    """What one worker knows of an asset that it prepares, has prepared, or has failed to prepare."""

    status: Preparation
    """What the fleet is told while the asset is not ready."""
    prepared: Prepared | None = None
    is_wanted: bool = True
    is_preparing: bool = False
    tries: int = 0
    retry_at: float = 0
    in_use: ExitStack = field(default_factory=ExitStack)

    def tell(self, **changes: object) -> None:
        self.status = self.status.model_copy(update=changes)

    def try_later(self, lease_seconds: float) -> None:
        self.tries += 1
        self.retry_at = time.monotonic() + min(2**self.tries, _MOST_LEASES_BETWEEN_TRIES) * lease_seconds


class JobAssets:
    """Prepares the assets of the active jobs that a worker could serve.

    `value`, `ready_since` and `report_damage` are for the worker's slots, which go by a file in `folder`.
    All else runs in its main process. `on_change` is called when the worker's record must change.
    """

    def __init__(
        self,
        read: Queries,
        providers: Mapping[AssetKind, Provider],
        folder: Path,
        on_change: Callable[[], None],
    ) -> None:
        self._read, self._providers = read, providers
        self._folder, self._on_change = folder, on_change
        self._spec = lru_cache(maxsize=256)(lambda job, revision: read.spec(job))
        self._known: dict[str, _Asset] = {}

    def value(self, name: str) -> Tool | str:
        """Return the `Prepared.value` of an asset that is ready."""
        try:
            return _VALUE.validate_json(self._file(name).read_bytes())
        except FileNotFoundError:
            raise NotReady("the job's environment or data was damaged, and is being prepared again") from None

    def ready_since(self, name: str) -> int | None:
        """Return when an asset was last prepared, in nanoseconds, or None if it is not ready."""
        with suppress(FileNotFoundError):
            return self._file(name).stat().st_mtime_ns
        return None

    def report_damage(self, name: str) -> None:
        """Start no more trials with an asset, and have it prepared again."""
        self._file(name).unlink(missing_ok=True)

    def described_in(self, worker: Member, driver_trouble: str | None) -> Member:
        """Return a worker's record, with the assets that are ready and the status of the others."""
        ready, unready = {}, {}
        for name, each in dict(self._known).items():
            prepared = each.prepared  # read once, since another thread may change it
            if prepared:
                ready[name] = prepared.value
            else:
                unready[name] = each.status
        tools = {name: value for name, value in ready.items() if isinstance(value, Tool)}
        transports = {name: tool.transport.kind for name, tool in tools.items() if tool.transport}
        gpu_trouble = dict(worker.gpu_trouble)
        if driver_trouble:
            gpu_trouble |= dict.fromkeys(tools, driver_trouble)
        fields: dict[str, Any] = {
            "assets": list(ready),
            "preparing": unready,
            "transports": worker.transports | transports,
            "alone": worker.alone | {name: tool.alone for name, tool in tools.items() if tool.alone},
            "gpu_trouble": gpu_trouble,
        }
        return worker.model_copy(update=fields)

    def refresh(self, worker: Member) -> None:
        """Start the preparations that are due, and release the assets that no job needs any more."""
        all_wanted = self._wanted(worker)
        for name, known in dict(self._known).items():
            known.is_wanted = name in all_wanted
            if not known.is_wanted and not known.is_preparing:
                self._withdraw(name, self._known.pop(name))
        for name, wanted in all_wanted.items():
            known = self._known.setdefault(name, _Asset(Preparation(kind=wanted.asset.kind)))
            if known.is_preparing:
                continue
            if known.prepared and not (self.ready_since(name) and known.prepared.is_intact()):
                log.warning(
                    "This machine's copy of job %s's %s is damaged", wanted.job.job, wanted.asset.kind
                )
                self._withdraw(name, known)
                known.retry_at = 0
            if known.status.failure and known.status.jobs_until < wanted.job.started_at:
                known.tell(failure=None)
                known.tries, known.retry_at = 0, 0
            if not (known.prepared and known.prepared.is_complete) and time.monotonic() >= known.retry_at:
                known.is_preparing = True
                threading.Thread(target=self._prepare, args=(known, wanted, worker), daemon=True).start()

    def evict(self) -> None:
        for provider in dict.fromkeys(self._providers.values()):
            provider.evict()

    def _file(self, name: str) -> Path:
        return self._folder / f"{name}.json"

    def _withdraw(self, name: str, known: _Asset) -> None:
        known.prepared = None
        self._file(name).unlink(missing_ok=True)
        known.in_use.close()
        self._on_change()

    def _wanted(self, worker: Member) -> dict[str, Wanted]:
        """Return the newest job that needs each asset."""
        wanted = {}
        for job in sorted(self._read.active(worker.fleet), key=lambda each: each.started_at):
            if job.has_assets:
                with suppress(NoSuchJob):
                    spec = self._spec(job.job, job.revision)
                    for stage, block in spec.stages().items():
                        could_serve = builders(block, [worker])
                        for asset in block.assets:
                            # One that it has begun stays, since its trials may outlast a GPU's fault.
                            if could_serve or asset.name in self._known:
                                wanted[asset.name] = Wanted(asset, job, stage, spec)
        return wanted

    def _prepare(self, known: _Asset, wanted: Wanted, worker: Member) -> None:
        """Prepare an asset, and note the outcome in `known`."""
        asset, job, masker = wanted.asset, wanted.job, Masker()
        try:
            if wanted.spec.secrets:  # a build's output may show them, if the worker has them too
                masker = Masker(self._read.secrets(job.job).values())
            with ExitStack() as in_use:
                prepared = self._providers[asset.kind].prepare(wanted, worker, in_use, partial(_show, known))
                self._folder.mkdir(exist_ok=True)
                with replacing(self._file(asset.name)) as draft:
                    draft.write_bytes(_VALUE.dump_json(prepared.value))
                known.in_use.close()
                known.in_use = in_use.pop_all()
            known.prepared = prepared
            known.tell(progress=None, failure=None)
            if not prepared.is_complete:
                known.try_later(worker.lease_seconds)
        except (NoSuchJob, _Unwanted):
            pass  # the next refresh decides again
        except UnreachableError as error:
            known.tell(progress=str(error))
        except Exception as error:
            cause = masker.line(str(error))
            if not known.status.failure:
                trace = not isinstance(error, NasqError | OSError)
                log.warning(
                    "Cannot %s job %s's %s: %s", asset.verb, job.job, asset.kind, cause, exc_info=trace
                )
            known.prepared = None
            known.tell(progress=None, failure=cause, jobs_until=job.started_at)
            known.try_later(worker.lease_seconds)
        finally:
            known.is_preparing = False
            self._on_change()


def _show(known: _Asset, progress: str) -> None:
    if not known.is_wanted:
        raise _Unwanted
    known.tell(progress=progress)
