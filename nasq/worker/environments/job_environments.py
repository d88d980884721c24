"""Keep the environments ready that a worker's jobs need.

The worker's main process builds them on threads, and names those that are ready in its heartbeat. Only then
does the scheduler send it their trials, so that a build holds no slot and no GPU, and uses no attempt.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from nasq._util.files import replacing
from nasq.errors import NasqError, UnreachableError
from nasq.launchers.registry import launchers
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.members import BuildFailure, Gpu, Member
from nasq.ledger.messages import ActiveJob
from nasq.ledger.queries import Queries
from nasq.scheduling.allocation import builders
from nasq.spec.resources import ResourceRequest
from nasq.spec.tools import ToolType
from nasq.spec.trial import TrialJobSpec
from nasq.worker.environments.cache import EnvironmentCache
from nasq.worker.environments.uv import BuildError
from nasq.worker.gpus.frameworks import check_frameworks
from nasq.worker.host.probe import Tool, Unserved, examine

log = logging.getLogger(__name__)

_TOOL = TypeAdapter(Tool)
_MOST_LEASES_BETWEEN_TRIES = 32


@dataclass
class _Environment:
    """What one worker knows of an environment that it builds, has built, or has failed to build."""

    tool: Tool | None = None
    failure: BuildFailure | None = None
    is_building: bool = False
    failures: int = 0
    retry_at: float = 0
    in_use: ExitStack = field(default_factory=ExitStack)


class JobEnvironments:
    """Builds the environments for the active jobs that a worker could serve.

    `tool` is for the worker's slots, which read a file in `folder`. All else runs in its main process.
    `on_change` is called when the worker's record must change.
    """

    def __init__(
        self,
        read: Queries,
        cache: EnvironmentCache,
        base_pythons: Mapping[ToolType, str],
        folder: Path,
        on_change: Callable[[], None],
    ) -> None:
        self._read, self._cache, self._base_pythons = read, cache, base_pythons
        self._folder, self._on_change = folder, on_change
        self._spec = lru_cache(maxsize=256)(lambda job, revision: read.spec(job))
        self._known: dict[str, _Environment] = {}

    def tool(self, request: ResourceRequest) -> Tool:
        """Return the interpreter of an environment that is ready, and what connects its ranks."""
        return _TOOL.validate_json((self._folder / f"{request.environment}.json").read_bytes())

    def described_in(self, worker: Member, driver_trouble: str | None) -> Member:
        """Return a worker's record, with the environments that are ready and those that have failed."""
        known = dict(self._known)
        ready = {name: tool for name, each in known.items() if (tool := each.tool)}
        fields: dict[str, Any] = {
            "environments": list(ready),
            "build_failures": {name: failure for name, each in known.items() if (failure := each.failure)},
            "transports": worker.transports
            | {n: tool.transport.kind for n, tool in ready.items() if tool.transport},
            "alone": worker.alone | {name: tool.alone for name, tool in ready.items() if tool.alone},
            "gpu_trouble": worker.gpu_trouble
            | (dict.fromkeys(ready, driver_trouble) if driver_trouble else {}),
        }
        return worker.model_copy(update=fields)

    def refresh(self, worker: Member) -> None:
        """Start the builds that are due, and release the environments that no job needs any more."""
        wanted = self._wanted(worker)
        for name in [
            name for name, each in self._known.items() if name not in wanted and not each.is_building
        ]:
            self._known.pop(name).in_use.close()
            self._on_change()
        for name, (job, stage) in wanted.items():
            known = self._known.setdefault(name, _Environment())
            if known.tool and not Path(known.tool.python).exists():  # someone has deleted it
                known.tool = None
                known.in_use.close()
            if known.failure and known.failure.jobs_until < job.started_at:
                known.failure, known.failures, known.retry_at = None, 0, 0
            if not known.tool and not known.is_building and time.monotonic() >= known.retry_at:
                known.is_building = True
                threading.Thread(target=self._build, args=(known, job, stage, worker), daemon=True).start()

    def _wanted(self, worker: Member) -> dict[str, tuple[ActiveJob, TrialJobSpec]]:
        """Return the newest job that needs each environment, with the stage's block."""
        wanted = {}
        for job in sorted(self._read.active(), key=lambda each: each.started_at):
            if job.has_requirements and job.fleet == worker.fleet:
                with suppress(NoSuchJob):
                    for stage in self._spec(job.job, job.revision).stages().values():
                        has_begun = (
                            stage.environment in self._known
                        )  # its trials may outlast a fault of a GPU
                        if stage.requirements_digest and (has_begun or builders(stage, [worker])):
                            wanted[stage.environment] = (job, stage)
        return wanted

    def _build(self, known: _Environment, job: ActiveJob, stage: TrialJobSpec, worker: Member) -> None:
        try:
            python = known.in_use.enter_context(
                self._cache.using(stage, self._base_pythons[stage.tool], lambda: self._code(job))
            )
            tool = _examined(python, stage, worker.gpus)
            self._folder.mkdir(exist_ok=True)
            with replacing(self._folder / f"{stage.environment}.json") as draft:
                draft.write_bytes(_TOOL.dump_json(tool))
            known.tool, known.failure = tool, None
        except (UnreachableError, NoSuchJob):
            pass  # the next refresh decides again
        except Exception as error:
            known.in_use.close()
            if not known.failure:
                trace = not isinstance(error, NasqError | OSError)
                log.warning(
                    "Cannot install %s of job %s: %s", stage.requirements, job.job, error, exc_info=trace
                )
            known.failure = BuildFailure(cause=str(error), jobs_until=job.started_at)
            known.failures += 1
            leases = min(2**known.failures, _MOST_LEASES_BETWEEN_TRIES)
            known.retry_at = time.monotonic() + leases * worker.lease_seconds
        finally:
            known.is_building = False
            self._on_change()

    def _code(self, job: ActiveJob) -> bytes:
        code = self._read.code(self._read.code_version(job.job).digest or "")
        if self._read.summary(job.job).revision != job.revision:  # then this code may have other requirements
            raise NoSuchJob(job.job)
        return code


def _examined(python: str, stage: TrialJobSpec, gpus: list[Gpu]) -> Tool:
    """Test a new environment as a worker tests its own tools. Raise BuildError if it cannot run the stage."""
    tool = examine(launchers()[stage.tool], python, "find")
    if isinstance(tool, Unserved):
        raise BuildError(
            f"the environment cannot run {stage.tool}: {tool.cause}; list it in {stage.requirements}"
        )
    working = [gpu for gpu in gpus if gpu.real and not gpu.trouble and stage.gpu_count]
    trouble, warnings = check_frameworks({stage.tool: tool}, working)
    if trouble:
        raise BuildError(trouble[stage.tool])
    return replace(tool, gpu_warning=warnings.get(stage.tool))
