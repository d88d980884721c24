"""Count an architecture's parameters, so that one outside the limits uses no search trial."""

from model import build


def count(trial):
    return {"parameters": sum(each.numel() for each in build(trial.params, (28, 28, 1), 10).parameters())}
