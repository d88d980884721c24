"""An Optuna objective. `python with_optuna.py` runs it under Optuna, and optuna.yaml under nasq."""

import optuna
import rings
from sklearn.neural_network import MLPClassifier


def objective(trial):
    layers = trial.suggest_int("layers", 1, 3)
    widths = [trial.suggest_int(f"width_{layer}", 4, 64, log=True) for layer in range(layers)]
    solver = trial.suggest_categorical("solver", ["adam", "sgd"])
    momentum = trial.suggest_float("momentum", 0.5, 0.95) if solver == "sgd" else 0
    rate = trial.suggest_float("lr", 1e-3, 1e-1, log=True)
    model = MLPClassifier(widths, solver=solver, momentum=momentum, learning_rate_init=rate, random_state=0)
    for epoch in range(1, 10):
        model.partial_fit(*rings.points(2000, epoch), classes=[0, 1])
        accuracy = model.score(*rings.held_out())
        trial.report(accuracy, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned()
    trial.set_user_attr("parameters", sum(weights.size for weights in model.coefs_))
    return accuracy


if __name__ == "__main__":
    study = optuna.create_study(direction="maximize")
    study.optimize(objective, n_trials=20)
