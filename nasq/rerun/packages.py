"""Give a trial that runs again in the foreground the image and the packages that its job has had."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from nasq.client.job import Job, connection_of
from nasq.errors import InputError
from nasq.job_code.bundle import Bundle
from nasq.job_code.requirements import read_requirements
from nasq.policies.packages import agreement, image_pin
from nasq.spec.trial import TrialJobSpec
from nasq.worker.containers.choice import Containers
from nasq.worker.containers.container import Container
from nasq.worker.containers.runtime import Runtime
from nasq.worker.environments.cache import Built, EnvironmentCache

log = logging.getLogger(__name__)


@contextmanager
def jobs_image(job: Job, block: TrialJobSpec, containers: Containers | None) -> Iterator[Container]:
    """Yield a container of the image that the job has recorded for a stage."""
    if not containers:
        raise InputError(f"the trial runs in the image {block.image}; add --containers with a runtime")
    log.warning("Using the image %s, which is pulled if needed", block.image)
    connection = connection_of(job)
    pin = image_pin(connection.ledger.packages.read(job.id), str(block.image))
    with closing(Runtime(containers, connection.settings.home)) as runtime, ExitStack() as in_use:
        yield runtime.prepare(block, pin, [], in_use, lambda progress: None)


@contextmanager
def jobs_environment(
    job: Job, stage: str, block: TrialJobSpec, code: bytes, cache: EnvironmentCache, base: str | Container
) -> Iterator[Built]:
    """Yield the environment for a stage's requirements, which are in `code`.

    Nothing is recorded of a rerun. So a laptop that cannot have one of the job's versions takes another.
    """
    bundle = Bundle("", code)
    requirements = read_requirements(bundle, str(block.requirements))
    agreed = agreement(connection_of(job).ledger.packages.read(job.id), requirements.digest, stage)
    with cache.using(job.id, bundle, requirements, base, block.python, replace(agreed, required={})) as built:
        for name, pin in (agreed.pins or {}).items():
            if built.pins.get(name, pin) != pin:
                log.warning(
                    "Warning: the trial had %s %s, and runs here with %s", name, pin, built.pins[name]
                )
        yield built
