"""Prepare and test the environment of a job's stage: its image, its requirements, or both."""

import threading
from collections.abc import Callable, Mapping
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
from nasq.policies.packages import JobPins, agreement, image_pin, with_image, with_pins
from nasq.spec.trial import TrialJobSpec
from nasq.worker.assets.provider import Prepared, ShowProgress, Wanted
from nasq.worker.containers.container import Container
from nasq.worker.containers.image import ContainerError
from nasq.worker.containers.runtime import Runtime, is_unfailed
from nasq.worker.environments.cache import EnvironmentCache
from nasq.worker.environments.uv import BuildError
from nasq.worker.gpus.frameworks import FrameworkReport, check_frameworks
from nasq.worker.host.capabilities import Capabilities
from nasq.worker.host.probe import Tool, Unserved, examine, examine_image


class EnvironmentProvider:
    """The `Provider` of environments. `env` has the variables that trials inherit."""

    def __init__(self, ledger: Ledger, home: Path, env: Mapping[str, str], machine: Capabilities) -> None:
        self._read, self._packages = ledger.read, ledger.packages
        self._cache, self._base_pythons = EnvironmentCache(home, env), machine.base_pythons
        self._runtime = Runtime(machine.containers, home) if machine.containers else None
        self._testing = threading.Lock()
        self._reports: dict[tuple[str, ...], FrameworkReport] = {}

    def prepare(self, wanted: Wanted, worker: Member, in_use: ExitStack, show: ShowProgress) -> Prepared:
        """Prepare the image and the packages that the job's other machines have.

        The first machine on which they work sets them. One that was overtaken starts again.
        """
        job = wanted.job.job
        gpus = [gpu for gpu in worker.gpus if gpu.real and not gpu.trouble and wanted.block.gpu_count]
        while True:
            before = self._packages.read(job)
            with ExitStack() as attempt:
                try:
                    prepared, after = self._prepare_as_pinned(wanted, gpus, before, attempt, show)
                except ContainerError:
                    if self._runtime:  # an outage must not fail the job
                        self._runtime.raise_if_down()
                    raise
                if after == before or self._packages.replace(job, before, after):
                    in_use.push(attempt.pop_all())
                    return prepared

    def evict(self) -> None:
        self._cache.evict()
        if self._runtime:
            self._runtime.evict()

    def _prepare_as_pinned(
        self, wanted: Wanted, gpus: list[Gpu], pins: JobPins, in_use: ExitStack, show: ShowProgress
    ) -> tuple[Prepared, JobPins]:
        """Return a stage's environment, and the job's pins with what this machine has added to them."""
        job, stage, block = wanted.job.job, wanted.stage, wanted.block
        python, container = self._base_pythons.get(block.tool, ""), None
        checks: list[Callable[[], bool]] = []
        if block.image:
            if not self._runtime:
                raise BuildError("this worker has no --containers")
            devices = [gpu.device for gpu in gpus[:1]]
            container = self._runtime.prepare(block, image_pin(pins, block.image), devices, in_use, show)
            pins = with_image(pins, block.image, container.image.pin)
            checks.append(is_unfailed(container))
        if block.requirements:
            if block.image:
                show(f"{block.image}, installing {block.requirements}")
            code = self._code(wanted.job)
            requirements = read_requirements(code, block.requirements)
            agreed = agreement(pins, requirements.digest, stage)
            using = self._cache.using(job, code, requirements, container or python, block.python, agreed)
            built = in_use.enter_context(using)
            python, container = built.python, built.container
            pins = with_pins(pins, requirements.digest, stage, built.pins)
            checks.append(built.is_intact)
        tool, is_tested = self._test(python, container, block, gpus)
        return Prepared(tool, lambda: all(check() for check in checks), is_tested), pins

    def _test(
        self, python: str, container: Container | None, block: TrialJobSpec, working: list[Gpu]
    ) -> tuple[Tool, bool]:
        """Test an environment as a worker tests its own tools, once for all the jobs that share it.

        Return how to run it, and whether the test is complete. Raise BuildError if it cannot run the stage.
        """
        if container:
            tool = examine_image(launchers()[block.tool], container)
        else:
            tool = examine(launchers()[block.tool], python, "find")
        if isinstance(tool, Unserved):
            advice = f"list it in {block.requirements}" if block.requirements else "add it to the image"
            raise BuildError(f"the environment cannot run {block.tool}: {tool.cause}; {advice}")
        if not working or (container and not container.python):
            return tool, True
        image = container.image.handle if container else ""
        key = (image, tool.trials_python, block.tool, *(gpu.id for gpu in working))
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
