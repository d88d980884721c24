"""Turn a job into its pilot."""

import time
from datetime import datetime

from nasq.errors import InputError
from nasq.runtime.suggestions import REPEAT
from nasq.samplers.base import History
from nasq.samplers.registry import sampler_for
from nasq.spec.job import NasJobSpec, Pilot
from nasq.spec.values import Params

REPEATS = 3
"""How many more times the first architecture is trained, with other seeds."""


def pilot_of(spec: NasJobSpec, architectures: int) -> NasJobSpec:
    """Return a job that runs both of this job's stages to their end, on a few architectures."""
    if not spec.train:
        raise InputError(
            "train: is missing; a pilot compares the search stage's scores with the train stage's"
        )
    spec.check_deadline()
    left: float | None
    if isinstance(spec.deadline, datetime):
        left = spec.deadline.timestamp() - time.time()
    else:
        left = spec.deadline
    count = min(architectures, spec.space_size or architectures)
    fields, total = spec.model_dump(), count + REPEATS
    fields["search"] |= {"max_trial_count": total, "max_failed_trial_count": None, "early_stopping": None}
    fields["train"] |= {"frequency": total, "max_parallel_trial_count": total, "skip_superseded": False}
    fields["train"]["seeds"] = 1
    fields["baseline"] = None
    pilot = Pilot(
        architectures=count,
        max_trial_count=spec.search.max_trial_count,
        seconds=left,
        max_gpu_hours=spec.max_gpu_hours,
        trained=spec.train.max_parallel_trial_count,
    )
    unlimited: dict[str, object] = {
        "deadline": None,
        "max_gpu_hours": None,
        "timeout": None,
        "warm_start": [],
    }
    own = {"name": f"{spec.name[:194]}-pilot", "algorithm": "random", "pilot": pilot}
    return NasJobSpec.checked(fields | unlimited | own)


def pilot_architectures(spec: NasJobSpec, pilot: Pilot) -> list[Params]:
    """Return architectures that are spread over the space, and then the repeats of the first."""
    # Drawn evenly. Architectures that are chosen to be far apart are easier to rank, and overstate tau.
    spread = sampler_for(spec).propose(History(), pilot.architectures)
    return [*spread, *(spread[0] | {REPEAT: number} for number in range(1, REPEATS + 1))]
