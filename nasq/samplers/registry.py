"""Create the sampler for a job's `algorithm`."""

from pkgutil import resolve_name

from nasq.samplers.base import Sampler
from nasq.samplers.learned.sampler import LearnedSpaceSampler
from nasq.spec.job import Algorithm, NasJobSpec

# Imported on first use, so that only a job that needs NumPy and SciPy waits for them to load.
_SAMPLERS: dict[Algorithm, str] = {
    "bayes": "nasq.samplers.bayes.sampler:BayesSampler",
    "evolution": "nasq.samplers.evolution:EvolutionSampler",
    "reinforce": "nasq.samplers.reinforce:ReinforceSampler",
    "random": "nasq.samplers.random:RandomSampler",
    "grid": "nasq.samplers.grid:GridSampler",
}


def sampler_for(spec: NasJobSpec) -> Sampler:
    """Return a new sampler for a job."""
    if spec.learns_space and spec.algorithm != "grid":
        return LearnedSpaceSampler(spec, _for_known_space)
    return _for_known_space(spec)


def _for_known_space(spec: NasJobSpec) -> Sampler:
    # A space of one architecture has nothing to model.
    algorithm = "grid" if spec.space.count() == 1 else spec.algorithm
    sampler: Sampler = resolve_name(_SAMPLERS[algorithm])(spec)
    return sampler
