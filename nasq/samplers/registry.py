"""The sampler for each algorithm."""

from pkgutil import resolve_name

from nasq.samplers.base import Sampler
from nasq.spec.job import Algorithm, NasJobSpec

# By name, so that only a job that needs NumPy and SciPy waits for them to load.
_SAMPLERS: dict[Algorithm, str] = {
    "bayes": "nasq.samplers.bayes.sampler:BayesSampler",
    "evolution": "nasq.samplers.evolution:EvolutionSampler",
    "reinforce": "nasq.samplers.reinforce:ReinforceSampler",
    "random": "nasq.samplers.random:RandomSampler",
    "grid": "nasq.samplers.grid:GridSampler",
}


def sampler_for(spec: NasJobSpec) -> Sampler:
    algorithm = "grid" if spec.space.count() == 1 else spec.algorithm  # with nothing to decide or model
    sampler: Sampler = resolve_name(_SAMPLERS[algorithm])(spec)
    return sampler
