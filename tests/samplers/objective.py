"""A search whose space is learned from an Optuna objective, without a worker."""

from nasq import NasJobSpec
from nasq.runtime.suggestions import allows, draw, place_of
from nasq.samplers.base import History
from nasq.samplers.registry import sampler_for
from nasq.spec.values import flatten, trial_seed


def optuna_spec(**fields):
    search = {
        "max_trial_count": 99,
        "max_parallel_trial_count": 1,
        "job": {"protocol": "optuna", "function": "any:objective"},
    }
    return NasJobSpec.model_validate({"metric": {"name": "score"}, "seed": 0, "search": search} | fields)


def search_objective(spec, distributions, score, trials, in_flight=0):
    """Return each trial's values. The baseline is first, and keeps its values even outside their ranges."""
    history, sampler, asked = History(), sampler_for(spec), []
    proposals = [spec.baseline]
    if spec.baseline is None:
        proposals = sampler.propose(history, 1)
    while proposals and len(asked) < trials:
        [proposal] = proposals
        given, seed = flatten(proposal), trial_seed(spec.seed, proposal)
        values = {}
        for name, distribution in distributions.items():
            if name in given and (proposal is spec.baseline or allows(distribution, given[name])):
                values[name] = given[name]
            else:
                values[name] = draw(distribution, name, seed, place_of(proposal, spec.seed))
        history.start(len(asked), proposal)
        asked.append(values)
        for trial in range(len(history.results), len(asked) - in_flight):
            suggested = {n: {"value": v, "distribution": distributions[n]} for n, v in asked[trial].items()}
            history.end(trial, "succeeded", {"score": score(asked[trial])}, suggested)
        proposals = sampler.propose(history, 1)
    return asked
