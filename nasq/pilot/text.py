"""Show a pilot's result as text and as JSON."""

from collections.abc import Iterator
from typing import Any

from nasq._util.text import describe_duration
from nasq.analysis.pilot import GOOD_TAU, MIN_ARCHITECTURES, Tau
from nasq.pilot.result import PilotResult

_STEPS_SHOWN = 10
_ADVICE = {
    "go_ahead": "Go ahead: the cheap score ranks architectures much as full training does.",
    "train_longer": (
        "Train the cheap stage longer, or on more of the data: its score says little about the full one."
    ),
    "noise": (
        "The noise hides the differences: other seeds change the score about as much as other architectures. "
        "Use more validation data, train longer, or widen the space."
    ),
    "uncertain": (
        f"Not clear yet: tau may be above or below the {GOOD_TAU} that a search needs. "
        "Train the cheap stage longer, or run a pilot with more --architectures."
    ),
    "equal_scores": (
        "No conclusion: too many architectures have equal scores. "
        "Use a finer metric, more validation data or a longer training."
    ),
    "too_few": (
        f"No conclusion: fewer than {MIN_ARCHITECTURES} architectures have a result in both stages. "
        "Mend what has failed, or run a pilot with more --architectures."
    ),
}
_ONE_STAGE = (
    "One stage would probably need less training than these two: make the train stage's job that of the "
    "search, set search.early_stopping, and remove the train stage."
)


def pilot_json(result: PilotResult) -> dict[str, Any]:
    return {
        "verdict": result.verdict,
        "advice": _ADVICE[result.verdict],
        "one_stage": result.one_stage,
        "architectures": result.architectures,
        **_tau_fields(result.tau),
        "steps": [{"step": step, **_tau_fields(tau)} for step, tau in result.tau_by_step.items()],
        "noise": {stage: each and each._asdict() for stage, each in result.noise.items()},
        "cost": {stage: each._asdict() for stage, each in result.cost.items()},
        "search_trials": result.search_trials,
    }


def pilot_lines(result: PilotResult) -> Iterator[str]:
    if result.tau:
        count = result.architectures
        yield f"Kendall's tau of the cheap and the full scores of {count} architectures: {_tau(result.tau)}"
    steps = list(result.tau_by_step.items())
    stride = len(steps) // _STEPS_SHOWN + 1
    from_the_last = steps[::-stride]
    for step, tau in reversed(from_the_last):
        yield f"  at step {step}: {_tau(tau)}"
    for stage, each in result.noise.items():
        if each is None:
            yield f"Noise of the {stage} stage: unknown, since too few of its trials have succeeded"
        elif not each.between_seeds:
            yield f"Noise of the {stage} stage: none was seen; check that the code uses the trial's seed"
        else:
            spread = f"{each.between_architectures:.3g} between architectures"
            yield f"Noise of the {stage} stage: {each.between_seeds:.3g} between seeds, against {spread}"
    for stage, cost in result.cost.items():
        gpu_hours = ""
        if cost.gpu_hours:
            gpu_hours = f", or {cost.gpu_hours:.3g} GPU hours"
        yield f"A {stage} trial takes {describe_duration(cost.seconds)}{gpu_hours}"
    for budget, count in result.search_trials.items():
        about = ""
        if budget != "max_trial_count":
            about = "up to about "
        yield f"The job's {budget} allows {about}{count:,} search trials"
    if result.one_stage:
        yield _ONE_STAGE
    yield ""
    yield _ADVICE[result.verdict]


def _tau_fields(tau: Tau | None) -> dict[str, Any]:
    if not tau:
        return {"tau": None, "interval": None}
    return {"tau": tau.value, "interval": [tau.low, tau.high]}


def _tau(tau: Tau) -> str:
    return f"{tau.value:.2f} (90% interval {tau.low:.2f} to {tau.high:.2f})"
