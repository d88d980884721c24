"""A small network on scikit-learn's copy of the Breast Cancer Wisconsin (Diagnostic) data set."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from sklearn import datasets, metrics, model_selection, neural_network, preprocessing


@cache
def _split() -> list[Any]:
    data = datasets.load_breast_cancer()
    return list(model_selection.train_test_split(preprocessing.scale(data.data), data.target, random_state=0))


def losses(params: dict[str, Any], seed: int, epochs: int) -> Iterator[float]:
    """Train a network, and yield its validation loss after each epoch."""
    features, validation_features, labels, validation_labels = _split()
    network = neural_network.MLPClassifier(
        hidden_layer_sizes=params["widths"],
        learning_rate_init=params["lr"],
        alpha=params["alpha"],
        random_state=seed,
    )
    for _ in range(epochs):
        network.partial_fit(features, labels, classes=(0, 1))
        yield metrics.log_loss(validation_labels, network.predict_proba(validation_features))


def run(trial: Any) -> None:
    for epoch, loss in enumerate(losses(trial.params, trial.seed, trial.args["epochs"]), start=1):
        trial.report(epoch, val_loss=loss)
