"""Build and test the environment of a job's stage, with the packages that its other machines have."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from nasq.job_code.bundle import Bundle
from nasq.job_code.requirements import read_requirements
from nasq.launchers.registry import launchers
from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.model.jobs import ActiveJob
from nasq.model.members import Gpu, Member
from nasq.policies.packages import agreement, with_pins
from nasq.spec.trial import TrialJobSpec
from nasq.worker.assets.provider import Prepared, ShowProgress, Wanted
from nasq.worker.environments.cache import EnvironmentCache
from nasq.worker.environments.uv import BuildError
from nasq.worker.gpus.frameworks import FrameworkReport, check_frameworks
from nasq.worker.host.capabilities import Capabilities
from nasq.worker.host.probe import Tool, Unserved, examine


class EnvironmentProvider:
    """The `Provider` of environments. `env` has the variables that trials inherit."""

    def __init__(self, ledger: Ledger, home: Path, env: Mapping[str, str], machine: Capabilities) -> None:
        self._read, self._packages = ledger.read, ledger.packages
        self._cache, self._base_pythons = EnvironmentCache(home, env), machine.base_pythons
        self._testing = threading.Lock()
        self._reports: dict[tuple[str, ...], FrameworkReport] = {}

    def prepare(self, wanted: Wanted, worker: Member, in_use: ExitStack, show: ShowProgress) -> Prepared:
        """Build an environment with the packages of the job's other machines.

        The first machine on which a build works sets them. One that was overtaken resolves again.
        """
        job, stage, block = wanted.job.job, wanted.stage, wanted.block
        code = self._code(wanted.job)
        requirements = read_requirements(code, str(block.requirements))
        while True:
            before = self._packages.read(job)
            agreed = agreement(before, requirements.digest, stage)
            with ExitStack() as attempt:
                using = self._cache.using(
                    job, code, requirements, self._base_pythons[block.tool], block.python, agreed
                )
                built = attempt.enter_context(using)
                tool, is_tested = self._test(built.python, block, worker.gpus)
                after = with_pins(before, requirements.digest, stage, built.pins)
                if after == before or self._packages.replace(job, before, after):
                    in_use.push(attempt.pop_all())
                    return Prepared(tool, Path(tool.python).exists, is_tested)

    def evict(self) -> None:
        self._cache.evict()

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
