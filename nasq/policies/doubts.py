"""Decide whether there is cause to doubt a job's result, so that its owner hears of it in time."""

from collections.abc import Sequence
from dataclasses import dataclass

_FEWEST_UNSUCCESSFUL_TRAININGS = 2
"""One may be the architecture's fault, and a runner-up then takes its place."""
_FEWEST_INFEASIBLE = 10
_FEWEST_TIED_WHILE_RUNNING = 5
_FAR_WORSE = 0.2
"""The share of its search value by which a training must be worse, besides being worse than the median."""


@dataclass(frozen=True, kw_only=True)
class Drop:
    """A succeeded train trial that is worse than its search trial."""

    trial: int
    value: float
    search_value: float
    score: float


@dataclass(frozen=True, kw_only=True)
class ResultFacts:
    """What is known of a job's results. A score is a value of its metric, negated if higher is better."""

    state: str
    metric: str
    is_trained: bool = False
    """Whether a train trial of the current version has succeeded."""
    unsuccessful_trainings: int = 0
    """How many train trials in a row have failed or are infeasible."""
    unsuccessful_training: str | None = None
    """One of those, with its reason."""
    has_given_up: bool = False
    """Whether they are so many that no more runners-up are trained."""
    first_stage: str = "search"
    """`measure` while no measure trial has succeeded, and otherwise `search`."""
    infeasible: int = 0
    """How many trials of that stage are infeasible."""
    infeasible_example: str | None = None
    succeeded: int = 0
    """How many search trials have succeeded. The next three scores are among theirs."""
    best_score: float | None = None
    median_score: float | None = None
    worst_score: float | None = None
    trained_without_files: int | None = None
    """The best train trial, if it has left its output folder empty."""
    outdated_best: int | None = None
    """The best train trial, if it is of an older version."""
    largest_drop: Drop | None = None
    unsuccessful_baseline: str | None = None
    """The trial of the baseline that has had no success, with its reason."""
    drawn_for_baseline: Sequence[str] = ()
    """The parameters that an Optuna objective has asked for, and that the baseline does not give."""
    sampler_errors: int = 0
    sampler_error: str | None = None


def doubts(facts: ResultFacts) -> dict[str, str]:
    """Return a sentence for each cause of doubt, by a name for its kind."""
    found = {
        "runners-up": _given_up(facts),
        "trainings": _every_training_fails(facts),
        "baseline": _baseline_had_no_success(facts),
        "partial-baseline": _baseline_is_partly_random(facts),
        "version": _best_is_outdated(facts),
        "infeasible": _nothing_is_feasible(facts),
        "files": _saved_no_file(facts),
        "drop": _far_worse_than_searched(facts),
        "tie": _all_tie(facts),
        "sampler": _sampler_raised(facts),
    }
    return {kind: text for kind, text in found.items() if text}


def _given_up(facts: ResultFacts) -> str | None:
    if not facts.has_given_up:
        return None
    text = (
        f"{facts.unsuccessful_trainings} trainings in a row had no success, so no more runners-up are trained"
    )
    if facts.state == "failed":  # its own reason has an example
        return text
    return f"{text} ({facts.unsuccessful_training})"


def _every_training_fails(facts: ResultFacts) -> str | None:
    if facts.is_trained or facts.has_given_up or facts.state == "failed":
        return None
    if facts.unsuccessful_trainings < _FEWEST_UNSUCCESSFUL_TRAININGS:
        return None
    return f"every training so far has failed or is infeasible ({facts.unsuccessful_training})"


def _baseline_had_no_success(facts: ResultFacts) -> str | None:
    if facts.unsuccessful_baseline is None:
        return None
    return f"the baseline had no success, so nothing is compared with it ({facts.unsuccessful_baseline})"


def _baseline_is_partly_random(facts: ResultFacts) -> str | None:
    if not facts.drawn_for_baseline:
        return None
    return (
        f"the baseline does not give {', '.join(facts.drawn_for_baseline):.200}, which the objective asks "
        "for, so it ran with random values there"
    )


def _best_is_outdated(facts: ResultFacts) -> str | None:
    if facts.outdated_best is None or facts.state == "running":
        return None
    return f"no training has succeeded since the update, so the best, trial {facts.outdated_best}, is older"


def _nothing_is_feasible(facts: ResultFacts) -> str | None:
    if facts.succeeded or facts.infeasible < _FEWEST_INFEASIBLE or facts.state == "failed":
        return None
    return (
        f"no {facts.first_stage} trial has succeeded, and {facts.infeasible} are infeasible "
        f"({facts.infeasible_example})"
    )


def _saved_no_file(facts: ResultFacts) -> str | None:
    if facts.trained_without_files is None:
        return None
    return f"train trial {facts.trained_without_files} saved no file in its output folder, so it has no model"


def _far_worse_than_searched(facts: ResultFacts) -> str | None:
    drop = facts.largest_drop
    if drop is None or facts.median_score is None or drop.score <= facts.median_score:
        return None
    if abs(drop.value - drop.search_value) <= _FAR_WORSE * abs(drop.search_value):
        return None
    return (
        f"train trial {drop.trial} ended with {facts.metric} {drop.value:.4g}, "
        f"far worse than the {drop.search_value:.4g} of its search trial"
    )


def _all_tie(facts: ResultFacts) -> str | None:
    if facts.state == "succeeded":
        fewest = 2
    else:
        fewest = _FEWEST_TIED_WHILE_RUNNING
    if facts.succeeded < fewest or facts.best_score != facts.worst_score:
        return None
    return (
        f"all {facts.succeeded} succeeded search trials have the same {facts.metric}, "
        "so check that the code uses its parameters"
    )


def _sampler_raised(facts: ResultFacts) -> str | None:
    if not facts.sampler_errors:
        return None
    if facts.sampler_errors == 1:
        times = "once"
    else:
        times = f"{facts.sampler_errors} times"
    return f"the sampler has failed {times}, and those proposals were drawn at random ({facts.sampler_error})"
