"""Objectives in the styles of Optuna's tutorials. Nothing here knows of nasq."""

import optuna


def conditional(trial):
    if trial.suggest_categorical("classifier", ["SVC", "RandomForest"]) == "SVC":
        return 0.9 - abs(trial.suggest_float("svc_c", 1e-10, 1e10, log=True) - 1) * 1e-11
    return trial.suggest_int("rf_max_depth", 2, 32, log=True) / 100


def layers(trial: optuna.Trial):
    count = trial.suggest_int("n_layers", 1, 3)
    units = [trial.suggest_int(f"n_units_l{i}", 4, 128, step=4) for i in range(count)]
    trial.suggest_float("dropout", 0.1, 0.5, step=0.1)
    trial.suggest_categorical("activation", [None, True, 1.5, "relu"])
    trial.set_user_attr("units", units)
    trial.set_user_attr("size", sum(units))
    assert trial.params["n_layers"] == trial.suggest_int("n_layers", 1, 3)
    assert trial.distributions["n_layers"] == optuna.distributions.IntDistribution(1, 3)
    return sum(units)


def pruning(trial):
    height = trial.suggest_float("height", 0, 1)
    for step in range(10):
        trial.report(height + step, step)
        if trial.should_prune():
            trial.set_user_attr("pruned_at", step)
            raise optuna.TrialPruned()
    return height + 10


def two_objectives(trial):
    x, y = trial.suggest_float("x", 0, 5), trial.suggest_float("y", 0, 3)
    return 4 * x**2 + 4 * y**2, (x - 5) ** 2 + (y - 5) ** 2


def few(trial):
    if trial.suggest_categorical("kind", ["a", "b"]) == "a":
        return trial.suggest_int("n", 1, 3)
    return 0


def mixed_ends(trial):
    x = trial.suggest_int("x", 0, 99)
    trial.report(x / 2, 1)
    if trial.number % 5 == 3:
        raise optuna.TrialPruned()
    if trial.number % 5 == 4:
        raise ValueError("broken")
    return -abs(x - 70)


def keeps_the_best(trial):
    x = trial.suggest_int("x", 0, 9) + (trial.suggest_categorical("kind", ["a", "b"]) == "b")
    trial.set_user_attr("is_best", trial.number == 0 or x > trial.study.best_value)
    return x
