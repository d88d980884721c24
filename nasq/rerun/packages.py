"""Give a trial that runs again in the foreground the packages that its job has had."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nasq.client.job import Job, connection_of
from nasq.job_code.bundle import Bundle
from nasq.job_code.requirements import read_requirements
from nasq.policies.packages import agreement
from nasq.spec.trial import TrialJobSpec
from nasq.worker.environments.cache import EnvironmentCache

log = logging.getLogger(__name__)


@contextmanager
def jobs_python(
    job: Job, stage: str, block: TrialJobSpec, code: bytes, cache: EnvironmentCache, base_python: str
) -> Iterator[str]:
    """Yield the interpreter for a stage's requirements, which are in `code`.

    Nothing is recorded of a rerun. So a laptop that cannot have one of the job's versions takes another.
    """
    bundle = Bundle("", code)
    requirements = read_requirements(bundle, str(block.requirements))
    agreed = agreement(connection_of(job).ledger.packages.read(job.id), requirements.digest, stage)
    with cache.using(
        job.id, bundle, requirements, base_python, block.python, replace(agreed, required={})
    ) as built:
        for name, pin in (agreed.pins or {}).items():
            if built.pins.get(name, pin) != pin:
                log.warning(
                    "Warning: the trial had %s %s, and runs here with %s", name, pin, built.pins[name]
                )
        yield built.python
