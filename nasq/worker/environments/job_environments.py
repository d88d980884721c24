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
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from nasq._util.files import replacing
from nasq.errors import NasqError, UnreachableError
from nasq.job_code.bundle import Bundle
from nasq.job_code.requirements import read_requirements
from nasq.launchers.registry import launchers
from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.model.jobs import ActiveJob
from nasq.model.members import BuildFailure, Gpu, Member
from nasq.policies.packages import agreement, with_pins
from nasq.scheduling.allocation import builders
from nasq.spec.resources import ResourceRequest
from nasq.spec.tools import ToolType
from nasq.spec.trial import TrialJobSpec
from nasq.worker.environments.cache import EnvironmentCache
from nasq.worker.environments.uv import BuildError
from nasq.worker.gpus.frameworks import FrameworkReport, check_frameworks
from nasq.worker.host.probe import Tool, Unserved, examine

log = logging.getLogger(__name__)

_TOOL = TypeAdapter(Tool)
_MOST_LEASES_BETWEEN_TRIES = 32


@dataclass
class _Environment:
    """What one worker knows of an environment that it builds, has built, or has failed to build."""

    tool: Tool | None = None
    failure: BuildFailure | None = None
    is_tested: bool = False
    """Whether its frameworks have computed on the GPUs. While those are full, it is offered without that."""
    is_building: bool = False
    tries: int = 0
    retry_at: float = 0
    in_use: ExitStack = field(default_factory=ExitStack)

    def try_later(self, lease_seconds: float) -> None:
        self.tries += 1
        self.retry_at = time.monotonic() + min(2**self.tries, _MOST_LEASES_BETWEEN_TRIES) * lease_seconds


class _Wanted(NamedTuple):
    """A stage of an active job that needs an environment."""

    job: ActiveJob
    stage: str
    block: TrialJobSpec


class JobEnvironments:
    """Builds the environments for the active jobs that a worker could serve.

    `tool` is for the worker's slots, which read a file in `folder`. All else runs in its main process.
    `on_change` is called when the worker's record must change.
    """

    def __init__(
        self,
        ledger: Ledger,
        cache: EnvironmentCache,
        base_pythons: Mapping[ToolType, str],
        folder: Path,
        on_change: Callable[[], None],
    ) -> None:
        self._read, self._packages = ledger.read, ledger.packages
        self._cache, self._base_pythons = cache, base_pythons
        self._folder, self._on_change = folder, on_change
        self._spec = lru_cache(maxsize=256)(lambda job, revision: ledger.read.spec(job))
        self._known: dict[str, _Environment] = {}
        self._testing = threading.Lock()
        self._reports: dict[tuple[str, ...], FrameworkReport] = {}

    def tool(self, request: ResourceRequest) -> Tool:
        """Return the interpreter of an environment that is ready, and what connects its ranks."""
        return _TOOL.validate_json((self._folder / f"{request.environment}.json").read_bytes())

    def described_in(self, worker: Member, driver_trouble: str | None) -> Member:
        """Return a worker's record, with the environments that are ready and those that have failed."""
        ready, failures = {}, {}
        for name, each in dict(self._known).items():
            tool, failure = each.tool, each.failure  # read once, since a build's thread may change them
            if tool:
                ready[name] = tool
            if failure:
                failures[name] = failure
        transports = {name: tool.transport.kind for name, tool in ready.items() if tool.transport}
        gpu_trouble = dict(worker.gpu_trouble)
        if driver_trouble:
            gpu_trouble |= dict.fromkeys(ready, driver_trouble)
        fields: dict[str, Any] = {
            "environments": list(ready),
            "build_failures": failures,
            "transports": worker.transports | transports,
            "alone": worker.alone | {name: tool.alone for name, tool in ready.items() if tool.alone},
            "gpu_trouble": gpu_trouble,
        }
        return worker.model_copy(update=fields)

    def refresh(self, worker: Member) -> None:
        """Start the builds that are due, and release the environments that no job needs any more."""
        wanted = self._wanted(worker)
        unwanted = [name for name, each in self._known.items() if name not in wanted and not each.is_building]
        for name in unwanted:
            self._known.pop(name).in_use.close()
            self._on_change()
        for name, needed in wanted.items():
            known = self._known.setdefault(name, _Environment())
            if known.is_building:
                continue
            if known.tool and not Path(known.tool.python).exists():  # someone has deleted it
                known.tool, known.retry_at = None, 0
                known.in_use.close()
            if known.failure and known.failure.jobs_until < needed.job.started_at:
                known.failure, known.tries, known.retry_at = None, 0, 0
            if not (known.tool and known.is_tested) and time.monotonic() >= known.retry_at:
                known.is_building = True
                threading.Thread(target=self._prepare, args=(known, needed, worker), daemon=True).start()

    def _wanted(self, worker: Member) -> dict[str, _Wanted]:
        """Return the newest job that needs each environment."""
        wanted = {}
        for job in sorted(self._read.active(), key=lambda each: each.started_at):
            if job.has_requirements and job.fleet == worker.fleet:
                with suppress(NoSuchJob):
                    for stage, block in self._spec(job.job, job.revision).stages().items():
                        has_begun = block.environment in self._known  # its trials may outlast a GPU's fault
                        if block.requirements_digest and (has_begun or builders(block, [worker])):
                            wanted[block.environment] = _Wanted(job, stage, block)
        return wanted

    def _prepare(self, known: _Environment, wanted: _Wanted, worker: Member) -> None:
        """Build an environment, or repeat the test of one that is built, and note the outcome in `known`."""
        job, block = wanted.job, wanted.block
        try:
            if known.tool:
                tool, known.is_tested = self._test(known.tool.python, block, worker.gpus)
            else:
                tool, known.is_tested = self._build(known.in_use, wanted, worker.gpus)
            self._folder.mkdir(exist_ok=True)
            with replacing(self._folder / f"{block.environment}.json") as draft:
                draft.write_bytes(_TOOL.dump_json(tool))
            known.tool, known.failure = tool, None
            if not known.is_tested:
                known.try_later(worker.lease_seconds)
        except (UnreachableError, NoSuchJob):
            pass  # the next refresh decides again
        except Exception as error:
            if not known.failure:
                trace = not isinstance(error, NasqError | OSError)
                log.warning(
                    "Cannot install %s of job %s: %s", block.requirements, job.job, error, exc_info=trace
                )
            known.tool, known.failure = None, BuildFailure(cause=str(error), jobs_until=job.started_at)
            known.try_later(worker.lease_seconds)
        finally:
            known.is_building = False
            self._on_change()

    def _build(self, in_use: ExitStack, wanted: _Wanted, gpus: list[Gpu]) -> tuple[Tool, bool]:
        """Build an environment with the packages of the job's other machines, and return `_test`'s result.

        The first machine on which a build works sets them. One that was overtaken resolves again.
        """
        job, stage, block = wanted.job.job, wanted.stage, wanted.block
        code = self._code(wanted.job)
        requirements = read_requirements(code, str(block.requirements))
        while True:
            before = self._packages.read(job)
            agreed = agreement(before, requirements.digest, stage)
            with ExitStack() as attempt:
                using = self._cache.using(job, code, requirements, self._base_pythons[block.tool], agreed)
                built = attempt.enter_context(using)
                result = self._test(built.python, block, gpus)
                after = with_pins(before, requirements.digest, stage, built.pins)
                if after == before or self._packages.replace(job, before, after):
                    in_use.push(attempt.pop_all())
                    return result

    def _test(self, python: str, block: TrialJobSpec, gpus: list[Gpu]) -> tuple[Tool, bool]:
        """Test an environment as a worker tests its own tools, once for all the jobs that share it.

        Return how to run it, and whether the test is complete. Raise BuildError if it cannot run the stage.
        """
        working = [gpu for gpu in gpus if gpu.real and not gpu.trouble and block.gpu_count]
        tool = examine(launchers()[block.tool], python, "find")
        if isinstance(tool, Unserved):
            raise BuildError(
                f"the environment cannot run {block.tool}: {tool.cause}; list it in {block.requirements}"
            )
        if not working:
            return tool, True
        key = (python, block.tool, *(gpu.id for gpu in working))
        with self._testing:  # two tests at once could fill a GPU
            report = self._reports.get(key)
            if not report or report.trouble or not report.is_complete:
                latest = check_frameworks({block.tool: tool}, working, block.requirements)
                if not report or latest.is_complete or not report.trouble:  # a full GPU mends nothing
                    report = self._reports[key] = latest
        if report.trouble:
            raise BuildError(report.trouble[block.tool])
        return replace(tool, gpu_warning=report.warnings.get(block.tool)), report.is_complete

    def _code(self, job: ActiveJob) -> Bundle:
        digest = self._read.code_version(job.job).digest or ""
        code = Bundle(digest, self._read.code(digest))
        if self._read.summary(job.job).revision != job.revision:  # then this code may have other requirements
            raise NoSuchJob(job.job)
        return code
